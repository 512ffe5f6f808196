"""Turns librdkafka's errors into Tailrace's kinds."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from tailrace.errors import (
    ConfigError,
    Denied,
    Fenced,
    LimitExceeded,
    NotFound,
    Refused,
    Rejected,
    TailraceError,
    TooLargeForTopic,
    Unavailable,
)

_NAMES: dict[type[TailraceError], str] = {
    Fenced: """_FENCED PRODUCER_FENCED INVALID_PRODUCER_EPOCH TRANSACTION_COORDINATOR_FENCED
        FENCED_INSTANCE_ID ILLEGAL_GENERATION UNKNOWN_MEMBER_ID REBALANCE_IN_PROGRESS
        _ASSIGNMENT_LOST INVALID_PRODUCER_ID_MAPPING""",
    NotFound: "UNKNOWN_TOPIC_OR_PART UNKNOWN_TOPIC_ID _UNKNOWN_TOPIC _UNKNOWN_PARTITION",
    TooLargeForTopic: "MSG_SIZE_TOO_LARGE RECORD_LIST_TOO_LARGE",
    Refused: "INVALID_RECORD INVALID_TIMESTAMP INVALID_MSG",
    LimitExceeded: "OFFSET_METADATA_TOO_LARGE",
    Denied: """TOPIC_AUTHORIZATION_FAILED GROUP_AUTHORIZATION_FAILED CLUSTER_AUTHORIZATION_FAILED
        TRANSACTIONAL_ID_AUTHORIZATION_FAILED SASL_AUTHENTICATION_FAILED _AUTHENTICATION""",
    Rejected: """TOPIC_EXCEPTION INVALID_PARTITIONS INVALID_REPLICATION_FACTOR INVALID_CONFIG
        POLICY_VIOLATION TOPIC_DELETION_DISABLED
        OFFSET_OUT_OF_RANGE""",
    ConfigError: "_INVALID_ARG INVALID_TRANSACTION_TIMEOUT INVALID_SESSION_TIMEOUT",
}
_KINDS = {
    getattr(KafkaError, name): kind for kind, names in _NAMES.items() for name in names.split()
}


def kind_of(error: KafkaError) -> type[TailraceError]:
    # A fatal error has one code for every cause, and gives the cause in its text.
    if error.code() == KafkaError._FATAL and "fenced" in error.str().lower():
        return Fenced
    return _KINDS.get(error.code(), Unavailable)


def translate(error: KafkaError, doing: str, hint: str | None = None) -> TailraceError:
    kind = kind_of(error)
    return kind(f"cannot {doing}: {error.str()}", hint=hint if kind is Unavailable else None)


@contextmanager
def translating(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        raise translate(failure.args[0], doing) from None


def code_of(failure: KafkaException) -> int:
    return int(failure.args[0].code())
