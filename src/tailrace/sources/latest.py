"""Which record of a table is current, when a key has records in more than one partition.

That happens after partitions are added, or when two producers place keys differently. Each
partition's last record for the key counts, tombstones included. The one with the later message
time is current, and on a tie the one in the higher partition.
"""

from operator import itemgetter
from typing import Any

Last = list[Any]
"""A partition's last record for a key: its message time, the partition, then whatever is kept."""

TOMBSTONE_MS = 24 * 60 * 60 * 1000
"""How long a deleted key is remembered, for other partitions to be read. Brokers do the same."""

_rank = itemgetter(0, 1)


def with_record(known: list[Last], record: Last) -> list[Last]:
    """A key's last records once another has been read. The current one comes first."""
    others = [last for last in known if last[1] != record[1]]
    return sorted([record, *others], key=_rank, reverse=True) if others else [record]
