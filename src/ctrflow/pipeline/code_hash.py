"""A hash of the code behind each stage, so that an upgrade reruns those that it touches and no others.

Code is compared as Python parses it, without its comments, docstrings and help texts.
"""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from ctrflow.config.loading import fields_of, parse_yaml, sections_in
from ctrflow.config.settings import Settings
from ctrflow.config.templates import template_root
from ctrflow.files import file_hash, fingerprint, read_json_or, write_json
from ctrflow.pipeline.statements import Import, Statement, WithoutProse, statements_of

PACKAGE = Path(__file__).parents[1]
# The stages that build a network. They find its class by name, so no import leads to it.
MODEL_STAGES = ("train", "evaluate", "export")
# The libraries whose release can change a stage's outputs.
_LIBRARIES = {
    "great_expectations",
    "numba",
    "numpy",
    "onnx",
    "onnxruntime",
    "onnxscript",
    "polars",
    "polars_hash",
    "pyarrow",
    "scipy",
    "torch",
}
# These import every section of the settings, or the whole API. A stage depends only on the parts that it uses.
_HUBS = {"ctrflow", "ctrflow.config.settings"}
# These read params.yaml, whose values DVC follows, or only talk to the user.
_NO_EFFECT = {"ctrflow.config.loading", "ctrflow.errors", "ctrflow.locks", "ctrflow.progress"}
# A module here holds the settings of several stages, so each class counts by itself.
_SECTIONS = "ctrflow.config.sections."


@cache
def _release(library: str) -> str | None:
    try:
        version = metadata.version(library)
    except metadata.PackageNotFoundError:
        # onnxruntime-gpu installs onnxruntime.
        providers = metadata.packages_distributions().get(library)
        if not providers:
            return None
        version = metadata.version(providers[0])
    # The CPU and CUDA builds of one release count as the same.
    return version.partition("+")[0]


def _files_under(folder: Path) -> Iterator[Path]:
    """Without what Python, pip and editors leave there."""
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.endswith(("__pycache__", ".egg-info", "~")):
            continue
        if path.is_dir():
            yield from _files_under(path)
        else:
            yield path


@dataclass
class _Closure:
    """Gathers all that some imports lead to."""

    package: Path
    found: dict[str, str | None] = field(default_factory=dict)
    asked: set[Import] = field(default_factory=set)
    visited: set[Import] = field(default_factory=set)

    def _file(self, module: str) -> Path | None:
        place = self.package.joinpath(*module.split(".")[1:])
        return next((path for path in (place / "__init__.py", place.with_suffix(".py")) if path.is_file()), None)

    def add(self, module: str, name: str | None = None) -> None:
        top = module.partition(".")[0]
        if top in _LIBRARIES:
            self.found[top] = _release(top)
        if top != "ctrflow" or module in _NO_EFFECT or (module, name) in self.asked:
            return
        self.asked.add((module, name))
        if not (path := self._file(module)):
            return
        if name and path.name == "__init__.py":
            self.add(f"{module}.{name}")  # It may be a module.
        if not module.startswith(_SECTIONS):
            name = None
        if (module, name) in self.visited:
            return
        self.visited.add((module, name))
        parent = module.rpartition(".")[0]
        self.add(parent)
        is_package = path.name == "__init__.py"
        if is_package and parent:
            self._add_data(path.parent)
        statements = statements_of(path, module if is_package else parent)
        if name:
            self._add_definition(module, name, statements)
            return
        self.found[module] = "\n".join(statement.code for statement in statements)
        if module not in _HUBS:
            for statement in statements:
                self.add_all(statement.imports)

    def add_all(self, imports: Iterable[Import]) -> None:
        for module, name in imports:
            self.add(module, name)

    def _add_definition(self, module: str, name: str, statements: list[Statement]) -> None:
        for statement in statements:
            self.add_all(entry for entry in statement.imports if entry[1] == name)
            if name in statement.defines:
                self.found[f"{module}:{name}"] = statement.code
                self.add_all((module, used) for used in statement.uses)
                self.add_all(statement.imports)

    def _add_data(self, folder: Path) -> None:
        for path in _files_under(folder):
            if path.suffix != ".py":
                self.found[str(path.relative_to(self.package))] = file_hash(path)


def _hash_of(imports: Iterable[Import], package: Path) -> str:
    closure = _Closure(package)
    closure.add_all(imports)
    return fingerprint(closure.found)


def code_hash(module: str, package: Path = PACKAGE) -> str:
    """Covers the module, all of ours that it imports, their packages' data, and their main libraries' releases."""
    return _hash_of([(module, None)], package)


@cache
def _stages() -> dict[str, list[str]]:
    """Each stage, and the settings that dvc.yaml says it reads."""
    stages = parse_yaml((template_root() / "dvc.yaml").read_bytes(), "dvc.yaml")["stages"]
    return {name: stage.get("params", []) for name, stage in stages.items()}


def stage_hash(stage: str, package: Path = PACKAGE) -> str:
    """Covers the stage's code, and the classes of the settings that it reads."""
    imports: list[Import] = [(f"ctrflow.stages.{stage}", None)]
    for key in _stages()[stage]:
        annotation = fields_of(Settings)[key.partition(".")[0]].annotation
        imports += [(section.__module__, section.__name__) for section in sections_in(annotation)]
    if stage in MODEL_STAGES:
        imports += [(f"ctrflow.models.{path.stem}", None) for path in (package / "models").glob("[!_.]*")]
    return _hash_of(imports, package)


def stage_hashes(stages: Iterable[str], note: Path) -> dict[str, str]:
    """The hashes are kept in `note` until a byte of the installation changes."""
    files = [*sorted(_files_under(PACKAGE)), template_root() / "dvc.yaml"]
    installation = fingerprint(
        [(path.name, file_hash(path)) for path in files], {library: _release(library) for library in _LIBRARIES}
    )
    known = read_json_or(note, {})
    if installation not in known:
        known = {installation: {stage: stage_hash(stage) for stage in stages}}
        write_json(note, known)
    return dict(known[installation])


def _code_or_contents(path: Path) -> str:
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Importing it will say what is wrong.
            return ast.unparse(WithoutProse().visit(ast.parse(path.read_bytes())))
    return file_hash(path)


def source_hash(folder: Path) -> str:
    """Covers a project's own code, and the files beside it."""
    files = _files_under(folder) if folder.is_dir() else ()
    return fingerprint({str(path.relative_to(folder)): _code_or_contents(path) for path in files})
