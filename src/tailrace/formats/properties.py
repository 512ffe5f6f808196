"""What each format can do, and so which WITH properties and columns it accepts."""

import re
from dataclasses import dataclass
from typing import Literal

from tailrace.errors import Rejected, did_you_mean
from tailrace.formats.codec import Side
from tailrace.formats.kafka import KAFKA_TYPES
from tailrace.formats.registry.interface import SchemaKind
from tailrace.formats.values import types_within
from tailrace.schema import STRING, ArrayType, Field, Format, MapType, SqlType, StructType, quoted

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NAMED_DELIMITERS = {"TAB": "\t", "SPACE": " "}
_REGISTRY = frozenset({"SCHEMA_ID", "SCHEMA_FULL_NAME", "SUBJECT_NAME_STRATEGY"})
_PROTOBUF = frozenset({"SCHEMA_FULL_NAME", "PROTOBUF_NULLABLE_REPRESENTATION"})


@dataclass(frozen=True)
class Features:
    name: str
    kind: SchemaKind | None = None
    """The language of the schemas that it keeps in the registry."""
    wraps: bool = True
    """It can write a lone column as an object with one field."""
    unwraps: bool = True
    """It can write a lone column bare."""
    multi_column: bool = True
    nests: bool = True
    any_names: bool = True
    properties: frozenset[str] = frozenset()
    """Its WITH properties, without the KEY_ or VALUE_ in front."""

    @property
    def infers(self) -> bool:
        return self.kind is not None


_FORMATS = {
    entry.name: entry
    for entry in (
        Features("JSON"),
        Features("JSON_SR", "JSON", properties=_REGISTRY),
        Features("AVRO", "AVRO", any_names=False, properties=_REGISTRY),
        Features(
            "PROTOBUF", "PROTOBUF", unwraps=False, any_names=False, properties=_REGISTRY | _PROTOBUF
        ),
        Features("PROTOBUF_NOSR", unwraps=False, any_names=False, properties=_PROTOBUF),
        Features("DELIMITED", wraps=False, nests=False, properties=frozenset({"DELIMITER"})),
        Features("KAFKA", wraps=False, multi_column=False, nests=False),
        Features("NONE", wraps=False, unwraps=False, multi_column=False, nests=False),
    )
}


def features(name: str) -> Features:
    if found := _FORMATS.get(name.upper()):
        return found
    hint = did_you_mean(name, _FORMATS) or f"the formats are {', '.join(_FORMATS)}"
    raise Rejected(f"unknown format {name}", hint=hint)


def make_format(
    name: str,
    *,
    is_key: bool,
    column_count: int,
    wrap: bool | None = None,
    default_wrap: bool | None = None,
    delimiter: str | None = None,
    schema_id: int | None = None,
    schema_full_name: str | None = None,
    nullable_representation: str | None = None,
    subject_strategy: str | None = None,
) -> Format:
    """The format that a WITH clause asks for. `wrap` is its WRAP_SINGLE_VALUE."""
    able = features(name)
    prefix = "KEY_" if is_key else "VALUE_"
    given = {
        "DELIMITER": delimiter,
        "SCHEMA_ID": schema_id,
        "SCHEMA_FULL_NAME": schema_full_name,
        "PROTOBUF_NULLABLE_REPRESENTATION": nullable_representation,
        "SUBJECT_NAME_STRATEGY": subject_strategy,
    }
    for option, value in given.items():
        if value is not None and option not in able.properties:
            raise Rejected(f"the {able.name} format has no property {prefix}{option}")
    return Format(
        able.name,
        wrapped=_is_wrapped(able, column_count, wrap, False if is_key else default_wrap),
        delimiter=_delimiter(prefix, delimiter),
        schema_id=schema_id,
        schema_full_name=_full_name(prefix, able, schema_full_name),
        nullable_representation=_representation(prefix, nullable_representation),
        subject_strategy=_strategy(prefix, subject_strategy, schema_full_name),
    )


def check_columns(side: Side) -> None:
    """Refuses columns that the side's format cannot hold."""
    able = features(side.format.name)
    if able.name == "NONE" and side.fields:
        raise Rejected(
            f"the NONE format holds no columns, but the {side.noun} has {side.fields[0]}"
        )
    if len(side.fields) > 1 and not able.multi_column:
        raise Rejected(
            f"the {able.name} format holds one column, but the {side.noun} has {len(side.fields)}",
            hint=f"set {side.noun.upper()}_FORMAT to a format such as JSON",
        )
    for field in side.fields:
        if reason := _objection(side, able, field):
            raise Rejected(f"{side.noun} column {field} cannot be {able.name}: {reason}")


def _is_wrapped(able: Features, columns: int, wrap: bool | None, default: bool | None) -> bool:
    if wrap is None:
        return columns != 1 or not able.unwraps or (able.wraps and default is not False)
    if not (able.wraps if wrap else able.unwraps):
        raise Rejected(f"the {able.name} format does not allow WRAP_SINGLE_VALUE={wrap}")
    if columns != 1:
        raise Rejected(f"WRAP_SINGLE_VALUE needs exactly one value column, but there are {columns}")
    return wrap


def _delimiter(prefix: str, text: str | None) -> str | None:
    if text is None:
        return None
    if text in _NAMED_DELIMITERS:
        return _NAMED_DELIMITERS[text]
    if len(text) != 1 or text.isspace() or text == '"':
        raise Rejected(
            f"{prefix}DELIMITER cannot be {text!r}",
            hint="give one character other than a quote or white space, or 'TAB' or 'SPACE'",
        )
    return text


def _full_name(prefix: str, able: Features, text: str | None) -> str | None:
    if text is None:
        return None
    name = text.strip()
    if not name or not (able.any_names or all(map(_IDENTIFIER.fullmatch, name.split(".")))):
        raise Rejected(f"{prefix}SCHEMA_FULL_NAME must be a name like com.shop.Order, not {text!r}")
    return name


def _representation(prefix: str, text: str | None) -> Literal["OPTIONAL", "WRAPPER"] | None:
    match text and text.upper():
        case None:
            return None
        case "OPTIONAL":
            return "OPTIONAL"
        case "WRAPPER":
            return "WRAPPER"
    raise Rejected(f"{prefix}PROTOBUF_NULLABLE_REPRESENTATION is OPTIONAL or WRAPPER, not {text!r}")


def _strategy(
    prefix: str, text: str | None, full_name: str | None
) -> Literal["RecordNameStrategy", "TopicRecordNameStrategy"] | None:
    """The name may be that of Confluent's class, with its package."""
    name = (text or "TopicNameStrategy").rpartition(".")[2].lower()
    if name == "topicnamestrategy":
        return None
    if name not in ("recordnamestrategy", "topicrecordnamestrategy"):
        known = "TopicNameStrategy, RecordNameStrategy or TopicRecordNameStrategy"
        raise Rejected(f"{prefix}SUBJECT_NAME_STRATEGY is {known}, not {text!r}")
    if full_name is None:
        raise Rejected(
            f"{text} names the subject after the record, so give {prefix}SCHEMA_FULL_NAME"
        )
    return "TopicRecordNameStrategy" if name.startswith("topic") else "RecordNameStrategy"


def _objection(side: Side, able: Features, field: Field) -> str | None:
    if able.name == "KAFKA" and field.type not in KAFKA_TYPES:
        return f"the format holds only {', '.join(map(str, KAFKA_TYPES))}"
    if not able.nests and isinstance(field.type, ArrayType | MapType | StructType):
        return "the format holds no ARRAY, MAP or STRUCT"
    outer = field.type if side.bare else StructType((field,))
    reasons = (_type_objection(side, able, inner) for inner in types_within(outer))
    return next(filter(None, reasons), None)


def _type_objection(side: Side, able: Features, inner: SqlType) -> str | None:
    match inner:
        case MapType() if side.is_key:
            return "a key cannot hold a MAP, since equal maps may be written as different bytes"
        case MapType(key, _) if key != STRING:
            return "the keys of a MAP must be STRING"
        case ArrayType(ArrayType() | MapType()) if able.name.startswith("PROTOBUF"):
            return "an ARRAY cannot directly hold an ARRAY or a MAP; put a STRUCT between them"
        case StructType(fields) if not able.any_names:
            for field in fields:
                if not _IDENTIFIER.fullmatch(field.name):
                    return f"{quoted(field.name)} must be a letter or _, then letters, digits or _"
    return None
