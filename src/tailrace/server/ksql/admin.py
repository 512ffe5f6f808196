"""ksqlDB's plain request-and-response routes: statements, closing a query, and status."""

from functools import partial

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from tailrace import __version__
from tailrace.engine.core import Engine
from tailrace.engine.health import ADVISORY
from tailrace.engine.ksql.properties import check_property
from tailrace.formats import has_native_formats
from tailrace.log import has_native_client
from tailrace.runtime.key_map import has_native_state
from tailrace.server.http.asgi import decode, decoder, json_response, read_body
from tailrace.server.http.streaming import QUERY_THREADS, in_thread
from tailrace.server.ksql import requests
from tailrace.server.users import session_of

KSQL_VERSION = "0.29.0"
"""The release of ksqlDB whose API this is. Clients choose their features by it."""


class _CloseQuery(Struct, rename="camel"):
    query_id: str


_CLOSE_QUERY = decoder(_CloseQuery)


class Admin:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._service_id = engine.config.node.service_id

    def routes(self) -> list[Route]:
        return [
            Route("/", RedirectResponse("/info")),
            Route("/ksql", self.ksql, methods=["POST"]),
            Route("/close-query", self.close_query, methods=["POST"]),
            Route("/info", self.info),
            Route("/healthcheck", self.healthcheck),
            Route("/status", self.statuses),
            Route("/status/{command:path}", self.status),
            Route("/is_valid_property/{name}", self.is_valid_property),
            Route("/v1/metadata", self.metadata),
            Route("/v1/metadata/id", self.metadata_id),
        ]

    async def ksql(self, request: Request) -> Response:
        asked = requests.read_request(await read_body(request.receive))
        run = partial(self._engine.ksql, asked.text, asked.session(request.scope))
        return json_response(await in_thread(run))

    async def close_query(self, request: Request) -> Response:
        asked = decode(await read_body(request.receive), _CLOSE_QUERY)
        session = session_of(request.scope)
        await in_thread(partial(self._engine.close_query, asked.query_id, session), QUERY_THREADS)
        return Response()

    async def info(self, _: Request) -> Response:
        info = {
            "version": KSQL_VERSION,
            "kafkaClusterId": await in_thread(self._engine.cluster_id),
            "ksqlServiceId": self._service_id,
            "serverStatus": "RUNNING",
            "tailraceVersion": __version__,
            "tailraceNativeClient": has_native_client(),
            "tailraceNativeFormats": has_native_formats(),
            "tailraceNativeState": has_native_state(),
        }
        return json_response({"KsqlServerInfo": info})

    async def healthcheck(self, _: Request) -> Response:
        checks = await in_thread(self._engine.health)
        healthy = all(passed or name in ADVISORY for name, passed in checks.items())
        details = {name: {"isHealthy": passed} for name, passed in checks.items()}
        body = {"isHealthy": healthy, "details": details, "serverState": "READY"}
        return json_response(body, 200 if healthy else 503)

    async def statuses(self, request: Request) -> Response:
        return json_response({"commandStatuses": await self._statuses(request)})

    async def _statuses(self, request: Request) -> dict[str, str]:
        return await in_thread(partial(self._engine.command_statuses, session_of(request.scope)))

    async def status(self, request: Request) -> Response:
        statuses = await self._statuses(request)
        by_plain_id = {_plain(command): status for command, status in statuses.items()}
        status = by_plain_id.get(_plain(request.path_params["command"]))
        if status is None:
            raise HTTPException(404, "there is no such command")
        return json_response({"status": status, "message": "Statement executed"})

    async def is_valid_property(self, request: Request) -> Response:
        check_property(request.path_params["name"], self._engine.config)
        return json_response(True)

    async def metadata(self, _: Request) -> Response:
        return json_response({"version": KSQL_VERSION, "clusterId": await self._cluster()})

    async def metadata_id(self, _: Request) -> Response:
        return json_response(await self._cluster())

    async def _cluster(self) -> dict[str, object]:
        kafka = await in_thread(self._engine.cluster_id)
        clusters = {"kafka-cluster": kafka, "ksql-cluster": self._service_id}
        return {"scope": {"path": [], "clusters": clusters}, "id": ""}


def _plain(command_id: str) -> str:
    return command_id.replace("`", "").casefold()
