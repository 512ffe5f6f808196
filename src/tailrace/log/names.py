"""Kafka's rules for new topics, which both logs apply with the same words."""

import re

from tailrace.errors import LimitExceeded, NotFound, Rejected

MAX_PARTITIONS = 10_000
_LEGAL = re.compile(r"[A-Za-z0-9._-]{1,249}")

INTERNAL_PREFIXES = ("_tailrace", "__")
"""How the names start of the topics that clients may not write to."""


def is_legal(name: str) -> bool:
    return _LEGAL.fullmatch(name) is not None and name not in (".", "..")


def check_topic(name: str, partitions: int) -> None:
    if not is_legal(name):
        raise Rejected(
            f"{name[:300]!r} cannot be the name of a topic",
            hint="use up to 249 letters, digits, '.', '_' and '-'",
        )
    if partitions < 1:
        raise Rejected(f"topic {name} needs at least one partition, not {partitions}")
    if partitions > MAX_PARTITIONS:
        raise LimitExceeded(f"a topic has at most {MAX_PARTITIONS} partitions, not {partitions}")


def no_topic(name: str) -> NotFound:
    return NotFound(f"topic {name} does not exist")


def no_partition(topic: str, number: int) -> NotFound:
    return NotFound(f"topic {topic} has no partition {number}")
