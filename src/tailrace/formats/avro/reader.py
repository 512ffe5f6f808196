"""Compiles a writer's Avro schema and the wanted columns into one Python function.

It builds rows directly, with no dict, date or second pass between. In the generated code `b` is
the message and `p` the position. Names from schemas reach it only as bound constants.
"""

import struct
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any

from tailrace.days import DAY_MS
from tailrace.errors import LimitExceeded
from tailrace.formats.avro.numbers import (
    SCOPE,
    Lines,
    indented,
    place,
    read_block_count,
    read_length,
    read_number,
)
from tailrace.formats.avro.resolution import Resolved
from tailrace.formats.avro.schema import Member, Node, flat_step
from tailrace.formats.codec import Convert, Misfit, Side, picker
from tailrace.formats.flat import Step, accelerated
from tailrace.formats.registry.frames import FRAME_SIZE
from tailrace.formats.schema_rules import (
    Reader,
    Walk,
    Wanted,
    clash,
    coercion,
    promotion,
    then,
    unchanged,
)
from tailrace.formats.values import (
    RANGES,
    TIME_UNITS,
    Temporal,
    decimal_from_bytes,
    integer_fitter,
    out_of_range,
    spelling_of,
)
from tailrace.schema import (
    STRING,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    Primitive,
    SqlType,
    StructType,
)

_DAMAGE = (IndexError, struct.error, UnicodeDecodeError, Misfit)
_HALF = tuple(None if byte & 129 else byte >> 1 for byte in range(256))
"""A length from its first byte, if it has no other."""


BlockReader = Callable[[bytes, int], list[Any]]
"""Reads a given number of records that follow each other with no frame."""

_AS_WRITTEN: Any = object()
"""Stands for a column's type where a value is wanted in the type that its schema gives it."""

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)


def _time_of_day(micros: int) -> time:
    if not 0 <= micros < 1000 * DAY_MS:
        raise ValueError(micros)
    return (_EPOCH + timedelta(0, 0, micros)).time()


_TEMPORALS: dict[tuple[str, str], Callable[[int], date | time]] = {
    ("int", "date"): lambda days: _EPOCH.date() + timedelta(days),
    ("int", "time-millis"): lambda millis: _time_of_day(1000 * millis),
    ("long", "time-micros"): _time_of_day,
    ("long", "timestamp-millis"): lambda millis: _EPOCH_UTC + timedelta(0, 0, 1000 * millis),
    ("long", "timestamp-micros"): lambda micros: _EPOCH_UTC + timedelta(0, 0, micros),
    ("long", "local-timestamp-millis"): lambda millis: _EPOCH + timedelta(0, 0, 1000 * millis),
    ("long", "local-timestamp-micros"): lambda micros: _EPOCH + timedelta(0, 0, micros),
}


def reader(root: Node, side: Side, columns: Sequence[int]) -> Reader:
    """Reads a framed message into a row of some columns."""
    read = _Compiler().row_reader(root, side, columns)
    if root.kind != "record" or root.absent or side.bare:
        return read
    sources = [_source(root, field.name) for field in side.fields]
    steps = []
    for member in root.members:
        takers = [index for index, source in enumerate(sources) if source is member]
        places = [at for at, index in enumerate(columns) if index in takers] or [-1]
        if len(takers) > 1 or len(places) > 1:
            return read
        steps.append(_step(member.node, side.fields[takers[0]].type if takers else None, places[0]))
    return accelerated("read_avro", steps, read, (None,) * len(columns), bytes(FRAME_SIZE))


def _step(node: Node, wanted: SqlType | None, place: int) -> Step | None:
    if (found := flat_step(node)) is None:
        return None
    scalar, step = found
    if wanted is None:
        return step
    try:
        convert = _conversion(scalar, wanted)
    except Misfit:
        return None
    if scalar.kind == "enum":
        convert = then(scalar.symbols.__getitem__, convert)
    if isinstance(wanted, Primitive) and wanted.name in TIME_UNITS:
        convert = then(convert, integer_fitter(wanted))
    return step._replace(place=place, convert=convert)


def record_reader(root: Node, wanted: Wanted) -> Callable[[bytes], Any]:
    """Reads a framed message as it was written."""
    read = block_reader(root, wanted)
    return lambda data: read(data[FRAME_SIZE:], 1)[0]


def block_reader(root: Node, wanted: Wanted) -> BlockReader:
    return _Compiler().block_reader(root, wanted)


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
        self._walk = Walk()
        self._functions: dict[tuple[Node, SqlType | None], str] = {}
        self._scope: dict[str, Any] = {
            **SCOPE,
            "HALF": _HALF,
            "Misfit": Misfit,
            "Resolved": Resolved,
            "DAMAGE": _DAMAGE,
            "blame": _blame,
            "block": read_block_count,
            "length": read_length,
            "left_over": _left_over,
            "read_float": struct.Struct("<f").unpack_from,
            "read_double": struct.Struct("<d").unpack_from,
        }

    def row_reader(self, root: Node, side: Side, columns: Sequence[int]) -> Reader:
        if root.kind == "record" and not side.bare:
            body = self._members(root, side.fields, set(range(len(side.fields))) - set(columns))
            result = f"({''.join(f'v{index}, ' for index in columns)})"
        elif side.bare:
            body = self._guarded([(side.fields[0].name, self._whole(root, side.type))])
            result = f"({'v, ' * len(columns)})"
        else:
            body = self._guarded([(None, self._whole(root, side.type))])
            result = f"None if v is None else {self._bind(picker(columns))}(tuple(v.values()))"
        return self._compile("b", [f"p = {FRAME_SIZE}", *body], result)

    def block_reader(self, root: Node, wanted: Wanted) -> BlockReader:
        if root.kind == "record" and not root.takes_no_bytes:
            body, record = self._as_written(root, wanted)
        else:
            body, record = self._guarded([(None, self._value(root, _AS_WRITTEN, "v"))]), "v"
        loop = ["for _ in range(count):", *indented([*body, f"records.append({record})"])]
        return self._compile("b, count", ["p = 0; records = []", *loop], "records")

    def _compile(self, parameters: str, body: Lines, result: str) -> Callable[..., Any]:
        check = "if p != len(b): raise left_over(len(b) - p)"
        self._source += [f"def read({parameters}):", *indented([*body, check, f"return {result}"])]
        try:
            code = compile("\n".join(self._source), "<avro reader>", "exec")
        except (RecursionError, MemoryError):
            # Python nests each `elif` in the one before it, and reports its own limit this way.
            raise LimitExceeded("a union of the schema has too many branches") from None
        exec(code, self._scope)
        read: Callable[..., Any] = self._scope["read"]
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
        if wanted is _AS_WRITTEN and node.takes_no_bytes:
            return [*step, f"{into} = {self._bind(_constant(node, self._walk))}"]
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
        checks = self._range_check(wanted, into)
        # Only decoding shows that a declared column's text is UTF-8.
        builds = wanted is not None and bool(used or convert or checks or node.kind == "string")
        lines = self._primitive(node, into if builds else None, at)
        lines += [f"{into} = {self._bind(convert)}({into})"] if convert else []
        return lines + checks

    def _range_check(self, wanted: SqlType | None, name: str) -> Lines:
        if not isinstance(wanted, Primitive) or wanted.name not in TIME_UNITS:
            return []
        allowed, refusal = RANGES[wanted.name], self._bind(partial(out_of_range, wanted=wanted))
        return [f"if not {allowed.start} <= {name} < {allowed.stop}: raise {refusal}({name})"]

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
        if wanted is _AS_WRITTEN:
            if node.kind != "record":
                return partial(self._items, node, wanted)
            return partial(self._whole_record, node)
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

    def _whole_record(self, node: Node) -> Lines:
        body, record = self._as_written(node, lambda name: True)
        return [*body, f"return {record}, p"]

    def _as_written(self, node: Node, wanted: Wanted) -> tuple[Lines, str]:
        """The lines that read a record's fields, and the expression of the dict of them."""
        steps, pairs, implied = [], list[str](), list[str]()
        taken = {member.name for member in node.members}
        for index, member in enumerate([*node.members, *node.absent]):
            names = [member.name, *(alias for alias in member.aliases if alias not in taken)]
            names = list(filter(wanted, dict.fromkeys(names)))
            kind = _AS_WRITTEN if names else None
            steps.append(
                (member.name, self._placed(member, self._value(member.node, kind, f"v{index}")))
            )
            for name in names:
                (pairs if name in taken else implied).append(f"{self._bind(name)}: v{index}")
        record = f"{{{', '.join(pairs)}}}"
        resolved = f"Resolved({record}, {{{', '.join(implied)}}})"
        return self._guarded(steps), resolved if implied else record

    def _members(self, node: Node, fields: Sequence[Field], unused: Collection[int] = ()) -> Lines:
        """Reads a record into `v0`, `v1`... for the wanted fields."""
        sources = [_source(node, field.name) for field in fields]
        steps: list[tuple[str | None, Lines]] = []
        for member in (*node.members, *node.absent):
            takers = [index for index, source in enumerate(sources) if source is member]
            lines = ["start = p"] if len(takers) > 1 else []
            for index in takers:
                lines += ["p = start"] if index != takers[0] else []
                used = index not in unused
                lines += self._value(member.node, fields[index].type, f"v{index}", used=used)
            name = fields[takers[0]].name if takers else member.name
            steps.append((name, self._placed(member, lines or self._value(member.node, None, "_"))))
        absent = [f"v{index} = None" for index, source in enumerate(sources) if source is None]
        return absent + self._guarded(steps)

    def _placed(self, member: Member, lines: Lines) -> Lines:
        """Has the lines read an absent member from its default, not from the message."""
        if member.constant is None:
            return lines
        return [f"saved = b, p; b, p = {self._bind(member.constant)}, 0", *lines, "b, p = saved"]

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


def _source(record: Node, column: str) -> Member | None:
    """The member that a column reads: by its name, by an alias, or for its default."""
    for members in (
        {member.name: member for member in record.members},
        {alias: member for member in record.members for alias in member.aliases},
        {member.name: member for member in record.absent},
    ):
        if (name := spelling_of(column, members)) is not None:
            return members[name]
    return None


def _conversion(node: Node, wanted: SqlType) -> Convert | None:
    assert node.scalar
    if isinstance(node.scalar, DecimalType):
        number = partial(decimal_from_bytes, scale=node.scale)
        return number if wanted is _AS_WRITTEN else then(number, coercion(node.scalar, wanted))
    if wanted is _AS_WRITTEN:
        convert = _TEMPORALS.get((node.kind, node.logical))
        return convert and partial(Temporal, convert)
    if ticks := node.ticks_per_milli(wanted):
        return lambda count: count // ticks
    if isinstance(wanted, Primitive) and wanted.name in TIME_UNITS and node.is_fine_time:
        raise clash(f"an Avro {node.logical}", wanted)
    return promotion(node.scalar, wanted)


def _constant(node: Node, walk: Walk) -> Any:
    """The only value of a type that takes no bytes. Named types can make it grow without bound."""
    with walk.into():
        if node.kind == "record":
            return {member.name: _constant(member.node, walk) for member in node.members}
        return b"" if node.kind == "fixed" else None


def _branch_fields(union: Node, wanted: SqlType | None) -> Sequence[Field]:
    """The wanted fields, if they are named after the union's branches."""
    labels = [branch.label for branch in union.branches]
    if len(labels) < 2 or not isinstance(wanted, StructType):
        return ()
    return wanted.fields if any(spelling_of(f.name, labels) for f in wanted.fields) else ()
