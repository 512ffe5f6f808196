"""The Native format in the revision that a client asks for. chDB writes only revision 0.

Later revisions differ in what surrounds the columns' bytes. chDB's Buffers format has those same
bytes with their lengths, so blocks are framed anew without reading any value.
"""

import struct
from collections.abc import Iterator, Sequence

from tailrace.errors import Unsupported
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.names import encode

SOURCE_FORMAT = "Buffers"

_REVISIONS = range(54405, 54484)
"""Those in which columns are encoded as in revision 0."""
_WITH_SERIALIZATION_KIND = 54454
# Not a block of overflows, and in no bucket of an aggregation.
_BLOCK_INFO = b"\x01\x00\x02\xff\xff\xff\xff\x00"
_NUMBER = struct.Struct("<Q")


def check_revision(revision: int) -> None:
    if revision not in _REVISIONS:
        raise Unsupported(
            f"the Native format is not written for client_protocol_version {revision}",
            hint=f"ask for 0, or for one from {_REVISIONS[0]} to {_REVISIONS[-1]}",
        )


class NativeResult(Result):
    """`source` is in `SOURCE_FORMAT`, and `columns` are its names and types."""

    def __init__(self, source: Result, columns: Sequence[Sequence[str]], revision: int) -> None:
        super().__init__("Native", summary=source.summary)
        self.source = source
        plain = b"\x00" if revision >= _WITH_SERIALIZATION_KIND else b""
        self._headers = [_text(name) + _text(type) + plain for name, type, *_ in columns]
        self._unread = bytearray()
        self._blocks = self._reframed()

    def fetch(self) -> bytes:
        block = next(self._blocks, b"")
        self.summary = self.source.summary
        return block

    def close(self) -> None:
        self.source.close()

    def _reframed(self) -> Iterator[bytes]:
        while self._fill(1):
            columns, rows = self._number(), self._number()
            if columns != len(self._headers):
                raise Unsupported("the query's columns changed while it started; run it again")
            parts = [_BLOCK_INFO, _varint(columns), _varint(rows)]
            for header in self._headers:
                parts += header, self._take(self._number())
            yield b"".join(parts)

    def _number(self) -> int:
        return int(_NUMBER.unpack(self._take(_NUMBER.size))[0])

    def _take(self, size: int) -> bytes:
        if not self._fill(size):
            raise EOFError("the result ended inside a block")
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken

    def _fill(self, size: int) -> bool:
        while len(self._unread) < size and (chunk := self.source.fetch()):
            self._unread += chunk
        return len(self._unread) >= size


def _text(text: str) -> bytes:
    data = encode(text)
    return _varint(len(data)) + data


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
