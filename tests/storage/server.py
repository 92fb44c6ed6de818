"""An S3 server on loopback, which notes each request and can be made to fail."""

import io
import logging
import threading
import uuid
from contextlib import contextmanager

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server

KEY_ID = "AKIADUMMYKEYID000000"
SECRET = "dummy-secret-that-must-not-leak"


class Server:
    def __init__(self):
        self.app = create_backend_app("s3")
        self.requests = []
        self.fault = None
        """Called with each request's method and path. It returns None, "cut", or a status such as "503 SlowDown"."""

    def __call__(self, environ, start_response):
        request = (environ["REQUEST_METHOD"], environ["PATH_INFO"])
        self.requests.append(request)
        fault = self.fault and self.fault(*request)
        if fault and fault != "cut":
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(fault, [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault[4:]}</Code><Message>{fault[4:]} for {KEY_ID}</Message></Error>".encode()]
        body = b"".join(self.app(environ, start_response))
        # The headers promise all of it, and then the connection closes.
        return [body[: len(body) // 2] if fault else body]

    @contextmanager
    def running(self, folder):
        no_settings = folder / "aws"
        no_settings.touch()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        listener = make_server("127.0.0.1", 0, self, threaded=True)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(no_settings),
            "AWS_SHARED_CREDENTIALS_FILE": str(no_settings),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield self
        finally:
            listener.shutdown()


class Bucket:
    """A new bucket that keeps versions. The tests fill it and look into it with no request."""

    def __init__(self, server):
        self.server = server
        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._bucket = self._backend.create_bucket(self.name, "us-east-1")
        self._backend.put_bucket_versioning(self.name, "Enabled")

    def put(self, key, content):
        """`content` is bytes or a frame. Returns the object's URL."""
        if not isinstance(content, bytes):
            buffer = io.BytesIO()
            content.write_parquet(buffer) if key.endswith(".parquet") else content.write_csv(buffer)
            content = buffer.getvalue()
        self._backend.put_object(self.name, key, content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self._backend.get_object(self.name, key).value

    def version(self, key):
        return self._backend.get_object(self.name, key).version_id

    def names(self, prefix=""):
        keys = (key for key in self._bucket.keys if key.startswith(prefix))
        return sorted(key for key in keys if self._backend.get_object(self.name, key))

    @contextmanager
    def fetches(self):
        """Yields a list, which gets the key of each download in the block."""
        start = len(self.server.requests)
        keys = []
        yield keys
        paths = [path for method, path in self.server.requests[start:] if method == "GET"]
        keys += filter(None, (path.removeprefix(f"/{self.name}").lstrip("/") for path in paths))
