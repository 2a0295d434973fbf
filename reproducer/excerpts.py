"""Cutting the definitions that some actions need out of the child code."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tvmdoctor.reproducer.launcher import CHILD_CODE

_REPORTING = ("announce", "send")


def definitions_for(actions: Sequence[str], settings: Mapping[str, Any]) -> list[ast.stmt]:
    """Each after those that it uses, without the branches that the job's `settings` rule out."""
    available: dict[str, ast.stmt] = {}
    for path in sorted(CHILD_CODE.glob("*.py")):
        module = _Simplify(settings).visit(ast.parse(path.read_text(encoding="utf-8")))
        available.update(pair for statement in module.body for pair in named_parts(statement))

    def reach(names: Sequence[str]) -> Iterator[ast.stmt]:
        for name in names:
            if definition := available.pop(name, None):
                uses = {node.id for node in ast.walk(definition) if isinstance(node, ast.Name)}
                yield from reach(sorted(uses - _local_names(definition)))
                yield definition

    return list(reach(actions))


def job_fields(code: ast.AST) -> set[str]:
    return {
        node.attr
        for node in ast.walk(code)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "job"
    }


def _local_names(definition: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(definition):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
    return names


def named_parts(statement: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    """Each name that a top-level statement binds, with a statement that binds only that."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name, statement
    elif isinstance(statement, ast.Import):
        for alias in statement.names:
            yield alias.name.partition(".")[0], ast.Import([alias])
    elif isinstance(statement, ast.ImportFrom) and not statement.level:
        for alias in statement.names:
            yield alias.name, ast.ImportFrom(statement.module, [alias], 0)
    elif isinstance(statement, ast.Assign):
        target, value = statement.targets[0], statement.value
        several = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
        pairs = zip(target.elts, value.elts, strict=True) if several else [(target, value)]  # type: ignore[attr-defined]
        for name, part in pairs:
            yield ast.unparse(name), ast.Assign([name], part, lineno=0)


class _Simplify(ast.NodeTransformer):
    """Drops annotations, docstrings, messages to the tool, and branches that were not taken."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        reports = isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in _REPORTING
        return None if reports or isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.If | list[ast.stmt]:
        self.generic_visit(node)
        # A stage that failed was not skipped.
        skips = ast.unparse(node.body[-1]).startswith("raise Skip(")
        taken = False if skips else self._decide(node.test)
        if taken is None:
            return node
        return [
            line for line in (node.body if taken else node.orelse) if type(line) is not ast.Pass
        ]

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        taken = self._decide(node.test)
        return node if taken is None else node.body if taken else node.orelse

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, ast.FunctionDef):
            node.returns = None
            ends = [isinstance(line, ast.Return | ast.Raise) for line in node.body]
            node.body = node.body[: ends.index(True) + 1] if any(ends) else node.body
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.If | ast.For) and not node.body:
            node.body = [ast.Pass()]
        return node

    def _decide(self, test: ast.expr) -> bool | None:
        """None unless the settings alone decide it. The code is ours; they are only its data."""
        nodes = list(ast.walk(test))
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        calls = any(isinstance(node, ast.Call) for node in nodes)
        if calls or names != {"job"} or not job_fields(test) <= self._settings.keys():
            return None
        return bool(eval(ast.unparse(test), {"job": SimpleNamespace(**self._settings)}))
