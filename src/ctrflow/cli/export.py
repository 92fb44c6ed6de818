"""The command that writes a model for use elsewhere."""

from itertools import permutations
from pathlib import Path

import click

from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.manifest import Bundle, refuse_stored_models
from ctrflow.cli.options import PATH, model_option
from ctrflow.config.paths import destination
from ctrflow.errors import UsageError


@click.command()
@click.option("--standalone", type=PATH, metavar="OUT.onnx", help="One ONNX file that takes the raw columns.")
@click.option("--embeddings", type=PATH, metavar="OUT.parquet", help="The vectors, with their raw values.")
@click.option("--bundle", type=PATH, metavar="DIR", help="A copy of the bundle.")
@model_option
def export(standalone: Path | None, embeddings: Path | None, bundle: Path | None, model: Path | None) -> None:
    """Write the model for use elsewhere.

    \b
    Examples:
      ctrflow export --standalone model.onnx
      ctrflow export --embeddings vectors.parquet --bundle models/live
    """
    outs = [out for out in (standalone, embeddings, bundle) if out]
    if not outs:
        raise UsageError("Give --standalone, --embeddings or --bundle.")
    _refuse_clashes(outs)
    if standalone and _has_content(standalone) and not _is_onnx(standalone):
        raise _would_be_lost(standalone, "an ONNX model")
    if embeddings and _has_content(embeddings) and not _is_embeddings(embeddings):
        raise _would_be_lost(embeddings, "a file of embeddings")

    def write(source: Bundle) -> None:
        if bundle and destination(bundle) == destination(source.folder):
            raise UsageError(f"{bundle} is the bundle itself. Choose another place.")
        if standalone:
            from ctrflow.export.standalone import write_standalone

            write_standalone(source, destination(standalone))
        if embeddings:
            from ctrflow.export.embeddings import write_embeddings

            write_embeddings(source, destination(embeddings))
        if bundle:
            source.copy_to(bundle)

    read_whole(model, write)
    print(f"Wrote {', '.join(map(str, outs))}.")


def _refuse_clashes(outs: list[Path]) -> None:
    for out in outs:
        refuse_stored_models(out)
    for first, second in permutations(outs, 2):
        if destination(first).is_relative_to(destination(second)):
            raise UsageError(f"{first} would be overwritten by {second}. Give each output a place of its own.")


def _has_content(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _would_be_lost(path: Path, expected: str) -> UsageError:
    return UsageError(f"{path} is not {expected}, and would be overwritten. Choose another name, or remove it first.")


def _is_onnx(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        # An ONNX model starts with the tag of its first field, the version.
        return file.read(1) == b"\x08"


def _is_embeddings(path: Path) -> bool:
    from pyarrow import ArrowException, parquet

    try:
        return {"field", "value", "vector"} <= set(parquet.read_schema(path).names)
    except (ArrowException, OSError):
        return False
