"""Short ways to declare columns, and to see what a codec makes of a message."""

from tailrace.errors import BadRecord
from tailrace.formats import MemoryRegistry, Side, open_codec
from tailrace.schema import Field, Format, StructType


def fields(**types):
    return tuple(Field(name, column) for name, column in types.items())


def struct(**types):
    return StructType(fields(**types))


def side(format, **types):
    return Side("orders", Format(format) if isinstance(format, str) else format, fields(**types))


def codec(format, registry=None, /, **types):
    return open_codec(side(format, **types), registry or MemoryRegistry())


def read(codec, message):
    """The row or the error's text, once it is clear that batches give the same."""
    try:
        alone = codec.decode(message)
    except BadRecord as error:
        alone = str(error)
    rows, failures = codec.decode_batch([message] * 3)
    in_batch = [str(failures[i]) if i in failures else row for i, row in enumerate(rows)]
    assert repr(in_batch) == repr([alone] * 3)
    return alone
