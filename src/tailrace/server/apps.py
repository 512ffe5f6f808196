"""Puts each port's routes together, behind its access control."""

from collections.abc import Awaitable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from tailrace.cluster.rpc import frames
from tailrace.engine.core import Engine
from tailrace.errors import TailraceError
from tailrace.server import cluster
from tailrace.server.access import (
    AccessControl,
    Origins,
    Rules,
    basic_credentials,
    clickhouse_credentials,
)
from tailrace.server.clickhouse.app import ClickHouseApp
from tailrace.server.cluster import PeerCalls
from tailrace.server.console import api, pages
from tailrace.server.http.asgi import json_response
from tailrace.server.http.errors import clickhouse_error_response, ksql_error, ksql_error_response
from tailrace.server.ksql.admin import Admin
from tailrace.server.ksql.inserts import Inserts
from tailrace.server.ksql.queries import Queries
from tailrace.server.ksql.websocket import WebSocketQueries
from tailrace.server.native import routes as native
from tailrace.server.users import Users

_QUERY_PATHS = ("/query", "/query-stream")
_PUBLIC_PATHS = ("/healthcheck",)
_UNBOUNDED_PATHS = ("/inserts-stream",)


def _routes(engine: Engine) -> list[BaseRoute]:
    """Everything on the ksqlDB port. A handler may raise any `TailraceError`."""
    return [
        *Admin(engine).routes(),
        *(Route(path, Queries(engine), methods=["POST"]) for path in _QUERY_PATHS),
        Route("/inserts-stream", Inserts(engine), methods=["POST"]),
        WebSocketRoute("/ws/query", WebSocketQueries(engine)),
        *native.routes(engine),
        *api.routes(engine),
        *pages.routes(),
        *cluster.member_routes(engine.peers.members),
    ]


def ksql_app(engine: Engine, users: Users) -> ASGIApp:
    handlers = {HTTPException: _no_route, TailraceError: _failed, Exception: _failed}
    routed = Starlette(routes=_routes(engine), exception_handlers=handlers)
    queries = Queries(engine)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # Routing and middleware would cost a lookup by key more than its own work.
        direct = scope["path"] in _QUERY_PATHS and scope.get("method") == "POST"
        await (queries if direct else routed)(scope, receive, send)

    rules = Rules(
        error_response=ksql_error_response,
        credentials=basic_credentials,
        is_public=lambda scope: scope["path"] in _PUBLIC_PATHS,
        links_are_safe=True,
        max_body=engine.config.server.max_request_bytes,
        max_body_setting="http.max_request_bytes",
        unbounded_paths=_UNBOUNDED_PATHS,
    )
    clients, peers = (
        AccessControl(app, rules, Origins(engine.config.server), users),
        PeerCalls(engine.peers),
    )

    def either(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (peers if scope["path"].startswith(frames.PATH) else clients)(scope, receive, send)

    return either


def clickhouse_app(engine: Engine, users: Users) -> ASGIApp:
    rules = Rules(
        error_response=clickhouse_error_response,
        credentials=clickhouse_credentials,
        is_public=_is_ping,
        links_are_safe=False,
        max_body=engine.config.server.max_upload_bytes,
        max_body_setting="http.max_upload_bytes",
    )
    app = ClickHouseApp(engine.columnar, engine.config)
    return AccessControl(app, rules, Origins(engine.config.server), users)


def _is_ping(scope: Scope) -> bool:
    bare = scope["path"] == "/" and not scope["query_string"]
    return scope.get("method") in ("GET", "HEAD") and (bare or scope["path"] == "/ping")


async def _failed(_: Request, error: Exception) -> Response:
    body = ksql_error(error)
    return json_response(body, body["error_code"] // 100)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{request.method} {request.scope['path']}: {error.detail}"
    body = {"@type": "generic_error", "error_code": error.status_code * 100, "message": message}
    response = json_response(body, error.status_code)
    response.headers.update(error.headers or {})
    return response
