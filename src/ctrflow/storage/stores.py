"""The object stores, through fsspec. Its drivers find the credentials, page the listings and retry passing errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from ctrflow.errors import CtrflowError, missing_extra
from ctrflow.storage.credentials import without_secrets


class StoreError(CtrflowError):
    """A request that failed after its retries. It says nothing of the data, so a later run tries again."""


@dataclass(frozen=True)
class ObjectInfo:
    st_size: int
    """Named as in a local file's status."""
    etag: str
    """Changes whenever the object does."""
    version: str | None = None
    """The store's name for this version, if it keeps versions. Listings on S3 leave it out."""


@dataclass(frozen=True)
class Store:
    protocol: str
    driver: str
    extra: str
    credentials: str
    """Where the driver looks for them."""
    etag_key: str
    version_key: str

    def file_system(self, account: str | None) -> Any:
        if not find_spec(self.driver):
            raise missing_extra(f"{self.protocol}://", self.extra)
        import fsspec

        options = {"account_name": account} if account else {}
        # A listing that was remembered would hide the files that have arrived since.
        return fsspec.filesystem(self.protocol, use_listings_cache=False, **options)

    def describe(self, details: dict[str, Any]) -> ObjectInfo:
        version = details.get(self.version_key)
        return ObjectInfo(
            st_size=details["size"],
            etag=str(details[self.etag_key]).strip('"'),
            version=None if version in (None, "null") else str(version),
        )

    @contextmanager
    def asking(self, name: object) -> Iterator[None]:
        """Name the URL in whatever goes wrong. Each driver has error types of its own."""
        try:
            yield
        except CtrflowError:
            raise
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such object or bucket", str(name)) from None
        except Exception as error:
            cause = without_secrets(str(error) or type(error).__name__).rstrip(".")
            raise StoreError(f"{name}: the store's request failed ({cause}). Check {self.credentials}.") from None


_S3 = Store("s3", "s3fs", "s3", "AWS_PROFILE or AWS_ACCESS_KEY_ID, and AWS_ENDPOINT_URL", "ETag", "VersionId")
# An object's etag on GCS also changes with its metadata, and its generation only with its content.
_GCS = Store("gs", "gcsfs", "gcs", "GOOGLE_APPLICATION_CREDENTIALS", "generation", "generation")
_AZURE = Store(
    "az", "adlfs", "azure", "AZURE_STORAGE_CONNECTION_STRING or AZURE_STORAGE_ACCOUNT_NAME", "etag", "version_id"
)
STORES = {"s3": _S3, "s3a": _S3, "gs": _GCS, "gcs": _GCS, "az": _AZURE, "abfs": _AZURE, "abfss": _AZURE}
