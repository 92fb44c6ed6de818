"""A local path or a URL: what the user may name wherever data or a bundle is read or written."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ctrflow.errors import UsageError
from ctrflow.storage.credentials import holds_credentials
from ctrflow.storage.stores import STORES
from ctrflow.storage.url import Url

Location = Path | Url
CATALOG_SCHEME = "iceberg"
# A request to a store is mostly waiting, so many run side by side whatever the cores.
REQUESTS_AT_ONCE = 16
# One slash is enough, since pathlib turns s3://bucket into s3:/bucket.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", re.DOTALL)


def locate(given: str | os.PathLike[str] | Url) -> Location:
    if isinstance(given, Url):
        return given
    text = os.fspath(given)
    url = _URL.match(text)
    if not url:
        return Path(text)
    scheme = url[1].lower()
    if scheme == "file":
        return Path("/", unquote(url[2]).removeprefix("localhost/"))
    # No message here repeats the URL, which may hold a secret.
    if scheme not in (*STORES, CATALOG_SCHEME):
        raise UsageError(
            f"{scheme}:// is a URL of a kind that ctrflow does not read. Give s3://, gs://, az:// or a local path."
        )
    if holds_credentials(text):
        raise UsageError(
            f"This {scheme}:// URL holds a key or a signature, which would reach logs and Git. "
            "Take it out, and give it in the environment."
        )
    bucket, _, key = url[2].partition("/")
    if not re.fullmatch(r"[\w.@-]+", bucket):
        raise UsageError(f"This {scheme}:// URL names no bucket. Write {scheme}://BUCKET/KEY.")
    return Url(scheme, bucket, key.rstrip("/"))


def is_within(place: Location, folder: Location) -> bool:
    return place.parts[: len(folder.parts)] == folder.parts


def below(place: Location, folder: Location) -> Path:
    """The way from `folder` down to `place`."""
    return Path(*place.parts[len(folder.parts) :])


def files_at(folder: Location) -> list[Location]:
    """The files directly in a folder. None, if there is no such folder."""
    if isinstance(folder, Url):
        return [url for url in folder.parent.objects(f"{folder.name}/") if url.parent == folder]
    return [path for path in folder.iterdir() if path.is_file()] if folder.is_dir() else []
