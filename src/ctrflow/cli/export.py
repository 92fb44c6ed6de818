"""The command that writes a model for use elsewhere."""

from itertools import permutations

import click

from ctrflow.bundle.in_bucket import copy_bundle
from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.manifest import Bundle, refuse_stored_models
from ctrflow.cli.options import LOCATION, model_option
from ctrflow.config.paths import real_place, writing
from ctrflow.errors import UsageError
from ctrflow.storage.location import Location, is_within


@click.command()
@click.option("--standalone", type=LOCATION, metavar="OUT.onnx", help="One ONNX file that takes the raw columns.")
@click.option("--embeddings", type=LOCATION, metavar="OUT.parquet", help="The vectors, with their raw values.")
@click.option("--bundle", type=LOCATION, metavar="DIR|URL", help="A copy of the bundle.")
@model_option
def export(
    standalone: Location | None, embeddings: Location | None, bundle: Location | None, model: Location | None
) -> None:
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
        if bundle and real_place(bundle) == real_place(source.folder):
            raise UsageError(f"{bundle} is the bundle itself. Choose another place.")
        if standalone:
            from ctrflow.export.standalone import write_standalone

            with writing(standalone) as draft:
                write_standalone(source, draft)
        if embeddings:
            from ctrflow.export.embeddings import write_embeddings

            with writing(embeddings) as draft:
                write_embeddings(source, draft)
        if bundle:
            copy_bundle(source, bundle)

    read_whole(model, write)
    print(f"Wrote {', '.join(map(str, outs))}.")


def _refuse_clashes(outs: list[Location]) -> None:
    for out in outs:
        refuse_stored_models(out)
    for first, second in permutations(outs, 2):
        if is_within(real_place(first), real_place(second)):
            raise UsageError(f"{first} would be overwritten by {second}. Give each output a place of its own.")


def _has_content(path: Location) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _would_be_lost(path: Location, expected: str) -> UsageError:
    return UsageError(f"{path} is not {expected}, and would be overwritten. Choose another name, or remove it first.")


def _is_onnx(path: Location) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        # An ONNX model starts with the tag of its first field, the version.
        return file.read(1) == b"\x08"


def _is_embeddings(path: Location) -> bool:
    from pyarrow import ArrowException, parquet

    try:
        with path.open("rb") as file:
            return {"field", "value", "vector"} <= set(parquet.read_schema(file).names)
    except (ArrowException, OSError):
        return False
