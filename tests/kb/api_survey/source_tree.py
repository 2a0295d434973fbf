"""The names that one release's Python package binds, read from its source without importing it."""

import ast
import functools
import re
import warnings
from collections import defaultdict
from typing import NamedTuple

FLOAT_TYPE = re.compile(r"float\d")
RARELY_TRUE = re.compile("__main__|USE_MICRO")
# Since 0.24 tvm.script serves these through __getattr__.
LAZY_DIALECTS = {
    "tirx": "tvm.tirx.script",
    "relax": "tvm.relax.script",
    "ir": "tvm.script.parser.ir",
}


class Binding(NamedTuple):
    public: bool  # False for what a module merely imports for its own use
    module: str | None = None
    definition: ast.AST | None = None


@functools.cache
def _parse(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


class SourceTree:
    def __init__(self, files):
        """`files` maps paths such as tvm/te/__init__.py to their text."""
        self.sources, self.packages = {}, set()
        for path, text in files.items():
            parts = path.removesuffix(".py").split("/")
            self.packages.update(".".join(parts[:end]) for end in range(1, len(parts)))
            self.sources[".".join(parts).removesuffix(".__init__")] = text
        self.modules = self.packages | set(self.sources)
        self._children = defaultdict(dict)
        for module in self.modules:
            parent, _, name = module.rpartition(".")
            self._children[parent][name] = Binding(True, module)
        self._namespaces, self._exports = {}, {}
        self.statements = functools.cache(self._statements)
        self.loaded_by = functools.cache(self._loaded_by)
        self.imports_of = functools.cache(self._imports_of)

    def members(self, module):
        """Everything that `from module import NAME` finds."""
        children, bound = self._children[module], self.namespace(module)
        return children | {
            name: binding._replace(public=binding.public or name in children)
            for name, binding in bound.items()
        }

    def resolve(self, name):
        """The binding of a dotted name, through aliases such as tvm.nd."""
        if name in self.modules:
            return Binding(True, module=name)
        parent, _, last = name.rpartition(".")
        owner = self.resolve(parent) if parent else None
        if owner and owner.module:
            return self.members(owner.module).get(last)
        if owner and isinstance(owner.definition, ast.ClassDef):
            methods = (node for node in owner.definition.body if getattr(node, "name", "") == last)
            return next((Binding(True, definition=node) for node in methods), None)
        return None

    def needs_import(self, module):
        """Whether `import tvm` and the import of its parent leave a submodule unloaded."""
        parent, _, name = module.rpartition(".")
        loaded = self.loaded_by(parent) | self.loaded_by("tvm")
        return module not in loaded and name not in self.namespace(parent)

    def is_filled_at_import(self, module):
        """Whether the native library adds names to the module."""
        calls = (node.value for node in self.statements(module) if isinstance(node, ast.Expr))
        texts = [ast.unparse(call) for call in calls if isinstance(call, ast.Call)]
        targets = ("__name__)", f"'{module}')")
        return any("_init_api(" in text and text.endswith(targets) for text in texts)

    def namespace(self, module):
        if "." in module:
            # Parents first, as Python does it, so that circular imports come out the same.
            self.namespace(module.rpartition(".")[0])
        if module not in self._namespaces:
            names = self._namespaces[module] = {}
            for node in self.statements(module):
                for name, binding in self._bound_by(node, module):
                    was_public = name in names and names[name].public
                    names[name] = binding._replace(public=binding.public or was_public)
            if module == "tvm.script" and "__getattr__" in names:
                names.update({name: Binding(True, at) for name, at in LAZY_DIALECTS.items()})
                names.update(dict.fromkeys(("from_source", "parse", "ir_module"), Binding(True)))
        return self._namespaces[module]

    def _statements(self, module):
        def flatten(body):
            for node in body:
                if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
                    yield from flatten(node.orelse)
                elif isinstance(node, ast.If) and RARELY_TRUE.search(ast.unparse(node.test)):
                    continue
                elif isinstance(node, ast.If | ast.Try | ast.With):
                    for handler in getattr(node, "handlers", ()):
                        yield from flatten(handler.body)
                    yield from flatten([*getattr(node, "orelse", ()), *node.body])
                else:
                    if isinstance(node, ast.FunctionDef):
                        node.body = []  # Saves most of the memory.
                    yield node

        return list(flatten(_parse(self.sources.get(module, "")).body))

    def _bound_by(self, node, module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, Binding(True, definition=node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                for name in getattr(target, "elts", [target]):
                    if isinstance(name, ast.Name):
                        yield name.id, Binding(name.id != "logger")
                        if name.id == "__all__":
                            self._exports[module] = self._listed(node.value, module)
        elif isinstance(node, ast.AugAssign) and ast.unparse(node.target) == "__all__":
            self._exports[module] |= self._listed(node.value, module)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, Binding(False, alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            yield from self._imported(node, module)

    def _imported(self, node, module):
        origin = self._origin(node, module)
        offered = module in self.packages and origin.startswith("tvm")
        for alias in node.names:
            if alias.name != "*":
                child = f"{origin}.{alias.name}"
                found = self.namespace(origin).get(alias.name)
                found = found or Binding(True, child if child in self.modules else None)
                yield alias.asname or alias.name, found._replace(public=offered)
                continue
            names = dict(self.namespace(origin))
            if origin in self._exports:
                for name in self._exports[origin]:
                    yield name, names.get(name, Binding(True))._replace(public=True)
            else:
                loaded = (child.rpartition(".") for child in self.loaded_by(origin))
                for parent, _, name in loaded:
                    if parent == origin:
                        names.setdefault(name, Binding(False, f"{origin}.{name}"))
                yield from (item for item in names.items() if not item[0].startswith("_"))

    def _listed(self, value, module):
        names = set()
        for node in ast.walk(value):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value)
            elif isinstance(node, ast.Attribute) and node.attr == "__all__":
                other = self._namespaces[module][node.value.id].module
                self.namespace(other)
                names |= self._exports[other]
            elif isinstance(node, ast.Name) and node.id == "__all__":
                names |= self._exports[module]
            elif isinstance(node, ast.Name) and node.id == "float_types":
                # A loop computes this list.
                names.update(name for name in self._namespaces[module] if FLOAT_TYPE.match(name))
        return names

    def _origin(self, node, module):
        if not node.level:
            return node.module
        base = module.split(".")[: None if module in self.packages else -1]
        return ".".join([*base[: len(base) - node.level + 1], *filter(None, [node.module])])

    def _loaded_by(self, module):
        loaded, pending = set(), {module}
        while pending:
            loaded |= pending
            pending = set().union(*map(self.imports_of, pending)) - loaded
        return loaded

    def _imports_of(self, module):
        names = [module.rpartition(".")[0]]
        for node in self.statements(module):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                origin = self._origin(node, module)
                names += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
        return self.modules.intersection(names)
