"""The live figures of queries and feeds, from this node and from the others."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from tailrace.cluster.stored import pack, unpack
from tailrace.delivery.status import FeedStatus
from tailrace.engine.core import Engine
from tailrace.engine.monitoring.recent import Recent
from tailrace.errors import TailraceError
from tailrace.status import Status

_ROUTE = "figures"
_WORST_LAST = ("standby", "stopped", "paused", "starting", "running", "restoring", "error")


class Share(Struct, kw_only=True):
    """One node's part in one query or feed."""

    shard: int
    replica: str
    state: str
    leads: bool = False
    messages: int = 0
    failed: int = 0
    """Those of `messages` that became dead letters."""
    lag_messages: int = 0
    lag_seconds: float = 0.0
    error: str | None = None


Shares = dict[str, Share]
"""By id in the pipeline."""


class Figures:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._others = Recent[list[Shares]](self._ask_others, [])
        engine.peers.serve(_ROUTE, self._answer)

    def by_id(self) -> dict[str, list[Share]]:
        found: dict[str, list[Share]] = {}
        for shares in (*self._others.get(), self._own()):
            for id, share in shares.items():
                found.setdefault(id, []).append(share)
        return {id: sorted(each, key=lambda s: (s.shard, s.replica)) for id, each in found.items()}

    def _own(self) -> Shares:
        engine = self._engine
        queries = engine.parts.supervisor.statuses().items()
        return {f"query:{id}": self._of_query(status) for id, status in queries} | {
            f"table:{status.database}.{status.table}": self._of_feed(status)
            for status in engine.ingestion.status()
        }

    def _of_query(self, status: Status) -> Share:
        node = self._engine.config.node
        return Share(
            shard=node.shard,
            replica=node.replica,
            state=status.state.lower(),
            messages=status.records_in,
            failed=status.dead_letters,
            lag_messages=status.lag_messages,
            lag_seconds=status.lag_seconds,
            error=status.error if status.state == "ERROR" else None,
        )

    def _of_feed(self, status: FeedStatus) -> Share:
        node = self._engine.config.node
        return Share(
            shard=node.shard,
            replica=node.replica,
            state=status.state.lower(),
            leads=status.is_leader,
            messages=status.records_in,
            failed=status.dead_letters,
            lag_messages=status.lag_messages,
            lag_seconds=status.lag_seconds,
            error=status.error,
        )

    def _answer(self, _: bytes) -> Iterator[bytes]:
        yield pack(self._own())

    def _ask_others(self) -> list[Shares]:
        peers = self._engine.peers
        answers: list[Shares] = []
        for member in peers.members.known():
            if member.alive and member.node != peers.members.node:
                with suppress(TailraceError):
                    answer = b"".join(peers.fetch(member.node, _ROUTE, b""))
                    answers.append(unpack(answer, Shares, "another node's figures"))
        return answers


def state_of(shares: Sequence[Share]) -> str:
    return max((share.state for share in shares), key=_WORST_LAST.index, default="starting")


def lag_of(shares: Sequence[Share]) -> tuple[int, float]:
    """A feed's standbys see the same lag as their leader, so only one of each shard counts."""
    counted = [share for share in shares if share.state not in ("standby", "stopped")]
    messages = sum(share.lag_messages for share in counted)
    if not counted:
        messages = max((share.lag_messages for share in shares), default=0)
    return messages, max((share.lag_seconds for share in counted or shares), default=0.0)
