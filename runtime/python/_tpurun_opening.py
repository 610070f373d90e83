"""A script's opening: the imports with which it begins, before it has done anything that could bear on them.

It is read and never run. The job's own modules are followed, and their openings are part of it.
"""

import ast
import os
import re
import sys
from importlib.machinery import PathFinder

from _tpurun_standby import is_installed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Iterator

MOST_FILES = 500
PURE_CALLS = re.compile(r"(logging\.)?getLogger|os\.path\.\w+|(pathlib\.)?Path")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Pass)


class Ended(Exception):
    """The opening ends here."""


def _name_of(node: "ast.AST") -> str:
    """As in "os.environ"; empty unless it is such a name."""
    if isinstance(node, ast.Attribute):
        return _name_of(node.value) + "." + node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _constant(node: "Any") -> "Any":
    inner = node.value if type(node).__name__ == "Index" else node  # Before Python 3.9.
    if not isinstance(inner, ast.Constant):
        raise Ended
    return inner.value


def _is_pure(node: "ast.AST") -> bool:
    return all(
        PURE_CALLS.fullmatch(_name_of(each.func)) for each in ast.walk(node) if isinstance(each, ast.Call)
    )


def _own_modules(name: str, search: "list[str]") -> "Iterator[ModuleSpec]":
    """The job's packages on the way to a module, and then that module, as far as they are there."""
    path: "Any" = search
    for part in name.split("."):
        spec = PathFinder.find_spec(part, list(path)) if path else None
        if spec is None:
            return
        path = spec.submodule_search_locations
        yield spec


class Opening:
    def __init__(self, words: "list[str]") -> None:
        """`words` follow the interpreter's flags. The script's folder must be on sys.path."""
        self.steps: "list[str]" = []  # Statements that a standby may run.
        self.assigned: "dict[str, int]" = {}  # The variables that it sets, each with its first step.
        self.texts: "dict[str, str]" = {}  # All of the job's modules that the script may import, by their paths.
        self._visited: "set[str]" = set()
        self._path = list(sys.path)
        try:
            self._enter_module(words[1], True) if words[0] == "-m" else self._read(words[0], True)
        except (Ended, OSError, SyntaxError, ValueError):
            pass

    def _is_own(self, name: str) -> bool:
        """Raises Ended for one that is not there, or that only a finder of its own can find."""
        top = name.partition(".")[0]
        if top in sys.modules or top in sys.builtin_module_names:
            return False
        spec = PathFinder.find_spec(top, self._path)
        if spec is None:
            raise Ended
        return not all(map(is_installed, spec.submodule_search_locations or [spec.origin or ""]))

    def _enter_module(self, name: str, is_main: bool = False) -> None:
        if not self._is_own(name):
            raise Ended
        specs = list(_own_modules(name, self._path))
        for spec in specs:
            is_last = spec is specs[-1]
            if spec.origin:
                self._read(spec.origin, is_main and is_last and not spec.submodule_search_locations)
            if is_main and is_last and spec.submodule_search_locations:
                self._enter_module(name + ".__main__", True)

    def _own_imports(self, node: "ast.Import | ast.ImportFrom", path: str) -> "Iterator[str]":
        """The files that it loads, if it imports from the job's own code."""
        names, search = [alias.name for alias in node.names], self._path
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{name}" if node.module else name for name in names]
            if node.level > 0:
                search = [os.path.normpath(os.path.join(path, *[".."] * node.level))]
        for name in names:
            if search is not self._path or self._is_own(name):
                yield from (spec.origin for spec in _own_modules(name, search) if spec.origin)

    def _parse(self, path: str) -> "ast.Module":
        """It also notes the text of all that the file may import, at any time."""
        with open(path, "rb") as file:
            source = file.read()
        tree = ast.parse(source)
        if path in self.texts:
            return tree
        if len(self.texts) >= MOST_FILES:
            raise Ended
        self.texts[path] = source.decode(errors="replace")
        for node in ast.walk(tree):
            try:
                for other in (
                    self._own_imports(node, path) if isinstance(node, (ast.Import, ast.ImportFrom)) else []
                ):
                    if other not in self.texts:
                        self._parse(other)
            except (Ended, OSError, SyntaxError, ValueError):
                pass
        return tree

    def _read(self, path: str, is_main: bool = False) -> None:
        if path not in self._visited:
            self._visited.add(path)
            for node in self._parse(path).body:
                self._take(node, path, is_main)

    def _take(self, node: "ast.stmt", path: str, is_main: bool) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                self._enter_module(alias.name) if self._is_own(alias.name) else self.steps.append(
                    f"import {alias.name}"
                )
        elif isinstance(node, ast.ImportFrom):
            if node.level > 0 or self._is_own(node.module or ""):
                for other in self._own_imports(node, path):
                    self._read(other)
            elif node.module != "__future__":
                self.steps.append(
                    f"from {node.module} import {', '.join(alias.name for alias in node.names)}"
                )
        elif isinstance(node, ast.Try) and not node.finalbody:
            for inner in node.body + node.orelse:  # An import that fails ends the opening.
                self._take(inner, path, is_main)
        elif isinstance(node, ast.If) and not node.orelse:
            is_for_main = isinstance(node.test, ast.Compare) and _name_of(node.test.left) == "__name__"
            if not _name_of(node.test).endswith("TYPE_CHECKING") and not (is_for_main and not is_main):
                raise Ended
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self._call(node.value)
        elif not isinstance(node, DEFINITIONS):
            _constant(getattr(node, "value", None) if isinstance(node, ast.Expr) else None)

    def _assign(self, target: "ast.expr", node: "ast.Assign | ast.AnnAssign") -> None:
        if isinstance(target, ast.Subscript) and _name_of(target.value) == "os.environ":
            name = _constant(target.slice)
            self.assigned.setdefault(name, len(self.steps))
            self.steps.append(f"os.environ[{name!r}] = {_constant(node.value)!r}")
        elif not isinstance(target, ast.Name) or not _is_pure(node):
            raise Ended

    def _call(self, call: "ast.Call") -> None:
        function = _name_of(call.func)
        if function == "sys.path.append" and all(map(_is_pure, call.args)):
            return  # It hides no installed package.
        if function not in ("os.environ.setdefault", "warnings.filterwarnings", "warnings.simplefilter"):
            raise Ended

        def text(node: "ast.expr") -> str:
            return (
                node.id
                if isinstance(node, ast.Name) and node.id.endswith("Warning")
                else repr(_constant(node))
            )

        arguments = [*map(text, call.args), *(f"{each.arg}={text(each.value)}" for each in call.keywords)]
        self.steps.append(f"import {function.partition('.')[0]}; {function}({', '.join(arguments)})")
