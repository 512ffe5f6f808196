"""The optional C module, which saves the Kafka client's cost for each message."""

from collections.abc import Sequence
from typing import Any, Protocol, cast

from confluent_kafka import cimpl

from tailrace.log.kafka.clients import logger
from tailrace.native import load

# The module reaches into the client's objects, so each release must be checked before it is added.
_KNOWN_RELEASES = ("2.16.",)


class Native(Protocol):
    def consume(
        self, client: object, most: int, timeout_ms: int, /
    ) -> tuple[list[tuple[Any, ...]], list[tuple[int, str, str, int, int]]]:
        """Gives runs of records, and each event's code, text, topic, partition and offset.

        A run is a topic, a partition, keys, values, each record's offset and timestamp packed as
        64-bit integers, and headers by index.
        """

    def produce(
        self,
        client: object,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        partitions: Sequence[int] | int,
        timestamps: Sequence[int] | int,
        start: int,
        stop: int,
        /,
    ) -> int:
        """Queues records without reports, and gives the index of the first that it could not."""


def _bind() -> Native | None:
    try:
        is_known = str(cimpl.version()).startswith(_KNOWN_RELEASES)
        if is_known and (found := load("tailrace.log.kafka._native")):
            found.bind(cimpl.__file__, cimpl.Consumer, cimpl.Producer)
            return cast(Native, found)
    except ImportError as error:
        logger.debug("messages will move one at a time: %s", error)
    return None


module = _bind()
