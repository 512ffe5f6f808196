"""The headers that say how a message's own bytes are written."""

from collections.abc import Sequence

import msgspec

from tailrace.formats.registry.frames import KEY_HEADER, VALUE_HEADER
from tailrace.log import Headers

FIELD_NAMES_HEADER = "tailrace.field.names"
"""Holds `FieldNames`, on the first of the delimited values that were produced together."""

_NOT_INHERITED = frozenset((KEY_HEADER, VALUE_HEADER, FIELD_NAMES_HEADER))


class FieldNames(msgspec.Struct, frozen=True):
    """What a CSV file's header said."""

    names: tuple[str, ...]
    delimiter: str | None = None

    def headers(self) -> Headers:
        return [(FIELD_NAMES_HEADER, msgspec.json.encode(self))]

    @classmethod
    def among(cls, headers: Headers) -> "FieldNames | None":
        if not (data := dict(headers).get(FIELD_NAMES_HEADER)):
            return None
        try:
            return msgspec.json.decode(data, type=cls)
        except ValueError:
            return None


def inherited(all_headers: Sequence[Headers] | None) -> list[Headers] | None:
    """For a query's results, which are written anew and would be misread by these headers."""
    if all_headers is None:
        return None
    return [own and [h for h in own if h[0] not in _NOT_INHERITED] for own in all_headers]
