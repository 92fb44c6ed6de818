"""The ASGI application: from a path to its handler. It uses no framework, whose cost would rival that of scoring."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ctrflow.serving import inference_protocol, json_protocol, openapi
from ctrflow.serving.access import check_body_type, check_caller
from ctrflow.serving.admission import Admission, Receive
from ctrflow.serving.messages import Refusal, Request, Response, json_response
from ctrflow.serving.metrics import Scrape
from ctrflow.serving.service import Service

logger = logging.getLogger(__name__)

Send = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass(frozen=True)
class Route:
    handler: Callable[[Service, Request], Response]
    protocol: str | None = None
    """Of a route that scores: its name in the metrics. Those take POST, and the others GET."""
    is_public: bool = False
    """Probes carry no token."""


def _health(service: Service, request: Request) -> Response:
    """A problem is no reason to restart or bypass a server that still scores, so the status stays 200."""
    publication = service.model.publication
    problems = [problem for problem in (publication.problem, service.log and service.log.problem) if problem]
    health: dict[str, Any] = {"status": "degraded" if problems else "ok"}
    try:
        check_caller(request, service.options)
    except Refusal:
        return json_response(health)
    return json_response(health | {"version": publication.version, "bundle": publication.bundle, "problems": problems})


def _ready(service: Service, request: Request) -> Response:
    """A worker takes no connection until its model is loaded."""
    return json_response({"live": True, "ready": True})


def _metrics(service: Service, request: Request) -> Response:
    return Scrape(service.model.publication, service.model.drift.of_all_workers()).response()


ROUTES = {
    "/score": Route(json_protocol.score, protocol="json"),
    "/health": Route(_health, is_public=True),
    "/ready": Route(_ready, is_public=True),
    "/metrics": Route(_metrics),
    "/": Route(openapi.page),
    "/docs": Route(openapi.page),
    "/openapi.json": Route(openapi.document),
    "/v2": Route(inference_protocol.server_metadata),
    "/v2/health/live": Route(_ready, is_public=True),
    "/v2/health/ready": Route(_ready, is_public=True),
}
MODEL_ROUTES = {
    "": Route(inference_protocol.model_metadata),
    "ready": Route(inference_protocol.model_ready),
    "infer": Route(inference_protocol.infer, protocol="v2"),
}


def _find_route(path: str) -> Route | None:
    if path.startswith("/v2/models/"):
        _, _, action = inference_protocol.split_path(path)
        return MODEL_ROUTES.get(action)
    return ROUTES.get(path)


class App:
    def __init__(self, service: Service, admission: Admission) -> None:
        self._service = service
        self._admission = admission

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request = Request(scope["method"], scope["path"], dict(scope["headers"]))
        route = _find_route(request.path)
        try:
            response = await self._respond(route, request, receive)
        except Refusal as refusal:
            response = refusal.response()
        except Exception:
            logger.exception("A request failed.")
            response = Refusal(500, "The server failed. Its standard error says why.").response()
        if route and route.protocol:
            self._service.metrics.count_request(route.protocol, response.status, time.perf_counter() - started)
        headers = [
            (b"content-type", response.content_type),
            (b"content-length", b"%d" % len(response.body)),
            *response.headers,
        ]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _respond(self, route: Route | None, request: Request, receive: Receive) -> Response:
        if route is None:
            raise Refusal(404, "There is no such path. Scores are at POST /score, and /docs lists the rest.")
        if not route.is_public:
            check_caller(request, self._service.options)
        methods = ("POST",) if route.protocol else ("GET", "HEAD")
        if request.method not in methods:
            raise Refusal(405, f"This path takes {methods[0]}.", ((b"allow", ", ".join(methods).encode()),))
        if not route.protocol:
            return route.handler(self._service, request)
        check_body_type(request)
        return await self._admission.serve(request, receive, partial(route.handler, self._service))
