"""The command that writes a model for use elsewhere."""

from pathlib import Path

import click

from ctrflow.cli.options import PATH, model_option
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
    from ctrflow.bundle.manifest import Bundle
    from ctrflow.bundle.pointer import resolve

    if not (outs := [out for out in (standalone, embeddings, bundle) if out]):
        raise UsageError("Give --standalone, --embeddings or --bundle.")
    source = Bundle.open(resolve(model))
    if inside := [out for out in outs if out.resolve().is_relative_to(source.folder.resolve())]:
        raise UsageError(f"{inside[0]} is inside the bundle, which must not change. Choose another place.")
    if standalone:
        from ctrflow.export.standalone import write_standalone

        write_standalone(source, standalone)
    if embeddings:
        from ctrflow.export.embeddings import write_embeddings

        write_embeddings(source, embeddings)
    if bundle:
        source.copy_to(bundle)
    print(f"Wrote {', '.join(map(str, outs))}.")
