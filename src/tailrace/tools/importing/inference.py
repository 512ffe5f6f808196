"""Proposes an import from a sample of the topic."""

from collections.abc import Sequence
from itertools import islice
from secrets import token_hex

from msgspec import Struct

from tailrace.delivery.reading.json_rows import documents
from tailrace.delivery.reading.reader import shown
from tailrace.errors import BadRecord, Rejected
from tailrace.formats import Registry
from tailrace.formats.headers import FieldNames
from tailrace.schema import BIGINT, INTEGER, Source
from tailrace.tools.importing.column_types import TEXT, is_name
from tailrace.tools.importing.layouts import Layout, recognise, unused
from tailrace.tools.importing.remarks import remark
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import (
    MAX_COLUMNS,
    METADATA,
    ImportColumn,
    ImportSpec,
    Message,
    Origin,
    TopicRequest,
)
from tailrace.warehouse.catalog.snapshot import DELETE_FLAG, INTERNAL_PREFIX

_SHOWN_AN_END = 50
_SHOWN_MISFITS = 4
_SHOWN_BYTES = 1 << 20
_MAX_REMARKS = 50


class Inference(Struct):
    spec: ImportSpec
    basis: str
    """Where the columns come from: `samples`, `registry` or the messages' own `schema`."""
    sampled: int
    size: int
    samples: list[Message]
    """A few of them, to show and to preview."""
    notes: list[str]


def new_group() -> str:
    return f"tailrace-import-{token_hex(4)}"


def infer(
    request: TopicRequest, sample: Sample, registry: Registry, declared: Source | None
) -> Inference:
    """`declared` is a stream or table over the topic, which knows its key."""
    values = [message.value for message in sample.messages if message.value]
    header = _header(request, sample.messages)
    layout = recognise(request.topic, values, registry, request.format, header, request.delimiter)
    if layout is None:
        raise Rejected(
            f"topic {request.topic} has no messages, and no registered schema, to infer from",
            hint="produce a message to it first",
        )
    notes: list[str] = []
    columns = _columns(layout, notes)
    if key := _key_column(sample.messages, declared):
        if repeating := _repeating(key, columns, sample.messages, layout):
            repeating.repeats_key = key.origin
        else:
            key.name = unused(key.name, (column.name for column in columns))
            columns.insert(0, key)
    if layout.misfits:
        notes.append(
            f"{len(layout.misfits):,} of {len(values):,} sampled messages are not "
            f"{layout.format}, and will be kept as dead letters. {_example(layout)}"
        )
    notes += _remarks(layout)
    spec = ImportSpec(
        cluster=request.cluster,
        brokers=request.brokers,
        topic=request.topic,
        format=layout.format,
        delimiter=layout.delimiter,
        table=request.topic,
        columns=columns,
        group=new_group(),
    )
    examples = _shown(sample.messages, layout)
    return Inference(spec, layout.basis, len(sample.messages), sample.size, examples, notes)


def _header(request: TopicRequest, messages: Sequence[Message]) -> FieldNames | None:
    """The header of the CSV files that the messages came from."""
    headers = list(dict.fromkeys(message.names for message in messages if message.names))
    if not headers:
        return None
    widest = max(headers, key=lambda header: len(header.names))
    for other in headers:
        places = {name.strip().casefold(): at for at, name in enumerate(widest.names)}
        names = [name.strip().casefold() for name in other.names]
        moved = any(name and places.get(name, at) != at for at, name in enumerate(names))
        if moved and len(places) == len(widest.names) and not request.format:
            raise Rejected(
                f"topic {request.topic} has files with their columns in different orders: "
                f"{', '.join(widest.names)[:200]}; and {', '.join(other.names)[:200]}",
                hint="produce each to a topic of its own",
            )
    return widest


def _example(layout: Layout) -> str:
    value = layout.misfits[0]
    text = value.decode(errors="replace")
    cause = ""
    if layout.format.startswith("JSON"):
        try:
            list(documents(text))
        except (BadRecord, RecursionError) as error:
            cause = f": {error}"
    elif layout.format.startswith(("CSV", "TSV")):
        cause = f": it does not have {len(layout.fields)} fields"
    return f"The first is {shown(text)}{cause}"


def _remarks(layout: Layout) -> list[str]:
    delimited = layout.format.startswith(("CSV", "TSV"))
    pairs = zip(layout.fields.items(), layout.columns, strict=False)
    found = (remark(name, kind, values, delimited=delimited) for (name, kind), values in pairs)
    return list(islice(filter(None, found), _MAX_REMARKS))


def _columns(layout: Layout, notes: list[str]) -> list[ImportColumn]:
    if len(layout.fields) >= MAX_COLUMNS:
        raise Rejected(
            f"the messages have {len(layout.fields):,} fields, and the limit is {MAX_COLUMNS - 1}",
            hint="keep each message whole, with the format JSONAsString",
        )
    columns = []
    for field, kind in layout.fields.items():
        if not is_name(field):
            notes.append(f"the field {field[:50]!r} cannot name a column, and is left out")
            continue
        # ClickHouse takes a.x and a.y for parts of a, and wants such arrays to be equally long.
        kind = TEXT if "." in field and kind.startswith("Array") else kind
        reserved = field == DELETE_FLAG or field.startswith(INTERNAL_PREFIX)
        if reserved:
            columns.append(ImportColumn(unused(field.strip("_"), layout.fields), kind, field))
        else:
            columns.append(ImportColumn(field, kind))
    return columns


def _key_column(messages: Sequence[Message], declared: Source | None) -> ImportColumn | None:
    """A column for the messages' keys, unless there are none."""
    keys = [message.key for message in messages if message.key]
    if not keys:
        return None
    name, origin = "message_key", _key_origin(keys)
    if declared and len(declared.key_fields) == 1 and not declared.window:
        [field] = declared.key_fields
        name = field.name.lower() if field.name.isupper() else field.name
        binary: dict[object, Origin] = {INTEGER: "int_key", BIGINT: "bigint_key"}
        if declared.key_format.name == "KAFKA":
            origin = binary.get(field.type, "key")
    return ImportColumn(name, METADATA[origin].type, origin=origin)


def _repeating(
    key: ImportColumn, columns: Sequence[ImportColumn], messages: Sequence[Message], layout: Layout
) -> ImportColumn | None:
    written = [str(METADATA[key.origin].value(message)) for message in messages if message.value]
    same = (c for c in columns if [str(r.get(c.source)) for r in layout.records] == written)
    return next(same, None)


def _key_origin(keys: Sequence[bytes]) -> Origin:
    if all(key.decode(errors="surrogateescape").isprintable() for key in keys):
        return "key"
    sizes = set(map(len, keys))
    return "int_key" if sizes == {4} else "bigint_key" if sizes == {8} else "key"


def _shown(messages: Sequence[Message], layout: Layout) -> list[Message]:
    """The oldest, the newest, and some that will fail."""
    by_time = sorted(messages, key=lambda message: message.timestamp)
    misfits = set(layout.misfits)
    odd = [message for message in by_time if message.value in misfits][:_SHOWN_MISFITS]
    chosen: dict[tuple[int, int, int], Message] = {}
    size = 0
    for message in (*by_time[:_SHOWN_AN_END], *odd, *by_time[-_SHOWN_AN_END:]):
        if size < _SHOWN_BYTES:
            chosen[message.timestamp, message.partition, message.offset] = message
            size += len(message.value or b"") + len(message.key or b"")
    return [chosen[place] for place in sorted(chosen)]
