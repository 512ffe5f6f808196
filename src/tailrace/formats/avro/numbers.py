"""Reads Avro's numbers: seven bits a byte, lowest first, the sign in bit 0.

`read_number` gives Python source, which reads the message `b` from `p + at` and leaves `p` after
the number. Its loops are unrolled, and sums stand in for shifts, which Python runs more slowly.
"""

from tailrace.formats.codec import Misfit

Lines = list[str]

_LONGEST = 10
SCOPE = {
    "SMALL": tuple(~(byte >> 1) if byte & 1 else byte >> 1 for byte in range(128)),
    "LOW": tuple((byte & 127) >> 1 for byte in range(256)),
    "NEGATIVE": tuple(bool(byte & 1) for byte in range(256)),
}
"""What the source needs of a number's first byte."""

_BITS = {"int": 32, "long": 64}


def read_long(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index in range(_LONGEST):
        byte = data[at + index]
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return (number >> 1) ^ -(number & 1), at + index + 1
    raise Misfit("a number has too many bytes")


def read_length(data: bytes, at: int) -> tuple[int, int]:
    length, at = read_long(data, at)
    if not 0 <= length <= len(data) - at:
        raise Misfit(f"a length of {length} does not fit the message")
    return length, at


def read_block_count(data: bytes, at: int) -> tuple[int, int]:
    """How many items the next block of an array or a map has."""
    count, at = read_long(data, at)
    if count < 0:
        count, at = -count, read_long(data, at)[1]
    if count > len(data) - at:
        raise Misfit(f"a count of {count} does not fit the message")
    return count, at


def indented(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines or ["pass"]]


def place(at: int) -> str:
    return f"p + {at}" if at else "p"


def read_number(kind: str, into: str | None, at: int) -> Lines:
    """With no variable to fill, it checks the number and moves past it."""
    full, spare_bits = divmod(_BITS[kind], 7)
    lines: Lines = []
    for index in range(full + 1):
        byte = f"b[{place(at + index)}]"
        byte = f"(x{index} := {byte})" if into else byte
        limit = 128 if index < full else 1 << spare_bits
        body = [*(_assemble(into, index + 1) if into else []), f"p += {at + index + 1}"]
        lines += [f"{'elif' if index else 'if'} {byte} < {limit}:", *indented(body)]
    return [
        *lines,
        f"elif b[{place(at + full)}] < 128: raise Misfit('a number is out of range')",
        "else: raise Misfit('a number has too many bytes')",
    ]


def _assemble(into: str, size: int) -> Lines:
    if size == 1:
        return [f"{into} = SMALL[x0]"]
    weights = [64 << 7 * index for index in range(size - 1)]
    terms = "".join(f" + x{index} * {weight}" for index, weight in enumerate(weights, 1))
    continuations = f" - {128 * sum(weights[:-1])}" if size > 2 else ""
    return [f"{into} = LOW[x0]{terms}{continuations}", f"if NEGATIVE[x0]: {into} = ~{into}"]
