"""Proposes an import from a sample of the topic."""

from collections.abc import Iterable, Sequence
from secrets import token_hex

from msgspec import Struct

from tailrace.errors import Rejected
from tailrace.formats import Registry
from tailrace.schema import BIGINT, INTEGER, Source
from tailrace.tools.importing.column_types import TEXT, is_name
from tailrace.tools.importing.layouts import Layout, recognise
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

_SHOWN_AN_END = 8
_SHOWN_MISFITS = 4
_SHOWN_BYTES = 1 << 20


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
    layout = recognise(request.topic, values, registry, request.format)
    if layout is None:
        raise Rejected(
            f"topic {request.topic} has no messages, and no registered schema, to infer from",
            hint="produce a message to it first",
        )
    notes: list[str] = []
    columns = _columns(layout, notes)
    if key := _key_column(sample.messages, layout, declared):
        key.name = _unused(key.name, (column.name for column in columns))
        columns.insert(0, key)
    if layout.misfits:
        notes.append(
            f"{len(layout.misfits):,} of {len(values):,} sampled messages are not "
            f"{layout.format}, and will be kept as dead letters"
        )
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
    shown = _shown(sample.messages, layout)
    return Inference(spec, layout.basis, len(sample.messages), sample.size, shown, notes)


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
            columns.append(ImportColumn(_unused(field.strip("_"), layout.fields), kind, field))
        else:
            columns.append(ImportColumn(field, kind))
    return columns


def _key_column(
    messages: Sequence[Message], layout: Layout, declared: Source | None
) -> ImportColumn | None:
    """A column for the messages' keys, unless there are none or a field repeats them."""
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
    column = METADATA[origin]
    written = [str(column.value(message)) for message in messages if message.value]
    if any([str(r.get(field)) for r in layout.records] == written for field in layout.fields):
        return None
    return ImportColumn(name, column.type, origin=origin)


def _key_origin(keys: Sequence[bytes]) -> Origin:
    if all(key.decode(errors="surrogateescape").isprintable() for key in keys):
        return "key"
    sizes = set(map(len, keys))
    return "int_key" if sizes == {4} else "bigint_key" if sizes == {8} else "key"


def _unused(name: str, taken: Iterable[str]) -> str:
    folded = set(map(str.casefold, taken))
    while name.casefold() in folded:
        name += "_"
    return name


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
