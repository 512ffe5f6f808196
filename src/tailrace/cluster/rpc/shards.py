"""Runs a Distributed table's SELECT on one live replica of each shard, all shards at once."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from random import random
from tempfile import SpooledTemporaryFile
from threading import Event
from typing import IO

from tailrace.cluster.membership.members import Member
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.config import Config
from tailrace.errors import LimitExceeded, Rejected, TailraceError, Unavailable
from tailrace.warehouse.catalog.snapshot import DistributedTable
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.external import SHARD_FORMAT, SHARD_PARAMETER, ShardRead
from tailrace.warehouse.names import TableName
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.warehouse import Warehouse

ROUTE = "shard"

_IN_MEMORY_BYTES = 8 << 20
_CHECK_SECONDS = 0.1


def read_shards(
    config: Config, network: Network, read: ShardRead, check: Callable[[], None]
) -> Generator[IO[bytes], None, None]:
    by_shard = groupby(network.members.known(), lambda member: member.node.shard)
    shards = [list(replicas) for _, replicas in by_shard]
    with ExitStack() as stack:
        # An answer counts only once it is whole, so that another replica can start afresh.
        spool = partial(SpooledTemporaryFile, _IN_MEMORY_BYTES, dir=str(config.node.data_dir))
        answers = [stack.enter_context(spool()) for _ in shards]
        _Gathering(network, read, answers, config.cluster.max_distributed_bytes).run(shards, check)
        for answer in answers:
            if answer.tell():
                answer.seek(0)
                yield answer


def serve_shard(
    network: Network,
    warehouse: Warehouse,
    execute: Callable[[str, Session, Request], Result],
    require_current: Callable[[TableName], None],
) -> None:
    """`require_current` raises if this node's copy of a table is not fit to be read."""

    def answer(request: bytes) -> Iterator[bytes]:
        read: ShardRead = unpack(request, ShardRead, "a read of a shard")
        if isinstance(warehouse.catalog.tables.get(read.table), DistributedTable):
            raise Rejected(f"{read.table} is itself a Distributed table")
        require_current(read.table)
        asked = Request(
            default_format=SHARD_FORMAT,
            settings=read.settings,
            parameters=read.parameters | {SHARD_PARAMETER: str(network.node.shard)},
            admitted=True,
        )
        # It passes this node's guard like any statement of a user who may only read.
        with execute(read.sql, Session(read_only=True, user=read.user), asked) as result:
            yield from result

    network.serve(ROUTE, answer)


class _Gathering:
    """One read, with a thread for each shard."""

    def __init__(
        self, network: Network, read: ShardRead, answers: Sequence[IO[bytes]], max_bytes: int
    ) -> None:
        self._network = network
        self._read = read
        self._answers = answers
        self._max_bytes = max_bytes
        self._over = Event()

    def run(self, shards: Sequence[Sequence[Member]], check: Callable[[], None]) -> None:
        threads = ThreadPoolExecutor(len(shards), "shard")
        pairs = zip(shards, self._answers, strict=True)
        pending = {threads.submit(self._fetch_shard, *pair) for pair in pairs}
        try:
            while pending:
                check()
                done, pending = wait(pending, _CHECK_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            self._over.set()
            threads.shutdown(wait=False)

    def _fetch_shard(self, replicas: Sequence[Member], answer: IO[bytes]) -> None:
        failures: dict[str, TailraceError] = {}
        for replica in sorted(replicas, key=self._preference):
            answer.seek(0)
            answer.truncate()
            try:
                return self._fetch(replica, answer)
            except LimitExceeded:
                raise
            except TailraceError as error:
                failures[replica.node.replica] = error
        raise self._failure(replicas[0].node.shard, failures)

    def _fetch(self, replica: Member, answer: IO[bytes]) -> None:
        if not replica.alive:
            raise Unavailable("it is down")
        for piece in self._network.fetch(replica.node, ROUTE, pack(self._read)):
            if self._over.is_set():
                return
            answer.write(piece)
            if sum(each.tell() for each in self._answers) > self._max_bytes:
                raise LimitExceeded(
                    f"the shards' rows of {self._read.table} exceed {self._max_bytes:,} bytes",
                    hint="read fewer columns or rows, or raise cluster.distributed.max.bytes",
                )

    def _preference(self, replica: Member) -> tuple[bool, bool, float]:
        """This node comes first, unless it is cut off from the brokers and may be behind."""
        network, node = self._network, replica.node
        return network.failed_lately(node), (node == network.node) != network.in_touch(), random()

    def _failure(self, shard: int, failures: dict[str, TailraceError]) -> TailraceError:
        table = self._read.table
        for error in failures.values():
            if not isinstance(error, Unavailable):
                error.message = f"shard {shard} cannot read {table}: {error.message}"
                error.position = None
                return error
        causes = "; ".join(f"{name}: {failures[name].message}" for name in sorted(failures))
        return Unavailable(f"shard {shard} has no live replica of {table} ({causes})")
