"""Between a source's columns and its subjects: inferring, checking and registering schemas."""

from collections import Counter
from contextlib import suppress

from tailrace.errors import Rejected
from tailrace.formats.codec import Misfit, Side
from tailrace.formats.properties import features
from tailrace.formats.registry.interface import Forbidden, Registered, Registry, Schema, subject_of
from tailrace.formats.schema_rules import Writer
from tailrace.formats.schemas.languages import LANGUAGES, Language
from tailrace.schema import ArrayType, Field, Format, MapType, SqlType, StructType


def language_of(format: Format) -> Language:
    if (kind := features(format.name).kind) is None:
        raise Rejected(f"the {format.name} format has no schema, so its columns must be declared")
    return LANGUAGES[kind]


def type_of(schema: Schema, format: Format, registry: Registry) -> SqlType:
    """The type of a whole message, with names as the schema spells them."""
    language = language_of(format)
    return language.message_type(language.parse(schema, registry), format.schema_full_name)


def infer_fields(
    topic: str, format: Format, registry: Registry, *, is_key: bool
) -> tuple[Field, ...]:
    """Names are put in capitals, unless the format gives a schema id."""
    language_of(format)
    found = type_of(_chosen_schema(Side(topic, format, (), is_key), registry), format, registry)
    if format.schema_id is None:
        found = _in_capitals(found)
    if not format.wrapped:
        return (Field("ROWKEY" if is_key else "ROWVAL", found),)
    if not isinstance(found, StructType) or not found.fields:
        raise Rejected(
            f"the schema of {subject_of(topic, is_key, format)} is {found}, which has no fields",
            hint="set WRAP_SINGLE_VALUE=false to read it as one column",
        )
    return found.fields


def check_schema(side: Side, registry: Registry) -> None:
    """Refuses a sink whose schema could not be registered or written. It changes nothing."""
    if not _has_schema(side):
        return
    if theirs := _registered_key(side, registry):
        _writer(side, theirs.schema, registry)
        return
    schema = _schema_to_write(side, registry)
    if side.format.schema_id is not None:
        _check_same_columns(side, type_of(schema, side.format, registry))
    _writer(side, schema, registry)
    if reasons := registry.incompatibilities(_subject(side), schema):
        raise Rejected(
            f"the {side.noun} schema is incompatible with {_subject(side)}: {'; '.join(reasons)}",
            hint="write to another topic, or delete the subject",
        )


def register_schema(side: Side, registry: Registry, if_absent: bool = False) -> None:
    if _has_schema(side) and not (if_absent and registry.latest(_subject(side))):
        registry.register(_subject(side), _schema_to_write(side, registry))


def open_writer(side: Side, registry: Registry) -> tuple[int, Schema, Writer]:
    """The id and the schema to write a side with, registered if need be."""
    schema = _schema_to_write(side, registry)
    if side.format.schema_id is not None:
        return side.format.schema_id, schema, _writer(side, schema, registry)
    if theirs := _registered_key(side, registry):
        return theirs.id, theirs.schema, _writer(side, theirs.schema, registry)
    try:
        return registry.register(_subject(side), schema), schema, _writer(side, schema, registry)
    except (Rejected, Forbidden):
        # The topic is someone else's, as with INSERT into an inferred source: use their schema.
        if (latest := registry.latest(_subject(side))) and latest.schema.kind == schema.kind:
            with suppress(Rejected):
                return latest.id, latest.schema, _writer(side, latest.schema, registry)
        raise


def _registered_key(side: Side, registry: Registry) -> Registered | None:
    """A key's bytes hold its schema's id, so a declared source's keys keep the topic's schema."""
    if not side.is_key or side.derived or side.format.schema_id is not None:
        return None
    latest = registry.latest(_subject(side))
    if latest and latest.schema.kind != features(side.format.name).kind:
        raise Rejected(
            f"{_subject(side)} is {latest.schema.kind}, but the key format is {side.format.name}"
        )
    return latest


def _has_schema(side: Side) -> bool:
    return bool(side.fields) and features(side.format.name).infers


def _subject(side: Side) -> str:
    return subject_of(side.topic, side.is_key, side.format)


def _schema_to_write(side: Side, registry: Registry) -> Schema:
    if side.format.schema_id is None:
        return language_of(side.format).describe(side)
    return _chosen_schema(side, registry)


def _chosen_schema(side: Side, registry: Registry) -> Schema:
    if side.format.schema_id is None:
        latest = registry.latest(_subject(side))
        what, schema = f"subject {_subject(side)}", latest.schema if latest else None
    else:
        what, schema = (
            f"schema {side.format.schema_id}",
            registry.by_id(side.format.schema_id, _subject(side)),
        )
    if schema is None:
        raise Rejected(
            f"the registry has no {what}", hint=f"register it, or declare the {side.noun} columns"
        )
    if schema.kind != features(side.format.name).kind:
        raise Rejected(f"{what} is {schema.kind}, but the {side.noun} format is {side.format.name}")
    return schema


def _writer(side: Side, schema: Schema, registry: Registry) -> Writer:
    language = language_of(side.format)
    try:
        return language.writer(language.parse(schema, registry), side)
    except Misfit as misfit:
        raise Rejected(f"the schema of {_subject(side)} cannot be written: {misfit}") from None


def _check_same_columns(side: Side, registered: SqlType) -> None:
    """The schema may have more fields than there are columns, but only after them."""
    if side.bare or not isinstance(registered, StructType):
        if registered != side.type:
            raise Rejected(
                f"the {side.noun} is {side.type}, "
                f"but schema {side.format.schema_id} is {registered}"
            )
    elif registered.fields[: len(side.fields)] != side.fields:
        raise Rejected(
            f"the {side.noun} columns ({', '.join(map(str, side.fields))}) are not the first "
            f"fields of schema {side.format.schema_id} ({', '.join(map(str, registered.fields))})",
            hint="names, their letter case, types and order must all match",
        )


def _in_capitals(found: SqlType) -> SqlType:
    match found:
        case ArrayType(item):
            return ArrayType(_in_capitals(item))
        case MapType(key, value):
            return MapType(key, _in_capitals(value))
        case StructType(fields):
            for name, count in Counter(field.name.upper() for field in fields).items():
                if count > 1:
                    raise Rejected(
                        f"the schema has {count} fields called {name}, in different letter cases",
                        hint="give its SCHEMA_ID, which keeps names as they are spelled",
                    )
            return StructType(tuple(Field(f.name.upper(), _in_capitals(f.type)) for f in fields))
    return found
