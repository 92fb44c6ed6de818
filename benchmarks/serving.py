"""`ctrflow serve` on loopback: its latency, its rate beside torch-rechub behind FastAPI, and a bounded load test.

The model reads a time, a history and two side tables. A request has one user's context, and only the candidates' ids.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import uvloop

import ctrflow
from benchmarks.harness import HERE, hardware, parser, run, show
from benchmarks.serving_model import HIDDEN, HISTORY, SIZES, make_requests, train, write_data

CONNECTIONS = 16


def two_versions(root, data):
    train(root, data)
    # The second version only has to score differently.
    params = root / "params.yaml"
    params.write_text(params.read_text().replace("max_epochs: 1", "max_epochs: 2"))
    run("dvc", "repro", cwd=root)


def on_the_wire(request, path="/score"):
    body = json.dumps(request).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


@contextmanager
def running(output, *command):
    """-> a server's process, and the port that it printed."""
    with output.open("w") as stream:
        process = psutil.Popen(list(map(str, command)), stdout=stream, stderr=stream)
    try:
        while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", output.read_text())):
            if process.poll() is not None:
                sys.exit(f"{command} failed:\n{output.read_text()[-3000:]}")
            time.sleep(0.1)
        yield process, int(address[1])
    finally:
        if process.poll() is None:
            process.terminate()
        process.wait()


async def call(connection, wire):
    """A client that costs little, since it shares the cores with the server. -> the status and the body."""
    reader, writer = connection
    writer.write(wire)
    head = await reader.readuntil(b"\r\n\r\n")
    length = int(re.search(rb"content-length: (\d+)", head)[1])
    return int(head[9:12]), await reader.readexactly(length)


async def latencies(port, wires, seconds, connections):
    async def caller():
        connection = await asyncio.open_connection("127.0.0.1", port)
        taken = []
        end = time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            status, body = await call(connection, wires[len(taken) % len(wires)])
            taken.append(time.perf_counter() - started)
            assert status == 200, body
        connection[1].close()
        return taken

    return np.concatenate(await asyncio.gather(*(caller() for _ in range(connections))))


def time_server(name, port, path, log, seconds):
    for size in SIZES:
        wires = [on_the_wire(request, path) for request in make_requests(log, size)]
        uvloop.run(latencies(port, wires, seconds / 5, 1))
        p50, p99 = np.percentile(uvloop.run(latencies(port, wires, seconds, 1)), [50, 99]) * 1e3
        started = time.perf_counter()
        rate = len(uvloop.run(latencies(port, wires, seconds, 4))) / (time.perf_counter() - started)
        show(name, f"{size:,}", f"{p50:.2f}", f"{p99:.2f}", f"{rate:,.0f}")


@dataclass
class LoadTest:
    root: Path
    server: psutil.Process
    port: int
    requests: list
    total: int
    sent: int = 0
    outcomes: Counter = field(default_factory=Counter)
    version: int = 0
    """Of the latest answer."""

    async def run(self, promotions):
        wires = [on_the_wire(request) for request in self.requests]
        expected = {}
        for version in (1, 2):
            scorer = ctrflow.load(self.root / f"models/registry/v{version:04}/bundle")
            expected[version] = [scorer.score(request["rows"], context=request["context"]) for request in self.requests]
        assert abs(np.subtract(expected[1], expected[2])).max() > 1e-3, "The two versions must score differently."
        events = asyncio.create_task(self.promote_and_kill(promotions))
        await asyncio.gather(events, *(self.caller(wires, expected, events) for _ in range(CONNECTIONS)))
        self.show_memory()

    async def caller(self, wires, expected, events):
        connection = await asyncio.open_connection("127.0.0.1", self.port)
        while self.sent < self.total or not events.done():
            index = self.sent % len(wires)
            self.sent += 1
            try:
                status, body = await call(connection, wires[index])
            except (asyncio.IncompleteReadError, ConnectionError):
                self.outcomes["lost"] += 1
                connection[1].close()
                connection = await asyncio.open_connection("127.0.0.1", self.port)
                continue
            if status != 200:
                self.outcomes[f"status {status}"] += 1
                continue
            answer = json.loads(body)
            self.version = answer["version"]
            is_right = abs(expected[self.version][index] - answer["probability"]).max() <= 1e-6
            self.outcomes[f"right, version {self.version}" if is_right else "wrong"] += 1
        connection[1].close()

    async def promote_and_kill(self, promotions):
        for number in range(1, promotions + 1):
            while self.sent < self.total * number / (promotions + 1):
                await asyncio.sleep(0.05)
            self.show_memory()
            other = 1 if self.version == 2 else 2
            await asyncio.to_thread(run, "ctrflow", "promote", other, cwd=self.root)
            async with asyncio.timeout(60):
                while self.version != other:
                    await asyncio.sleep(0.05)
            if number == (promotions + 1) // 2:
                victim = max(self.workers(), key=self.connections_of)
                self.outcomes["connections of the killed worker"] = self.connections_of(victim)
                victim.kill()

    def workers(self):
        alive = [child for child in self.server.children() if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in alive if "--multiprocessing-fork" in child.cmdline()]

    @staticmethod
    def connections_of(worker):
        return sum(socket.status == psutil.CONN_ESTABLISHED for socket in worker.net_connections())

    def show_memory(self):
        sizes = [f"{process.memory_info().rss / 1e6:.0f}" for process in (self.server, *self.workers())]
        show(f"{self.sent:,}", sizes[0], ", ".join(sizes[1:]))


def main():
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", default=["latency", "peer", "load"], help="latency, peer, load")
    options.add_argument("--rows", type=int, default=300_000, help="to train on")
    options.add_argument("--seconds", type=float, default=3, help="of each timing")
    options.add_argument("--requests", type=int, default=1_000_000, help="of the load test")
    options.add_argument("--promotions", type=int, default=20)
    args = options.parse_args()
    work = args.work / f"serving-{args.rows}"
    root = work / "project"
    log = write_data(work / "data", args.rows)
    if not (root / "models/registry/v0002").exists():
        two_versions(root, work / "data")
    serve = ["ctrflow", "serve", "--model", root, "--port", 0]
    print(hardware())

    if {"latency", "peer"} & set(args.parts):
        show("Server, one worker", "Candidates", "p50, ms", "p99, ms", "Requests/s, 4 callers")
    if "latency" in args.parts:
        with running(work / "server.txt", *serve, "--workers", 1) as (_, port):
            time_server("ctrflow", port, "/score", log, args.seconds)
    if "peer" in args.parts:
        peer = [args.peers, HERE / "serving_peer.py", work / "data", "--history", HISTORY, "--hidden", *HIDDEN]
        peer += ["--dim", ctrflow.load(root).manifest["model"]["embedding_dim"]]
        with running(work / "peer.txt", *peer) as (_, port):
            time_server("torch-rechub, Polars encoder", port, "/score", log, args.seconds)
            time_server("torch-rechub, encoder by hand", port, "/score-by-hand", log, args.seconds)
    if "load" in args.parts:
        show("Requests", "Supervisor, MB", "Workers, MB")
        with running(work / "server.txt", *serve, "--workers", 2) as (process, port):
            test = LoadTest(root, process, port, make_requests(log, 10), args.requests)
            uvloop.run(test.run(args.promotions))
        print(dict(test.outcomes))
        has_failed = any(outcome == "wrong" or outcome.startswith("status") for outcome in test.outcomes)
        if has_failed or test.outcomes["lost"] > test.outcomes["connections of the killed worker"]:
            sys.exit("The load test failed.")


if __name__ == "__main__":
    main()
