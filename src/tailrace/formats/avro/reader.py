"""Compiles a writer's Avro schema and the wanted columns into one Python function.

It builds rows directly, with no dict, date or second pass between. In the generated code `b` is
the message and `p` the position. Names from schemas reach it only as bound constants.
"""

import struct
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from tailrace.formats.avro.numbers import LONGEST, SCOPE, Lines, indented, place, read_number
from tailrace.formats.avro.schema import Node
from tailrace.formats.codec import Convert, Misfit, Side, picker
from tailrace.formats.registry.interface import FRAME_SIZE
from tailrace.formats.schemas import Reader, clash, coercion, then, unchanged
from tailrace.formats.values import decimal_from_bytes, spelling_of
from tailrace.schema import STRING, ArrayType, DecimalType, Field, MapType, SqlType, StructType

_DAMAGE = (IndexError, struct.error, UnicodeDecodeError, Misfit)
_HALF = tuple(None if byte & 129 else byte >> 1 for byte in range(256))
"""A length from its first byte, if it has no other."""


def reader(root: Node, side: Side, columns: Sequence[int]) -> Reader:
    return _Compiler().compile(root, side, columns)


def _long(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index in range(LONGEST):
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


def _sized(at: int) -> Lines:
    """Moves past a length and its bytes, which begin at `q`."""
    return [
        f"if (n := HALF[b[{place(at)}]]) is not None: q = p + {at + 1}",
        f"else: n, q = length(b, {place(at)})",
        "p = q + n",
    ]


def _index(at: int) -> Lines:
    return [*read_number("int", "n", at), "if n < 0: raise IndexError"]


class _Compiler:
    def __init__(self) -> None:
        self._source: Lines = []
        self._functions: dict[tuple[Node, SqlType | None], str] = {}
        self._scope: dict[str, Any] = {
            **SCOPE,
            "HALF": _HALF,
            "Misfit": Misfit,
            "DAMAGE": _DAMAGE,
            "blame": _blame,
            "block": _block,
            "length": _length,
            "left_over": _left_over,
            "read_float": struct.Struct("<f").unpack_from,
            "read_double": struct.Struct("<d").unpack_from,
        }

    def compile(self, root: Node, side: Side, columns: Sequence[int]) -> Reader:
        if root.kind == "record" and not side.bare:
            body = self._members(root, side.fields, set(range(len(side.fields))) - set(columns))
            result = f"({''.join(f'v{index}, ' for index in columns)})"
        elif side.bare:
            body = self._guarded([(side.fields[0].name, self._whole(root, side.type))])
            result = f"({'v, ' * len(columns)})"
        else:
            body = self._guarded([(None, self._whole(root, side.type))])
            result = f"None if v is None else {self._bind(picker(columns))}(tuple(v.values()))"
        check = "if p != len(b): raise left_over(len(b) - p)"
        self._source += [
            "def read(b):",
            *indented([f"p = {FRAME_SIZE}", *body, check, f"return {result}"]),
        ]
        exec(compile("\n".join(self._source), "<avro reader>", "exec"), self._scope)
        read: Reader = self._scope["read"]
        return read

    def _whole(self, root: Node, wanted: SqlType) -> Lines:
        if root.kind != "bytes":
            return self._value(root, wanted, "v")
        # Confluent's serializers leave out the length of a message that is only bytes.
        try:
            convert = _conversion(root, wanted) or unchanged
        except Misfit as misfit:
            return self._refusal(misfit)
        return [f"v = {self._bind(convert)}(b[p:]); p = len(b)"]

    def _bind(self, value: object) -> str:
        name = f"k{len(self._scope)}"
        self._scope[name] = value
        return name

    def _value(
        self, node: Node, wanted: SqlType | None, into: str, at: int = 0, used: bool = True
    ) -> Lines:
        """Reads the value at `p + at` into a variable. With nothing wanted, it only moves past it.

        A value that is not `used` is checked like any other, but the variable may stay unset.
        """
        if node.scalar and not (wanted is None and node.takes_no_bytes):
            return self._scalar(node, wanted, into, at, used)
        step = [f"p += {at}"] if at else []
        if node.kind == "null" or (wanted is None and node.takes_no_bytes):
            return [*step, f"{into} = None"]
        if node.kind == "union":
            return [*step, *self._union(node, wanted, into, used)]
        if not (build := self._builder(node, wanted)):
            return self._refusal(clash(f"an Avro {node.kind}", wanted))
        if (node, wanted) not in self._functions:
            name = self._functions[node, wanted] = f"read{len(self._functions)}"
            body = build()
            self._source += [f"def {name}(b, p):", *indented(body)]
        return [f"{into}, p = {self._functions[node, wanted]}(b, {place(at)})"]

    def _refusal(self, misfit: Misfit) -> Lines:
        return [f"raise Misfit({self._bind(misfit.reason)})"]

    def _scalar(self, node: Node, wanted: SqlType | None, into: str, at: int, used: bool) -> Lines:
        try:
            convert = wanted and _conversion(node, wanted)
        except Misfit as misfit:
            return self._refusal(misfit)
        # Only decoding shows that a declared column's text is UTF-8.
        builds = wanted is not None and bool(used or convert or node.kind == "string")
        lines = self._primitive(node, into if builds else None, at)
        return [*lines, f"{into} = {self._bind(convert)}({into})"] if convert else lines

    def _primitive(self, node: Node, into: str | None, at: int) -> Lines:
        match node.kind:
            case "boolean":
                return [f"{into or '_'} = (False, True)[b[{place(at)}]]; p += {at + 1}"]
            case "int" | "long":
                return read_number(node.kind, into, at)
            case "enum":
                return [*_index(at), f"{into or '_'} = {self._bind(node.symbols)}[n]"]
            case "float" | "double":
                read = f"{into}, = read_{node.kind}(b, {place(at)})"
                step = f"p += {at + (4 if node.kind == 'float' else 8)}"
                return [read, step] if into else [step]
        lines = [f"q = {place(at)}; p = q + {node.size:d}"] if node.kind == "fixed" else _sized(at)
        decode = ".decode()" if node.kind == "string" else ""
        return [*lines, f"{into} = b[q:p]{decode}"] if into else lines

    def _union(self, node: Node, wanted: SqlType | None, into: str, used: bool) -> Lines:
        short = len(node.children) <= 64
        lines, at = ([], 1) if short else (_index(0), 0)
        fields = _branch_fields(node, wanted)
        # A null is tested for last, since most values are present.
        branches = sorted(enumerate(node.children), key=lambda pair: pair[1].kind == "null")
        for order, (index, branch) in enumerate(branches):
            if not fields or branch.kind == "null":
                body = self._value(branch, wanted, into, at, used)
            else:
                body = self._branch_of_struct(branch, fields, into, at)
            test = f"b[p] == {2 * index}" if short else f"n == {index}"
            lines += [f"{'elif' if order else 'if'} {test}:", *indented(body)]
        return [*lines, ("else: " if node.children else "") + "raise IndexError"]

    def _branch_of_struct(self, branch: Node, fields: Sequence[Field], into: str, at: int) -> Lines:
        field = next((f for f in fields if spelling_of(f.name, [branch.label])), None)
        nulls = self._bind(dict.fromkeys(field.name for field in fields))
        chosen = f", {self._bind(field.name)}: {into}" if field else ""
        lines = self._value(branch, field.type if field else None, into, at)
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

    def _members(self, node: Node, fields: Sequence[Field], unused: Collection[int] = ()) -> Lines:
        """Reads a record into `v0`, `v1`... for the wanted fields."""
        names = [member.name for member in node.members]
        sources = [spelling_of(field.name, names) for field in fields]
        steps: list[tuple[str | None, Lines]] = []
        for member in node.members:
            takers = [index for index, source in enumerate(sources) if source == member.name]
            lines = ["start = p"] if len(takers) > 1 else []
            for index in takers:
                lines += ["p = start"] if index != takers[0] else []
                used = index not in unused
                lines += self._value(member.node, fields[index].type, f"v{index}", used=used)
            name = fields[takers[0]].name if takers else member.name
            steps.append((name, lines or self._value(member.node, None, "_")))
        absent = [f"v{index} = None" for index, source in enumerate(sources) if source is None]
        return absent + self._guarded(steps)

    def _guarded(self, steps: Sequence[tuple[str | None, Lines]]) -> Lines:
        """Names the field in any error. A `try` costs nothing until it catches."""
        lines: Lines = []
        for name, body in steps:
            handler = f"except DAMAGE as error: raise blame(error, {self._bind(name)}) from None"
            lines += ["try:", *indented(body), handler]
        return lines

    def _items(self, node: Node, wanted: SqlType | None, result: str = "items") -> Lines:
        (inner,) = node.children
        item = self._value(inner, wanted, "v")
        if node.kind == "map":
            start, item = (
                "{}",
                [*_sized(0), "key = b[q:p].decode()", *item, "items[key] = v"],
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
        return [f"items = {start}; v = None", "while True:", *indented(loop + indented(item))]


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
