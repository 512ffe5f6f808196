"""Compiles a writer's Avro schema and the wanted columns into one Python function.

It builds rows directly, with no dict, date or second pass between. In the generated code `b` is
the message and `p` the position. Names from schemas reach it only as bound constants.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tailrace.formats.avro.schema import Node
from tailrace.formats.codec import Convert, Misfit, Side
from tailrace.formats.registry.interface import FRAME_SIZE
from tailrace.formats.schemas import Reader, clash, coercion, then
from tailrace.formats.values import decimal_from_bytes, spelling_of
from tailrace.schema import STRING, ArrayType, DecimalType, Field, MapType, SqlType, StructType

Lines = list[str]

_DAMAGE = (IndexError, struct.error, UnicodeDecodeError, Misfit)
_LONGEST_VARINT = 10


def reader(root: Node, side: Side) -> Reader:
    return _Compiler().compile(root, side)


def _indented(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines or ["pass"]]


def _varint(limit: int, index: int = 0) -> Lines:
    """Reads an unsigned number into `n`. A loop would take twice as long."""
    if index == limit:
        return ["raise Misfit('a number has too many bytes')"]
    if index == 0:
        return ["n = b[p]; p += 1", "if n > 127:", *_indented(_varint(limit, 1))]
    # Subtracting one from each byte cancels the continuation bit of the byte before it.
    step = f"x = b[p]; p += 1; n += (x - 1) << {7 * index}"
    return [step, "if x > 127:", *_indented(_varint(limit, index + 1))]


def _long(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index in range(_LONGEST_VARINT):
        byte = data[at + index]
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return (number >> 1) ^ -(number & 1), at + index + 1
    raise Misfit("a number has too many bytes")


def _length(data: bytes, at: int) -> tuple[int, int]:
    length, at = _long(data, at)
    if not 0 <= length <= len(data) - at:
        raise Misfit(f"a length of {length} does not fit the message")
    return length, at


def _block(data: bytes, at: int) -> tuple[int, int]:
    """How many items the next block of an array or a map has."""
    count, at = _long(data, at)
    if count < 0:
        count, at = -count, _long(data, at)[1]
    if count > len(data) - at:
        raise Misfit(f"a count of {count} does not fit the message")
    return count, at


def _blame(error: Exception, name: str | None) -> Misfit:
    if not isinstance(error, Misfit):
        text = isinstance(error, UnicodeDecodeError)
        error = Misfit("the text is not UTF-8" if text else "the message is cut short or damaged")
    return error.inside(name) if name else error


def _left_over(count: int) -> Misfit:
    if count < 0:
        return Misfit("the message is cut short")
    return Misfit(f"{count} bytes are left over, so it was not written with the schema it names")


_SIZE = ["n = b[p]", "if n & 129: n, p = length(b, p)", "else: n >>= 1; p += 1"]


class _Compiler:
    def __init__(self) -> None:
        self._source: Lines = []
        self._functions: dict[tuple[Node, SqlType | None], str] = {}
        self._scope: dict[str, Any] = {
            "Misfit": Misfit,
            "DAMAGE": _DAMAGE,
            "blame": _blame,
            "block": _block,
            "length": _length,
            "left_over": _left_over,
            "read_float": struct.Struct("<f").unpack_from,
            "read_double": struct.Struct("<d").unpack_from,
        }

    def compile(self, root: Node, side: Side) -> Reader:
        if root.kind == "record" and not side.bare:
            body = self._members(root, side.fields)
            result = f"({''.join(f'v{index}, ' for index in range(len(side.fields)))})"
        elif side.bare:
            body = self._guarded([(side.fields[0].name, self._whole(root, side.type))])
            result = "(v,)"
        else:
            body = self._guarded([(None, self._whole(root, side.type))])
            result = "None if v is None else tuple(v.values())"
        check = "if p != len(b): raise left_over(len(b) - p)"
        self._source += [
            "def read(b):",
            *_indented([f"p = {FRAME_SIZE}", *body, check, f"return {result}"]),
        ]
        exec(compile("\n".join(self._source), "<avro reader>", "exec"), self._scope)
        read: Reader = self._scope["read"]
        return read

    def _whole(self, root: Node, wanted: SqlType) -> Lines:
        if root.kind != "bytes":
            return self._value(root, wanted, "v")
        # Confluent's serializers leave out the length of a message that is only bytes.
        return self._converted(["v = b[p:]; p = len(b)"], root, wanted, "v")

    def _bind(self, value: object) -> str:
        name = f"k{len(self._scope)}"
        self._scope[name] = value
        return name

    def _value(self, node: Node, wanted: SqlType | None, into: str) -> Lines:
        """Reads one value into a variable. With nothing wanted, it only moves past it."""
        if node.kind == "null" or (wanted is None and node.takes_no_bytes):
            return [f"{into} = None"]
        if node.kind == "union":
            return self._union(node, wanted, into)
        if node.scalar:
            lines = self._scalar(node, into, skip=wanted is None)
            return lines if wanted is None else self._converted(lines, node, wanted, into)
        if not (build := self._builder(node, wanted)):
            return self._refusal(clash(f"an Avro {node.kind}", wanted))
        if (node, wanted) not in self._functions:
            name = self._functions[node, wanted] = f"read{len(self._functions)}"
            body = build()
            self._source += [f"def {name}(b, p):", *_indented(body)]
        return [f"{into}, p = {self._functions[node, wanted]}(b, p)"]

    def _refusal(self, misfit: Misfit) -> Lines:
        return [f"raise Misfit({self._bind(misfit.reason)})"]

    def _scalar(self, node: Node, into: str, *, skip: bool) -> Lines:
        match node.kind:
            case "boolean":
                return [f"{into} = (False, True)[b[p]]; p += 1"]
            case "int" | "long":
                bits, size = (32, 5) if node.kind == "int" else (64, _LONGEST_VARINT)
                lines = _varint(size)
                lines += _indented([f"if n >> {bits}: raise Misfit('a number is out of range')"])
                return [*lines, f"{into} = ~(n >> 1) if n & 1 else n >> 1"]
            case "float" | "double":
                return [
                    f"{into}, = read_{node.kind}(b, p); p += {4 if node.kind == 'float' else 8}"
                ]
            case "enum":
                symbols = self._bind(node.symbols)
                return [*_varint(5), "if n & 1: raise IndexError", f"{into} = {symbols}[n >> 1]"]
            case "fixed":
                return [f"{into} = b[p:(p := p + {node.size})]"]
        decode = ".decode()" if node.kind == "string" else ""
        return [*_SIZE, "p += n" if skip else f"{into} = b[p:(p := p + n)]{decode}"]

    def _converted(self, lines: Lines, node: Node, wanted: SqlType, into: str) -> Lines:
        try:
            convert = _conversion(node, wanted)
        except Misfit as misfit:
            return self._refusal(misfit)
        return [*lines, f"{into} = {self._bind(convert)}({into})"] if convert else lines

    def _union(self, node: Node, wanted: SqlType | None, into: str) -> Lines:
        lines = ["n = b[p]; p += 1"] if len(node.children) <= 64 else _varint(5)
        fields = _branch_fields(node, wanted)
        for index, branch in enumerate(node.children):
            if not fields or branch.kind == "null":
                body = self._value(branch, wanted, into)
            else:
                body = self._branch_of_struct(branch, fields, into)
            lines += [f"{'elif' if index else 'if'} n == {2 * index}:", *_indented(body)]
        return [*lines, ("else: " if node.children else "") + "raise IndexError"]

    def _branch_of_struct(self, branch: Node, fields: Sequence[Field], into: str) -> Lines:
        field = next((f for f in fields if spelling_of(f.name, [branch.label])), None)
        nulls = self._bind(dict.fromkeys(field.name for field in fields))
        chosen = f", {self._bind(field.name)}: {into}" if field else ""
        lines = self._value(branch, field.type if field else None, into)
        return [*lines, f"{into} = {{**{nulls}{chosen}}}"]

    def _builder(self, node: Node, wanted: SqlType | None) -> Callable[[], Lines] | None:
        """What writes the body of the function that reads a record, an array or a map."""
        match node.kind, wanted:
            case "record", None | StructType():
                return partial(
                    self._record, node, wanted.fields if isinstance(wanted, StructType) else ()
                )
            case "array" | "map", None:
                return partial(self._items, node, None)
            case ("array", ArrayType(item)) | ("map", MapType(_, item)):
                return partial(self._items, node, item)
            case "array", MapType(_, value) if node.holds_entries:
                entry = StructType((Field("key", STRING), Field("value", value)))
                return partial(self._items, node, entry, "{e['key']: e['value'] for e in items}")
        return None

    def _record(self, node: Node, fields: Sequence[Field]) -> Lines:
        pairs = ", ".join(f"{self._bind(field.name)}: v{i}" for i, field in enumerate(fields))
        return [*self._members(node, fields), f"return {{{pairs}}}, p"]

    def _members(self, node: Node, fields: Sequence[Field]) -> Lines:
        """Reads a record into `v0`, `v1`... for the wanted fields."""
        names = [member.name for member in node.members]
        sources = [spelling_of(field.name, names) for field in fields]
        steps: list[tuple[str | None, Lines]] = []
        for member in node.members:
            takers = [index for index, source in enumerate(sources) if source == member.name]
            lines = ["start = p"] if len(takers) > 1 else []
            for index in takers:
                lines += ["p = start"] if index != takers[0] else []
                lines += self._value(member.node, fields[index].type, f"v{index}")
            name = fields[takers[0]].name if takers else member.name
            steps.append((name, lines or self._value(member.node, None, "_")))
        absent = [f"v{index} = None" for index, source in enumerate(sources) if source is None]
        return absent + self._guarded(steps)

    def _guarded(self, steps: Sequence[tuple[str | None, Lines]]) -> Lines:
        """Names the field in any error. A `try` costs nothing until it catches."""
        lines: Lines = []
        for name, body in steps:
            handler = f"except DAMAGE as error: raise blame(error, {self._bind(name)}) from None"
            lines += ["try:", *_indented(body), handler]
        return lines

    def _items(self, node: Node, wanted: SqlType | None, result: str = "items") -> Lines:
        (inner,) = node.children
        item = self._value(inner, wanted, "v")
        if node.kind == "map":
            start, item = (
                "{}",
                [*_SIZE, "key = b[p:(p := p + n)].decode()", *item, "items[key] = v"],
            )
        elif inner.takes_no_bytes:
            # A few bytes could otherwise ask for any amount of work.
            start, item = "[]", self._refusal(Misfit("the items of an array hold no data"))
        else:
            start, item = "[]", [*item, "items.append(v)"]
        loop = [
            "count, p = block(b, p)",
            f"if not count: return {result}, p",
            "for _ in range(count):",
        ]
        return [f"items = {start}; v = None", "while True:", *_indented(loop + _indented(item))]


def _conversion(node: Node, wanted: SqlType) -> Convert | None:
    assert node.scalar
    if ticks := node.ticks_per_milli(wanted):
        return lambda time: time // ticks
    if isinstance(node.scalar, DecimalType):
        number = partial(decimal_from_bytes, scale=node.scalar.scale)
        return then(number, coercion(node.scalar, wanted))
    return coercion(node.scalar, wanted)


def _branch_fields(union: Node, wanted: SqlType | None) -> Sequence[Field]:
    """The wanted fields, if they are named after the union's branches."""
    labels = [branch.label for branch in union.branches]
    if len(labels) < 2 or not isinstance(wanted, StructType):
        return ()
    return wanted.fields if any(spelling_of(f.name, labels) for f in wanted.fields) else ()
