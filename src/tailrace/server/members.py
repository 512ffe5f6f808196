"""The routes that list a cluster's nodes, and retire one."""

from functools import partial
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tailrace.cluster.membership.members import Member, Members, NodeName
from tailrace.server.asgi import json_response
from tailrace.server.ksql import requests
from tailrace.server.streaming import in_thread


def routes(members: Members) -> list[Route]:
    async def status(_: Request) -> Response:
        # The dead come first, so that a node which has taken over an address is the one shown.
        known = sorted(members.known(), key=lambda member: member.alive)
        hosts = {
            urlsplit(m.presence.url).netloc: _status(m, members) for m in known if m.presence.url
        }
        return json_response({"clusterStatus": hosts})

    async def retire(request: Request) -> Response:
        requests.Request().session(request.scope).require_admin("retire a node")
        await in_thread(partial(members.retire, NodeName(**request.path_params)))
        return Response(status_code=204)

    return [
        Route("/clusterStatus", status),
        Route("/api/v1/nodes/{shard:int}/{replica:path}", retire, methods=["DELETE"]),
    ]


def _status(member: Member, members: Members) -> dict[str, object]:
    lags = members.lags() if member.node == members.node else member.presence.lags
    return {
        "hostAlive": member.alive,
        "lastStatusUpdateMs": member.heard_ms,
        "activeStandbyPerQuery": {},
        "hostStoreLags": {"stateStoreLags": {}, "updateTimeMs": member.heard_ms},
        "tailraceQueryLags": lags if member.alive else {},
    }
