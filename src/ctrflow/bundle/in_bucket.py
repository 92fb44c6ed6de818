"""A bundle under a URL. It has the same files as a bundle's folder.

A store can't swap two folders. So a new bundle is first uploaded beside the old one, and replacing the manifest,
which is one object, makes it the current one. Only then does it take the old files' places. Wherever that is cut
short, a reader gets the old model or the new.
"""

import atexit
import json
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from threading import Lock
from typing import Any

from ctrflow.bundle.manifest import MANIFEST, Bundle, checked_manifest, unusable, write_files
from ctrflow.errors import CtrflowError, UsageError
from ctrflow.files import atomic, file_hash, fingerprint, remove, write_json
from ctrflow.storage.location import Location, below
from ctrflow.storage.url import Url
from ctrflow.storage.writing import uploaded

STAGED = ".staged"
# The names of the files that an export replaces, so that the next knows those that a killed one left.
REPLACED = f"{STAGED}/replaced.json"
ATTEMPTS = 5
_fetching = Lock()


def _manifest_at(url: Url) -> tuple[dict[str, Any], bytes]:
    try:
        content = (url / MANIFEST).read_bytes()
    except FileNotFoundError:
        raise unusable(url, f"{MANIFEST} is missing", "Give the URL of an exported model.") from None
    return checked_manifest(url, content), content


def copy_bundle(bundle: Bundle, target: Location) -> None:
    if isinstance(target, Url):
        _upload(bundle, target)
    else:
        bundle.copy_to(target)


def _upload(bundle: Bundle, url: Url) -> None:
    """Only nothing, or an earlier bundle, is ever replaced."""
    old_files = _files_to_replace(url)
    staged = url / STAGED / bundle.id
    with TemporaryDirectory(prefix="ctrflow-") as temporary:
        folder = Path(temporary)
        write_files(folder, bundle.contents())
        for name in bundle.files:
            (staged / name).upload(folder / name)
        with uploaded(url / REPLACED) as note:
            write_json(note, sorted(old_files))
        (url / MANIFEST).upload(folder / MANIFEST)
        for name in old_files - {MANIFEST, *bundle.files}:
            (url / name).unlink()
        for name in bundle.files:
            (url / name).upload(folder / name)
    for file in (url / STAGED).objects():
        file.unlink()


def _files_to_replace(url: Url) -> set[str]:
    names = {str(below(file, url)) for file in url.objects()}
    own = {MANIFEST, *_manifest_at(url)[0]["files"]} if MANIFEST in names else set()
    if REPLACED in names:
        own.update(json.loads((url / REPLACED).read_bytes()))
    names = {name for name in names if not name.startswith(f"{STAGED}/")}
    if names - own or url.is_file():
        raise UsageError(f"{url} holds other files, which would be lost. Give a new prefix.")
    return names


def local_copy(url: Url) -> Path:
    """The folder of this process's copy of the bundle as it is now. It is fetched only when its id is new."""
    with _fetching:
        manifest, content = _manifest_at(url)
        for _ in range(ATTEMPTS):
            try:
                return _copy(url, manifest, content)
            except CtrflowError:
                fetched = manifest
                manifest, content = _manifest_at(url)
                if manifest == fetched:
                    raise
    raise UsageError(f"{url} is being replaced without pause. Try again.")


def _copy(url: Url, manifest: dict[str, Any], content: bytes) -> Path:
    copies = _folder_of_copies(os.getpid()) / fingerprint(str(url))
    folder = copies / str(manifest["id"])
    if folder.exists():
        return folder
    # The newest of the others may still be being loaded. A scorer that is loaded needs no folder.
    for old in sorted(copies.glob("*"), key=lambda path: path.stat().st_mtime_ns)[:-1]:
        remove(old)
    with atomic(folder) as draft:
        write_files(draft, {MANIFEST: content})
        for name, sha256 in manifest["files"].items():
            _download(url, manifest["id"], name, draft)
            if file_hash(draft / name) != sha256:
                raise unusable(url, f"{name} was altered, and no longer matches its checksum")
    return folder


def _download(url: Url, id: str, name: str, folder: Path) -> None:
    if Path(name).name != name:
        raise unusable(url, f"{MANIFEST} names a file outside it")
    for source in (url / STAGED / id / name, url / name):
        with suppress(FileNotFoundError), source.open() as stream, (folder / name).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
            return
    raise unusable(url, f"{name} is missing")


@cache
def _folder_of_copies(process: int) -> Path:
    folder = Path(mkdtemp(prefix="ctrflow-bundles-"))

    @atexit.register
    def remove_copies() -> None:
        if os.getpid() == process:  # A forked child inherits this call, and must leave its parent's copies.
            remove(folder)

    return folder
