"""Who may call the server.

Loopback keeps other machines out, but not the web pages that are open on this one. A page can post a form to
any address, and can point its own domain name at 127.0.0.1. So the Origin, Content-Type and Host headers are checked.
"""

import base64
import hmac
import ipaddress
import socket
from functools import lru_cache
from urllib.parse import urlsplit

from ctrflow.errors import UsageError
from ctrflow.serving.messages import Refusal, Request
from ctrflow.serving.options import TOKEN_VARIABLE, ServerOptions

# No web page can send these to another site unless that site agrees. Triton's client names no type at all.
BODY_TYPES = (b"application/json", b"application/octet-stream", b"")
ASK_FOR_TOKEN = ((b"www-authenticate", b"Bearer"), (b"www-authenticate", b'Basic realm="ctrflow"'))


def listen(options: ServerOptions) -> socket.socket:
    """The socket that the workers share. An address that others can reach is refused before it is bound."""
    try:
        choices = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"--host: '{options.host}' is no address. Give one such as 127.0.0.1.") from None
    # A name such as localhost may stand for both kinds of address. More callers reach IPv4.
    family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
    if not (ipaddress.ip_address(address[0]).is_loopback or options.token or options.open_to_all):
        raise UsageError(
            f"Other machines can reach {options.host}, so callers must send a token. Put one in {TOKEN_VARIABLE} "
            "or --token-file. If something else already keeps strangers out, pass --no-token."
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        raise UsageError(
            f"Can't listen on {options.host}, port {options.port}: {error.strerror}. Give another --host or --port."
        ) from None


def check_caller(request: Request, options: ServerOptions) -> None:
    if options.token:
        if not hmac.compare_digest(_token_of(request), options.token.encode()):
            raise Refusal(401, "Send the server's token in the header `Authorization: Bearer TOKEN`.", ASK_FOR_TOKEN)
        return
    host = request.headers.get(b"host", b"localhost")
    if not options.open_to_all and not _names_loopback(host, options.host):
        raise Refusal(
            403,
            "Without a token this server answers only as localhost or 127.0.0.1. To call it by another name, "
            f"as through a proxy, start it with {TOKEN_VARIABLE} or --no-token.",
        )
    origin = request.headers.get(b"origin")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise Refusal(403, "The pages of other sites may not call this server. Call it from your own back end.")


def check_body_type(request: Request) -> None:
    if request.headers.get(b"content-type", b"").partition(b";")[0].strip().lower() not in BODY_TYPES:
        raise Refusal(415, "Send the body as JSON, with the header `Content-Type: application/json`.")
    if request.headers.get(b"content-encoding", b"identity") != b"identity":
        raise Refusal(415, "Send the body uncompressed.")


def _token_of(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # A browser opens /docs with the token as the password. It then sends that unasked, so it only counts for reading.
    if scheme.lower() == b"basic" and request.method != "POST":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return b""


@lru_cache(maxsize=64)
def _names_loopback(host_header: bytes, own_name: str) -> bool:
    try:
        name = urlsplit(f"//{host_header.decode()}").hostname or ""
        return name in ("localhost", own_name.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
