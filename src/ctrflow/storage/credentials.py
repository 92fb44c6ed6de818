"""Keep credentials out of settings, lock files and messages. They belong to the environment."""

import os
import re

# key:secret@ before the bucket, or a signed query. A lone ? is a glob, and container@account is Azure's own form.
_IN_A_URL = re.compile(r"^[^/]+/+[^/]*:.*@|\?[\w-]+=")
_QUERY = re.compile(r"\?[\w-]+=[^\s'\"<>]*")
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/\s:]*:[^\s@]*@")
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE|FSSPEC|PYICEBERG)_.*(KEY|SECRET|TOKEN|CREDENTIAL$|CONNECTION_STRING)")
_SHORTEST_SECRET = 8


def holds_credentials(url: str) -> bool:
    return _IN_A_URL.search(url) is not None


def without_secrets(message: str) -> str:
    """A library's error may quote a signed request, or the key that it was given."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.match(name) and len(value) >= _SHORTEST_SECRET:
            message = message.replace(value, "***")
    return _USER_AND_PASSWORD.sub("***@", _QUERY.sub("?***", message))
