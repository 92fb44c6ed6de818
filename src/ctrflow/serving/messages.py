"""HTTP requests and responses, and the refusal that any step may raise."""

from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

Shape = TypeVar("Shape")
Headers = tuple[tuple[bytes, bytes], ...]
BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(slots=True)
class Request:
    method: str
    path: str
    headers: dict[bytes, bytes]
    body: bytes = b""


@dataclass(slots=True)
class Response:
    body: bytes
    status: int = 200
    content_type: bytes = b"application/json"
    headers: Headers = ()


def json_response(value: Any) -> Response:
    return Response(msgspec.json.encode(value))


class Refusal(Exception):
    """A request that is not served. The message gives the caller the cause and the cure."""

    def __init__(self, status: int, message: str, headers: Headers = (), **details: Any) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers
        self.details = details

    def response(self) -> Response:
        return Response(msgspec.json.encode({"error": str(self), **self.details}), self.status, headers=self.headers)


def decode(body: bytes, decoder: msgspec.json.Decoder[Shape], form: str) -> Shape:
    """`form` shows the caller what a right body looks like."""
    try:
        return decoder.decode(body.removeprefix(BYTE_ORDER_MARK))
    except msgspec.ValidationError as error:
        raise Refusal(422, f"The body has the wrong form: {str(error)[:300]}. Send {form}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, f"The body is not JSON in UTF-8 ({error}). Send {form}, with null for NaN.") from None
