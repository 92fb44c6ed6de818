"""A place in a bucket, with the part of `pathlib.Path` that ctrflow uses.

It is not `os.PathLike`, so that no library can take it for a local folder named `s3:`.
"""

import io
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from ctrflow.errors import CtrflowError, UsageError
from ctrflow.storage.ranges import RangeReader
from ctrflow.storage.stores import STORES, ObjectInfo, Store


@dataclass(frozen=True)
class Url:
    scheme: str
    bucket: str
    key: str = ""
    listed: ObjectInfo | None = field(default=None, compare=False)
    """The object as it was when it was found, which spares asking again."""
    content: bytes | None = field(default=None, compare=False, repr=False)
    """Its bytes, if they were fetched ahead."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    # Names.

    def __truediv__(self, name: str | Path) -> "Url":
        return self._at(f"{self.key}/{name}" if self.key else str(name))

    def __rtruediv__(self, folder: Path) -> "Url":
        """As with an absolute path, the folder before it does not count."""
        return self

    def _at(self, key: str) -> "Url":
        return Url(self.scheme, self.bucket, key)

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.scheme}://{self.bucket}", *PurePosixPath(self.key).parts)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def suffixes(self) -> list[str]:
        return PurePosixPath(self.name).suffixes

    @property
    def parent(self) -> "Url":
        return self._at(self.key.rpartition("/")[0])

    @property
    def parents(self) -> list["Url"]:
        return [self.parent, *self.parent.parents] if self.key else []

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def absolute(self) -> "Url":
        return self

    def resolve(self) -> "Url":
        """One spelling for each object: s3a:// is s3://."""
        return replace(self, scheme=STORES[self.scheme].protocol) if self.scheme in STORES else self

    # The store.

    @property
    def store(self) -> Store:
        if self.scheme not in STORES:
            raise UsageError(f"{self} names a table in a catalog, which can only be read, as data.")
        return STORES[self.scheme]

    @property
    def _store_path(self) -> str:
        container = self.bucket.partition("@")[0]
        return f"{container}/{self.key}".removesuffix("/")

    def _ask(self, method: str, **options: Any) -> Any:
        # Azure's long form is container@account.dfs.core.windows.net.
        account = self.bucket.partition("@")[2].partition(".")[0]
        with self.store.asking(self):
            return getattr(self.store.file_system(account), method)(**options)

    def _found(self, details: dict[str, Any]) -> "Url":
        return Url(self.scheme, self.bucket, details["name"].partition("/")[2], self.store.describe(details))

    def current(self) -> "Url":
        """With `listed` as the object is now, its version included."""
        details = self._ask("info", path=self._store_path)
        if details["type"] != "file":
            raise FileNotFoundError(2, "This is a prefix, and no object", str(self))
        return replace(self, listed=self.store.describe(details))

    def stat(self) -> ObjectInfo:
        return self.listed or self.current().stat()

    def _type(self) -> str | None:
        try:
            return "file" if self.listed else str(self._ask("info", path=self._store_path)["type"])
        except FileNotFoundError:
            return None

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def exists(self) -> bool:
        return self._type() is not None

    def objects(self, prefix: str = "") -> list["Url"]:
        """All below this folder, at any depth, whose names from here start with `prefix`."""
        try:
            listing = self._ask("find", path=self._store_path + "/", prefix=prefix, detail=True)
        except FileNotFoundError:
            return []
        if not isinstance(listing, dict):
            return []  # Azure's answer, if this is an object itself.
        # Consoles and Hadoop stand for a folder with an empty object.
        files = [details for details in listing.values() if not details["name"].endswith(("/", "_$folder$"))]
        found = [self._found(details) for details in files if details["type"] == "file"]
        return [url for url in found if url.key.startswith((self / prefix).key) and url != self]

    def open(self, mode: Literal["rb"] = "rb") -> io.BufferedReader:
        info = self.stat()
        return io.BufferedReader(RangeReader(partial(self._fetch, info), info.st_size))

    def with_content(self) -> "Url":
        with self.open() as stream:
            return replace(self, content=stream.read())

    def _fetch(self, info: ObjectInfo, start: int, end: int) -> bytes:
        if self.content is not None:
            return self.content[start:end]
        is_whole = end - start == info.st_size
        # One request gives one version, and a byte more shows whether it has grown. Several could mix two versions.
        content: bytes = self._ask("cat_file", path=self._store_path, start=start, end=end + 1 if is_whole else end)
        if len(content) != end - start or not (is_whole or self.current().stat().etag == info.etag):
            raise CtrflowError(f"{self}: the object changed while it was being read. Run again.")
        return content

    def read_bytes(self) -> bytes:
        """In one request, so for small objects."""
        return bytes(self._ask("cat_file", path=self._store_path, start=0))

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def upload(self, file: Path) -> None:
        """A store shows an object only once all of it has arrived."""
        self._ask("put_file", lpath=str(file), rpath=self._store_path)

    def unlink(self) -> None:
        self._ask("rm_file", path=self._store_path)
