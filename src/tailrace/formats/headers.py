"""The headers that say how a message's own bytes are written."""

from collections.abc import Sequence

from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER
from tailrace.log import Headers

FIELD_NAMES_HEADER = "tailrace.field.names"
"""A JSON array that names the fields of delimited values, as their file's first row did."""

_NOT_INHERITED = frozenset((KEY_HEADER, VALUE_HEADER, FIELD_NAMES_HEADER))


def inherited(all_headers: Sequence[Headers] | None) -> list[Headers] | None:
    """For a query's results, which are written anew and would be misread by these headers."""
    if all_headers is None:
        return None
    return [own and [h for h in own if h[0] not in _NOT_INHERITED] for own in all_headers]
