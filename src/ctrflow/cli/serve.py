"""The command that serves a model over HTTP."""

import os
from importlib.util import find_spec
from pathlib import Path

import click

from ctrflow.cli.options import LOCATION, PATH
from ctrflow.errors import UsageError, missing_extra
from ctrflow.machine import worker_threads
from ctrflow.serving.options import TOKEN_VARIABLE, ServerOptions
from ctrflow.storage.location import Location

SERVER_LIBRARIES = ("httptools", "msgspec", "prometheus_client", "uvicorn", "uvloop")


@click.command()
@click.option("--model", type=LOCATION, help="A project, a registry, or a bundle or its URL. Default: this project.")
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs a token, or --no-token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Processes. Default: one a core, up to 8.")
@click.option("--token-file", type=PATH, help=f"Holds the token that callers must send. Or set {TOKEN_VARIABLE}.")
@click.option("--no-token", is_flag=True, help="Answer anyone who can reach the port.")
@click.option("--queue", type=click.IntRange(1), default=256, metavar="N", help="Requests that a worker may hold.")
@click.option("--log", type=PATH, metavar="FOLDER", help="Keep the scored rows here, to train from.")
@click.option("--log-every", type=click.IntRange(1), default=600, metavar="SECONDS", help="How long a log file grows.")
@click.option("--name", default="ctrflow", help="The model's name in the Open Inference Protocol.")
def serve(
    model: Location | None,
    host: str,
    port: int,
    workers: int | None,
    token_file: Path | None,
    no_token: bool,
    queue: int,
    log: Path | None,
    log_every: int,
    name: str,
) -> None:
    """Score over HTTP, following each promotion and rollback.

    The page /docs describes the requests that the model takes.

    \b
    Examples:
      ctrflow serve
      ctrflow serve --model /srv/bundle --host 0.0.0.0 --token-file /run/secrets/ctrflow
    """
    if not all(map(find_spec, SERVER_LIBRARIES)):
        raise missing_extra("This command", "serve")
    token = _read_token(token_file)
    if token and no_token:
        raise UsageError(f"A token is given, and so is --no-token. Drop the flag, or {TOKEN_VARIABLE} or --token-file.")
    if not name or "/" in name:
        raise UsageError("--name is one part of a URL's path. Give a name without a slash.")

    from ctrflow.serving.supervisor import run_server

    options = ServerOptions(
        model=model,
        host=host,
        port=port,
        workers=workers or worker_threads(),
        token=token,
        open_to_all=no_token,
        queue=queue,
        log=log,
        log_seconds=log_every,
        name=name,
    )
    run_server(options)


def _read_token(path: Path | None) -> str | None:
    """Never from the command line, which every user of the machine can read."""
    if path is None:
        token = os.environ.get(TOKEN_VARIABLE)
    elif path.is_file():
        token = path.read_text(encoding="utf-8-sig", errors="replace")
    else:
        raise UsageError(f"--token-file: {path} is not a file.")
    if token is None:
        return None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(
            f"{path or TOKEN_VARIABLE}: a token is one line of ASCII text. Make one with `openssl rand -hex 32`."
        )
    return token
