"""Real `ctrflow serve` processes on loopback, and plain calls to them."""

import http.client
import json
import re
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import environment


@dataclass
class Server:
    process: psutil.Popen
    port: int
    output: Path
    token: str | None

    def call(self, path, body=None, headers=None):
        """-> the status, and the body as JSON or else as text. Each call has a connection of its own."""
        usual = {"Content-Type": "application/json"}
        if self.token:
            usual["Authorization"] = f"Bearer {self.token}"
        headers = {name: value for name, value in (usual | (headers or {})).items() if value is not None}
        if isinstance(body, dict):
            body = json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if response.headers["Content-Type"] == "application/json" else text

    def score(self, rows, **rest):
        status, answer = self.call("/score", {"rows": rows, **rest})
        assert status == 200, answer
        return answer

    def health(self):
        return self.call("/health")[1]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def workers(self):
        return [child for child in self.process.children() if "--multiprocessing-fork" in child.cmdline()]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return result


@contextmanager
def serving(folder, *options, token=None):
    output = folder / "server.txt"
    variables = environment(CTRFLOW_TOKEN=token) if token else environment()
    command = ["ctrflow", "serve", "--port", "0", *map(str, options)]
    with output.open("w") as stream:
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=stream, stderr=subprocess.STDOUT)

    def address():
        assert process.poll() is None, output.read_text()
        return re.search(r"http://127\.0\.0\.1:(\d+)", output.read_text())

    try:
        yield Server(process, int(wait_for(address)[1]), output, token)
    finally:
        if process.poll() is None:
            process.terminate()
        code = process.wait(60)
    assert code == 0 and "Traceback" not in output.read_text(), output.read_text()
