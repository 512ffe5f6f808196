"""`/metrics`, and the routes of `/api/v1` for the catalog, pipeline, imports and dead letters."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import tailrace
from tailrace.engine.core import Engine
from tailrace.engine.ksql.connectors import connectors_at
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.monitoring import metrics, objects
from tailrace.monitoring.dead_letters import DeadLetters
from tailrace.monitoring.pipeline import Pipeline
from tailrace.server.http.asgi import JSON, decode, decoder, json_response, read_body
from tailrace.server.http.errors import client_error, status_of
from tailrace.server.http.streaming import in_thread
from tailrace.server.native.script import failure_line
from tailrace.server.users import session_of
from tailrace.tools.importing.importer import Importer
from tailrace.tools.importing.sampling import cluster_names
from tailrace.tools.importing.spec import Cluster, ImportSpec, Message, TopicRequest

# Brokers that do not answer may hold these threads, and none that queries need.
_IMPORT_THREADS = ThreadPoolExecutor(4, "import")


class _Nothing(Struct):
    pass


class _Id(Struct):
    id: str


class _Source(Struct, forbid_unknown_fields=True):
    source: str
    cause: str | None = None


class _Page(_Source):
    skip: Annotated[int, Meta(ge=0, lt=2**32)] = 0


class _Trial(Struct, forbid_unknown_fields=True):
    spec: ImportSpec
    samples: list[Message] = []


def routes(engine: Engine) -> list[Route]:
    warehouse, ingestion, statuses = engine.warehouse, engine.ingestion, engine.services.statuses
    importer, executor = Importer(engine), engine.columnar.executor
    dead_letters = DeadLetters(warehouse, ingestion, lambda: engine.catalog)
    pipeline = Pipeline(
        engine.log,
        lambda: engine.catalog,
        warehouse,
        ingestion,
        statuses,
        dead_letters,
        lambda: connectors_at(engine.config.language.connect_url),
        engine.health,
    )
    collector = metrics.Metrics(
        statuses, engine.clustering.status, dead_letters, engine.services.queries, engine.health
    )

    async def scrape(request: Request) -> Response:
        session_of(request.scope).rights.require_unlimited("read the metrics")
        return Response(await in_thread(collector.scrape), media_type=metrics.MEDIA_TYPE)

    def catalog(_: _Nothing, session: Session) -> object:
        return objects.listing(engine.catalog, warehouse.catalog, session.rights)

    def definition(request: _Id, session: Session) -> object:
        return objects.definition(engine.catalog, executor, request.id, session.rights)

    def letters(request: _Page, session: Session) -> object:
        return dead_letters.page(request.source, request.cause, request.skip, session.rights)

    def preview(request: _Trial, session: Session) -> object:
        session.rights.require_unlimited("try an import")
        return importer.preview(request.spec, request.samples)

    def replay(request: _Source, session: Session) -> object:
        session.require_admin("replay dead letters")
        return dead_letters.replay(request.source, request.cause)

    def discard(request: _Source, session: Session) -> object:
        session.require_admin("discard dead letters")
        dead_letters.discard(request.source, request.cause)
        return {}

    return [
        Route("/metrics", scrape),
        _get("node", _Nothing, lambda _, session: _node(engine, session)),
        _get("catalog", _Nothing, catalog),
        _get("pipeline", _Nothing, lambda _, session: pipeline.graph(session.rights)),
        _get("definition", _Id, definition),
        _get("dead-letters/sources", _Nothing, lambda _, by: dead_letters.sources(by.rights)),
        _get("dead-letters", _Page, letters),
        _post("dead-letters/replay", _Source, replay),
        _post("dead-letters/discard", _Source, discard),
        # These only read, but may call other brokers, which a link must not be able to cause.
        _post("import/topics", Cluster, importer.topics),
        _post("import/infer", TopicRequest, importer.infer),
        _post("import/preview", _Trial, preview),
        _post("import/create", ImportSpec, importer.create),
    ]


def _node(engine: Engine, session: Session) -> object:
    node = engine.config.node
    return {
        "version": tailrace.__version__,
        "shard": node.shard,
        "replica": node.replica,
        "embedded": not node.bootstrap_servers,
        "clusters": cluster_names(engine.config),
        "user": session.user,
        "read_only": session.read_only,
        "writes": bool(session.rights.writable),
    }


def _get(path: str, shape: type[Any], answer: Callable[[Any, Session], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        def call() -> object:
            try:
                given = msgspec.convert(dict(request.query_params), shape, strict=False)
            except msgspec.ValidationError as error:
                raise Rejected(f"cannot read the request's parameters: {error}") from None
            return answer(given, session_of(request.scope))

        return await _answered(call, None)

    return Route(f"/api/v1/{path}", endpoint)


def _post(path: str, shape: type[Any], answer: Callable[[Any, Session], object]) -> Route:
    reading = decoder(shape)

    async def endpoint(request: Request) -> Response:
        body, session = await read_body(request.receive), session_of(request.scope)
        return await _answered(lambda: answer(decode(body, reading), session), _IMPORT_THREADS)

    return Route(f"/api/v1/{path}", endpoint, methods=["POST"])


async def _answered(call: Callable[[], object], threads: ThreadPoolExecutor | None) -> Response:
    try:
        response = json_response(await in_thread(call, threads))
    except Exception as error:
        cause = client_error(error)
        response = Response(failure_line(cause), status_of(cause), media_type=JSON.decode())
    response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
    return response
