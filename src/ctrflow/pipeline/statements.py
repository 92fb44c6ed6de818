"""A module's code as Python parses it, without its comments, docstrings and help texts."""

import ast
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import cache_from_source, resolve_name
from pathlib import Path

from ctrflow.files import fingerprint, read_json, write_json

Import = tuple[str, str | None]
"""A module, and a name in it or None for all of it."""


class WithoutProse(ast.NodeTransformer):
    """Removes what can't change a result."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        return node.orelse if ast.unparse(node.test).endswith("TYPE_CHECKING") else self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        is_release = isinstance(node.targets[0], ast.Name) and node.targets[0].id == "__version__"
        return None if is_release else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id in ("setting", "Field"):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "description"]
            if node.func.id == "setting":
                del node.args[1:2]
        return self.generic_visit(node)


@dataclass(frozen=True)
class Statement:
    """One at the top level of a module."""

    code: str
    """A hash of it."""
    defines: list[str]
    uses: list[str]
    imports: list[Import]


def _statement(node: ast.stmt, package: str) -> Statement:
    uses = set()
    defines = {node.name} if isinstance(node, ast.ClassDef | ast.FunctionDef) else set()
    imports: list[Import] = []
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name):
            if isinstance(inner.ctx, ast.Store) and isinstance(node, ast.Assign | ast.AnnAssign):
                defines.add(inner.id)
            uses.add(inner.id)
        elif isinstance(inner, ast.Import):
            imports += [(alias.name, None) for alias in inner.names]
        elif isinstance(inner, ast.ImportFrom):
            module = resolve_name("." * inner.level + (inner.module or ""), package)
            imports += [(module, alias.name) for alias in inner.names]
    return Statement(fingerprint(ast.unparse(node)), sorted(defines), sorted(uses), imports)


@cache
def _own_source() -> bytes:
    return Path(__file__).read_bytes()


def statements_of(path: Path, package: str) -> list[Statement]:
    """Every stage asks, and parsing the package takes a second, so the answer is kept beside the bytecode."""
    source = path.read_bytes()
    key = hashlib.sha256(source + _own_source()).hexdigest()
    note = Path(cache_from_source(str(path))).with_suffix(".statements.json")
    with suppress(OSError, ValueError, KeyError):
        return [Statement(**saved) for saved in read_json(note)[key]]
    statements = [_statement(node, package) for node in WithoutProse().visit(ast.parse(source)).body]
    with suppress(OSError):  # The installation may be read-only.
        write_json(note, {key: list(map(vars, statements))})
    return statements
