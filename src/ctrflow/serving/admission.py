"""A worker's bounded queue. What it has no room or time for is refused, so that the rest is still answered soon."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ctrflow.serving.messages import Refusal, Request, Response
from ctrflow.serving.options import MAX_BODY_BYTES, MAX_HELD_BYTES, MAX_UPLOAD_SECONDS, MAX_WAIT_SECONDS

Receive = Callable[[], Awaitable[dict[str, Any]]]
Result = TypeVar("Result")

# A larger body is scored on a thread, while the event loop sheds load and answers health checks.
# For a smaller one the hand-over would be much of the cost.
INLINE_BYTES = 128 << 10


def _overloaded() -> Refusal:
    message = "The server is overloaded. Try again, or give it more workers or machines."
    return Refusal(503, message, ((b"retry-after", b"1"),))


def _too_large() -> Refusal:
    return Refusal(413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB. Send the rows in several requests.")


class Admission:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._queued = 0
        self._held_bytes = 0
        self._turn = asyncio.Lock()

    async def serve(self, request: Request, receive: Receive, handler: Callable[[Request], Response]) -> Response:
        """Read the body, wait for those that came earlier, and run the handler."""
        if int(request.headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            raise _too_large()
        self._check_room()
        request.body = await self._read(receive)
        # An upload takes no place in the queue until it is whole, so slow callers can't crowd out the rest.
        self._check_room()
        self._queued += 1
        self._held_bytes += len(request.body)
        arrival = time.monotonic()
        try:
            async with self._turn:
                if time.monotonic() - arrival > MAX_WAIT_SECONDS:
                    raise _overloaded()
                if len(request.body) > INLINE_BYTES:
                    return await asyncio.to_thread(handler, request)
                # Let the loop read its sockets first, or requests would wait there, uncounted.
                await asyncio.sleep(0)
                return handler(request)
        finally:
            self._queued -= 1
            self._held_bytes -= len(request.body)

    async def between_requests(self, work: Callable[[], Result]) -> Result:
        """For work on what the handlers also change."""
        async with self._turn:
            return work()

    def _check_room(self) -> None:
        if self._queued >= self._capacity:
            raise _overloaded()

    async def _read(self, receive: Receive) -> bytes:
        chunks = []
        size = 0
        try:
            async with asyncio.timeout(MAX_UPLOAD_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise Refusal(400, "The connection closed before the body was whole.")
                    chunks.append(message["body"])
                    size += len(message["body"])
                    self._held_bytes += len(message["body"])
                    if size > MAX_BODY_BYTES:
                        raise _too_large()
                    if self._held_bytes > MAX_HELD_BYTES:
                        raise _overloaded()
                    if not message["more_body"]:
                        return b"".join(chunks)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {MAX_UPLOAD_SECONDS} seconds.") from None
        finally:
            self._held_bytes -= size
