"""Which statements can have given a variable its value at a place in the script."""

import ast
from collections import defaultdict
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
MOST_BINDINGS = 200  # Of one variable. With more, its value counts as unknown.


class Bindings:
    """A binding is the node that names the variable: a Name, an alias, an arg or a definition."""

    def __init__(self, tree: ast.Module) -> None:
        self.nodes = list(ast.walk(tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._scopes: dict[ast.AST, ast.AST] = {tree: tree}
        self._branches: dict[ast.AST, ast.AST | tuple[ast.AST, str]] = {tree: tree}
        self._bound: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._shared: set[str] = set()
        for node in self.nodes:
            self._place_children(node)
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._shared.update(node.names)
            elif name := _bound_name(node):
                self._bound[self._scopes[node], name].append(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_of(self, node: ast.AST) -> Function | None:
        return next((at for at in self.ancestors(node) if isinstance(at, Function)), None)

    def reaching(self, use: ast.Name) -> list[ast.AST]:
        """Empty if the variable is not bound in the script, or could be bound from anywhere."""
        if use.id in self._shared:
            return []
        scope = own = self._scopes[use]
        # A method does not see the variables of its class.
        while (scope, use.id) not in self._bound or (
            scope is not own and isinstance(scope, ast.ClassDef)
        ):
            if isinstance(scope, ast.Module):
                return []
            scope = self._scopes[scope]
        bound = self._bound[scope, use.id]
        if len(bound) > MOST_BINDINGS:
            return []
        runs_later = self.function_of(use) is not self.function_of(bound[0])
        return bound if runs_later or len(bound) == 1 else self._in_order(bound, use)

    def _in_order(self, bound: list[ast.AST], use: ast.Name) -> list[ast.AST]:
        around = [use, *self.ancestors(use)]
        branches = {self._branches[node] for node in around}
        earlier = [node for node in bound if self._end(node) <= (use.lineno, use.col_offset)]
        found, certain = [], None
        for node in sorted(earlier, key=self._end, reverse=True):
            found.append(node)
            if self._branches[node] in branches:
                certain = node
                break
        # A later statement comes first on the next round of a loop.
        loops = {node for node in around if isinstance(node, _LOOPS)}
        loops -= set(self.ancestors(certain)) if certain else set()
        later = (node for node in bound if node not in earlier)
        return found + [node for node in later if loops.intersection(self.ancestors(node))]

    def _end(self, node: ast.AST) -> tuple[int, int]:
        """Where the binding takes effect: `x = f(x)` reads the old x."""
        for at in self.ancestors(node) if isinstance(node, ast.Name) else ():
            if isinstance(at, ast.Assign | ast.AugAssign | ast.AnnAssign):
                node = at
            if isinstance(at, ast.comprehension):
                return 0, 0
            if isinstance(at, ast.stmt):
                break
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            return node.end_lineno or 0, node.end_col_offset or 0
        return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)

    def _place_children(self, node: ast.AST) -> None:
        for field, value in ast.iter_fields(node):
            opens_scope = isinstance(node, _COMPREHENSIONS) or (
                isinstance(node, _SCOPES) and field in ("body", "args")
            )
            # The body of a `with` always runs; that of an `if`, a loop or a `try` may not.
            may_be_skipped = not isinstance(node, (ast.With, ast.AsyncWith, *_SCOPES)) and (
                field in ("body", "orelse", "handlers", "cases")
            )
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    self._scopes[child] = node if opens_scope else self._scopes[node]
                    self._branches[child] = (
                        (node, field) if may_be_skipped else self._branches[node]
                    )


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    name = getattr(node, "name", None) or getattr(node, "rest", None)
    return name if isinstance(name, str) else None
