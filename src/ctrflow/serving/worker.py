"""One process that scores: uvicorn on the shared socket, and the upkeep that goes on between requests."""

import asyncio
import gc
import logging
import multiprocessing
import shutil
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import uvicorn
import uvloop

from ctrflow.machine import keep_freed_memory
from ctrflow.serving.admission import Admission
from ctrflow.serving.app import App
from ctrflow.serving.following import RETRY_SECONDS, Publication
from ctrflow.serving.options import ServerOptions
from ctrflow.serving.service import ServedModel, Service

logger = logging.getLogger(__name__)

FOLLOW_SECONDS = 0.05
UPKEEP_SECONDS = 0.5
SHUTDOWN_SECONDS = 10
# Longer than the minute for which load balancers keep an idle connection, so that they are the ones to close it.
KEEP_ALIVE_SECONDS = 75


def run_worker(options: ServerOptions, runtime: Path, listener: socket.socket, ready: Path) -> None:
    """`ready` is made once the model is loaded. If it is already there, this worker replaces another."""
    keep_freed_memory()
    # Scoring lets go of the GIL many times a request. While a new model loads, each would cost the default 5 ms.
    sys.setswitchinterval(0.0002)
    # What the imports made is never garbage. A collection that searched it would stall a request.
    gc.freeze()
    worker = Worker(options, runtime)
    if ready.exists():
        worker.service.metrics.restarts.inc()
    # Uvicorn raises a signal again once it has shut down, which must not end the process before the log is finished.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, worker.server.handle_exit)
    ready.touch()
    uvloop.run(worker.serve(listener))
    if _is_orphaned():
        shutil.rmtree(runtime, ignore_errors=True)  # The other workers are removing it too.


def _is_orphaned() -> bool:
    supervisor = multiprocessing.parent_process()
    return supervisor is not None and not supervisor.is_alive()


class Worker:
    def __init__(self, options: ServerOptions, runtime: Path) -> None:
        self._runtime = runtime
        self._admission = Admission(options.queue)
        self._failed_serial = 0
        self._retry_at = 0.0
        self.service = Service(options, self._first_model())
        config = uvicorn.Config(
            App(self.service, self._admission),
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        self.server = uvicorn.Server(config)

    def _first_model(self) -> ServedModel:
        while True:
            publication = Publication.read(self._runtime)
            try:
                return ServedModel.load(publication, self._runtime)
            except Exception:
                # Unless quick promotions removed the copy meanwhile, another try would fail too.
                if Publication.read(self._runtime).serial == publication.serial:
                    raise

    async def serve(self, listener: socket.socket) -> None:
        chores = [
            asyncio.create_task(_repeat(self._follow, FOLLOW_SECONDS)),
            asyncio.create_task(_repeat(self._keep_up, UPKEEP_SECONDS)),
        ]
        try:
            await self.server.serve([listener])
        finally:
            for chore in chores:
                chore.cancel()
            if self.service.log:
                await self._admission.between_requests(self.service.log.finish)

    async def _follow(self) -> None:
        publication = Publication.read(self._runtime)
        old = self.service.model
        if publication.serial == old.publication.serial:
            old.publication = publication
            return
        if publication.serial == self._failed_serial and time.monotonic() < self._retry_at:
            return
        try:
            # On a thread, so that the old model answers meanwhile.
            new = await asyncio.to_thread(ServedModel.load, publication, self._runtime)
            if self.service.latest:
                await asyncio.to_thread(new.warm_up, self.service.latest)
        except Exception as error:
            problem = f"A worker could not load version {publication.version}: {error}"
            logger.warning(problem)
            old.publication = replace(old.publication, problem=problem)
            self._failed_serial = publication.serial
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        await self._admission.between_requests(lambda: self._switch(new))
        # A scorer may hold cycles, and its tables should not wait for the collector's next full pass.
        del old
        gc.collect()

    def _switch(self, model: ServedModel) -> None:
        self.service.model = model
        if self.service.log:
            self.service.log.finish()  # The new model may have other columns.

    async def _keep_up(self) -> None:
        if _is_orphaned():
            self.server.should_exit = True
        if self.service.log:
            await self._admission.between_requests(self.service.log.finish_if_due)
        await self._admission.between_requests(self.service.model.drift.count)


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    """A chore that fails is reported once and tried again. It never stops the scoring."""
    last_failure = None
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
            last_failure = None
        except Exception as error:
            if type(error) is not last_failure:
                logger.exception("A worker's upkeep failed.")
            last_failure = type(error)
