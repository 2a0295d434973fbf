"""Whether a script expects a statement to fail, or runs it only on some TVM releases."""

import ast
import functools
import re

from tvmdoctor.checks.scripts.bindings import Function
from tvmdoctor.checks.scripts.script import Script, last_word

_MISSING_NAME = re.compile(r"\b(Import|ModuleNotFound|Attribute|Type)Error\b|\b(Base)?Exception\b")
_EXPECTS_FAILURE = re.compile(r"raises|suppress|xfail|skip|assertRaises")
_FLAG = re.compile(
    r"(?i)version|legacy|avail|type_checking|(?<![a-z])(has|have|old|new|tvm|relay|relax)(?![a-z])"
)
_PROBES = ("hasattr", "getattr", "dir", "find_spec", "importorskip", "import_module", "version")
_PRINTERS = ("print", "info", "debug", "warning", "write", "format")


class Guards:
    def __init__(self, script: Script) -> None:
        self._script, self._bindings = script, script.bindings

    def expects_failure(self, node: ast.AST, errors: re.Pattern[str] | None = None) -> bool:
        """In a `try` that catches it, in a fallback, or in a test of the failure itself."""
        inner = node
        for outer in self._bindings.ancestors(node):
            if isinstance(outer, ast.ExceptHandler):
                return True
            if isinstance(outer, ast.Try) and inner not in outer.finalbody:
                caught = (_words(at.type) if at.type else "Exception" for at in outer.handlers)
                if any(not errors or errors.search(words) for words in caught):
                    return True
            heads = getattr(outer, "items", None) or getattr(outer, "decorator_list", [])
            if any(_EXPECTS_FAILURE.search(_words(head)) for head in heads if head is not inner):
                return True
            inner = outer
        return False

    def depends_on_release(self, node: ast.AST) -> bool:
        if self.expects_failure(node, _MISSING_NAME):
            return True
        around = list(self._bindings.ancestors(node))
        if any(isinstance(at, ast.If | ast.IfExp) and _is_flag(at.test) for at in around):
            return True
        if self._first_probe is None:
            return False
        # Once a script asks which TVM it has, any branch or function may rest on the answer.
        conditional = ast.If | ast.IfExp | ast.BoolOp | ast.While | ast.Match | Function
        line = getattr(node, "lineno", 0)
        return any(isinstance(at, conditional) for at in around) or line > self._first_exit

    @functools.cached_property
    def _first_probe(self) -> int | None:
        probes = (node for node in self._bindings.nodes if self._is_probe(node))
        return min((getattr(node, "lineno", 0) for node in probes), default=None)

    @functools.cached_property
    def _first_exit(self) -> float:
        """The line after which the top level runs only if the probe let it."""
        calls = (call for call in self._script.calls if re.search("exit|skip", _words(call.func)))
        lines = [node.lineno for node in calls if not self._bindings.function_of(node)]
        return min((at for at in lines if at >= (self._first_probe or 0)), default=float("inf"))

    def _is_probe(self, node: ast.AST) -> bool:
        if isinstance(node, ast.alias):
            name = self._script.imported_name(node) or ""
            return name.startswith(("tvm.", "tvm_ffi")) and self.expects_failure(
                node, _MISSING_NAME
            )
        if isinstance(node, ast.Attribute) and node.attr == "__version__":
            callers = (at for at in self._bindings.ancestors(node) if isinstance(at, ast.Call))
            is_shown = any(last_word(call.func) in _PRINTERS for call in callers)
            return self._script.name(node.value) == "tvm" and not is_shown
        if isinstance(node, ast.Call) and node.args and last_word(node.func) in _PROBES:
            subject = self._script.name(node.args[0]) or self._script.text(node.args[0]) or ""
            # An object whose origin is not known may be TVM's too.
            return "tvm" in subject or (not subject and last_word(node.func) == "hasattr")
        return False


def _is_flag(test: ast.expr) -> bool:
    """A flag may come from another file, so only its name can tell."""
    names = (last_word(node) for node in ast.walk(test))
    return any(name != "tvm" and _FLAG.search(name) for name in names)


def _words(node: ast.AST) -> str:
    return " ".join(filter(None, map(last_word, ast.walk(node))))
