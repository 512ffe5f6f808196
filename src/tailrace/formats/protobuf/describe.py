"""The .proto text of a set of columns, shaped and named as ksqlDB does, so subjects carry over."""

from collections.abc import Sequence
from itertools import count

from tailrace import schema as sql
from tailrace.formats.codec import Side
from tailrace.formats.protobuf import known
from tailrace.formats.registry.interface import Schema

_PRIMITIVES: dict[sql.SqlType, tuple[str, str]] = {
    sql.BOOLEAN: ("bool", "BoolValue"),
    sql.INTEGER: ("int32", "Int32Value"),
    sql.BIGINT: ("int64", "Int64Value"),
    sql.DOUBLE: ("double", "DoubleValue"),
    sql.STRING: ("string", "StringValue"),
    sql.BYTES: ("bytes", "BytesValue"),
}
_TIMES = {time.type: (name, time.file) for name, time in known.TIMES.items()}


def describe(side: Side) -> Schema:
    full_name = side.format.schema_full_name
    package, _, name = (full_name or "").rpartition(".")
    printer = _Printer(side.format.nullable_representation)
    body = printer.message(name or printer.fresh_name(), side.fields)
    heading = ['syntax = "proto3";', *([f"package {package};"] if package else [])]
    imports = [f'import "{file}";' for file in sorted(printer.imports)]
    return Schema("PROTOBUF", "\n".join([*heading, *imports, "", *body, ""]))


class _Printer:
    def __init__(self, nullable: str | None) -> None:
        self._nullable = nullable
        self._numbers = count(1)
        self.imports: set[str] = set()

    def fresh_name(self) -> str:
        return f"ConnectDefault{next(self._numbers)}"

    def message(self, name: str, fields: Sequence[sql.Field]) -> list[str]:
        nested: list[str] = []
        lines = [self._field(field, number, nested) for number, field in enumerate(fields, 1)]
        return [f"message {name} {{", *(f"  {line}" for line in lines + nested), "}"]

    def _field(self, field: sql.Field, number: int, nested: list[str]) -> str:
        item = field.type.item if isinstance(field.type, sql.ArrayType) else field.type
        if isinstance(field.type, sql.ArrayType | sql.MapType):
            label = "repeated "
        else:
            label = "optional " if self._nullable == "OPTIONAL" and item in _PRIMITIVES else ""
        return f"{label}{self._type(item, nested)} {field.name} = {number}{_options(item)};"

    def _type(self, item: sql.SqlType, nested: list[str]) -> str:
        match item:
            case sql.StructType(fields):
                nested += self.message(name := self.fresh_name(), fields)
            case sql.MapType(key, value):
                name = f"{self.fresh_name()}Entry"
                nested += self.message(name, (sql.Field("key", key), sql.Field("value", value)))
            case sql.DecimalType():
                name = known.DECIMAL
                self.imports |= {known.DECIMAL_FILE, known.META_FILE}
            case _ if item in _TIMES:
                name, file = _TIMES[item]
                self.imports.add(file)
            case _ if self._nullable == "WRAPPER":
                name = f"google.protobuf.{_PRIMITIVES[item][1]}"
                self.imports.add(known.WRAPPERS_FILE)
            case _:
                name = _PRIMITIVES[item][0]
        return name


def _options(item: sql.SqlType) -> str:
    if not isinstance(item, sql.DecimalType):
        return ""
    pairs = {"precision": item.precision, "scale": item.scale}
    params = ", ".join(f'{{ key: "{key}", value: "{value}" }}' for key, value in pairs.items())
    return f" [(confluent.field_meta) = {{ params: [{params}] }}]"
