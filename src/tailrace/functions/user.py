"""Makes SQL functions of the public functions and classes in a user's module."""

import inspect
import logging
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from itertools import islice
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import msgspec

from tailrace.errors import ConfigError
from tailrace.functions.aggregator import Aggregator, Setup
from tailrace.functions.casts import Conversion, for_entries, for_fields, for_items, unchanged
from tailrace.functions.failures import note_failure
from tailrace.functions.family import arities, summary
from tailrace.functions.java import iso_times, zones
from tailrace.functions.java.numbers import fit_decimal, fit_integer
from tailrace.functions.signatures import Function, Kind, Variant
from tailrace.functions.values import MAX_ITEMS, check_size
from tailrace.functions.widening import is_scalar
from tailrace.schema import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DATE,
    DOUBLE,
    INTEGER,
    STRING,
    TIME,
    TIMESTAMP,
    ArrayType,
    DecimalType,
    Field,
    MapType,
    SqlType,
    StructType,
)

_DECIMAL = re.compile(r"DECIMAL\( *([1-9][0-9]{0,2}) *, *([0-9]{1,3}) *\)", re.IGNORECASE)

log = logging.getLogger(__name__)

_FAILURES = (Exception, SystemExit)


@dataclass(frozen=True)
class TypeMapping:
    """An annotation's SQL type, and how values are converted. Neither conversion is given None.

    What a user's function returns is checked, since a wrong value would otherwise fail much later,
    when it is written. What it is given is a copy, so it may change it.
    """

    type: SqlType
    to_python: Conversion
    to_sql: Conversion
    nullable: bool = False


def _expecting(kind: type | tuple[type, ...], name: object, convert: Conversion) -> Conversion:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"a {type(value).__name__} cannot be a {name}")
        return convert(value)

    return check


def _scalar(
    type: SqlType, kind: type | tuple[type, ...], to_sql: Conversion, back: Conversion = unchanged
) -> TypeMapping:
    return TypeMapping(type, back, _expecting(kind, type, to_sql))


def _integer(type: SqlType, bits: int) -> TypeMapping:
    return _scalar(type, int, lambda value: fit_integer(int(value), bits))


def _millis_of_day(value: time) -> int:
    return zones.millis_of(datetime.combine(iso_times.date_of(0), value, tzinfo=None))


_SCALARS: dict[object, TypeMapping] = {
    bool: _scalar(BOOLEAN, bool, unchanged),
    int: _integer(BIGINT, 64),
    float: _scalar(DOUBLE, (float, int), float),
    str: _scalar(STRING, str, lambda text: text.encode().decode()),
    bytes: _scalar(BYTES, (bytes, bytearray), bytes),
    date: _scalar(DATE, date, iso_times.days_of, iso_times.date_of),
    time: _scalar(TIME, time, _millis_of_day, lambda millis: zones.moment(millis).time()),
    datetime: _scalar(TIMESTAMP, datetime, zones.millis_of, zones.moment),
}


def type_mapping(annotation: Any) -> TypeMapping:
    """Raises TypeError for an annotation that is no SQL type."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType) and len(parts) == 2 and NoneType in parts:
        return replace(type_mapping(parts[parts[0] is NoneType]), nullable=True)
    if origin is Annotated:
        return _refined(parts[0], str(parts[1]))
    if origin is list and len(parts) == 1:
        item = type_mapping(parts[0])
        to_sql = _expecting((list, tuple), "list", for_items(item.to_sql))
        return TypeMapping(ArrayType(item.type), for_items(item.to_python), to_sql)
    if origin is dict and len(parts) == 2 and is_scalar((key := type_mapping(parts[0])).type):
        value = type_mapping(parts[1])
        to_sql = _expecting(dict, "dict", for_entries(key.to_sql, value.to_sql))
        to_python = for_entries(key.to_python, value.to_python)
        return TypeMapping(MapType(key.type, value.type), to_python, to_sql)
    if is_typeddict(annotation):
        return _struct(get_type_hints(annotation, include_extras=True))
    if annotation is Decimal:
        raise TypeError('a Decimal needs its size, as in Annotated[Decimal, "DECIMAL(10, 2)"]')
    if annotation not in _SCALARS:
        raise TypeError(f"{getattr(annotation, '__name__', annotation)} is not an SQL type")
    return _SCALARS[annotation]


def _refined(base: object, written: str) -> TypeMapping:
    if base is int and written.upper() in ("INT", "INTEGER"):
        return _integer(INTEGER, 32)
    if base is Decimal and (size := _DECIMAL.fullmatch(written)) and int(size[2]) <= int(size[1]):
        type = DecimalType(int(size[1]), int(size[2]))
        return _scalar(type, (Decimal, int), lambda value: fit_decimal(Decimal(value), type))
    raise TypeError(f"{written} is neither INTEGER on an int nor DECIMAL(p, s) on a Decimal")


def _struct(annotations: dict[str, Any]) -> TypeMapping:
    """Field names are upper case in SQL, as if they had been declared without quotes."""
    fields = {name: type_mapping(annotation) for name, annotation in annotations.items()}
    inward = for_fields({name: field.to_python for name, field in fields.items()})
    outward = for_fields({name: field.to_sql for name, field in fields.items()})
    return TypeMapping(
        StructType(tuple(Field(name.upper(), field.type) for name, field in fields.items())),
        lambda struct: inward({name: struct[name.upper()] for name in fields}),
        _expecting(dict, "dict", lambda given: {n.upper(): v for n, v in outward(given).items()}),
    )


def user_functions(location: str) -> Iterator[Function]:
    module = _load(location)
    for name, code in vars(module).items():
        if name.startswith("_") or getattr(code, "__module__", None) != module.__name__:
            continue
        try:
            if inspect.isfunction(code):
                kind, variants = _function(name, code)
            elif inspect.isclass(code) and hasattr(code, "add"):
                kind, variants = "AGGREGATE", _aggregate(name, code)
            else:
                continue
        except Exception as error:
            raise ConfigError(
                f"{name} in {location} cannot be an SQL function: {error}",
                hint="start its name with _ if it is not meant to be one",
            ) from error
        yield Function(name.upper(), kind, "OTHER", location, variants)


def _load(location: str) -> ModuleType:
    try:
        if not location.endswith(".py"):
            return import_module(location)
        spec = spec_from_file_location(f"_tailrace_functions_{Path(location).stem}", location)
        assert spec is not None
        assert spec.loader is not None
        # Annotations that are text are looked up through sys.modules.
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
    except _FAILURES as error:
        raise ConfigError(
            f"the functions in {location} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    return module


class _Signature:
    """The annotated parameters of a user's function, but for the first `skip`."""

    def __init__(self, code: Callable[..., Any], skip: int = 0) -> None:
        self._hints = get_type_hints(code, include_extras=True)
        self._declared = list(inspect.signature(code).parameters.values())[skip:]
        if inspect.iscoroutinefunction(code):
            raise TypeError("it cannot be async")
        if any(each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in self._declared):
            raise TypeError("SQL has no keyword arguments")
        self._inputs = [type_mapping(self.annotation(each.name)) for each in self._declared]

    def annotation(self, name: str = "return") -> Any:
        if name not in self._hints:
            raise TypeError(f"{'the result' if name == 'return' else name} has no annotation")
        return self._hints[name]

    def variants(self, output: TypeMapping, doc: str, code: Callable[..., Any]) -> list[Variant]:
        return [
            Variant(parameters, output.type, doc, code, takes_nulls=True, volatile=True)
            for parameters in arities(self._declared, [each.type for each in self._inputs])
        ]

    def arguments(self, values: Sequence[Any]) -> list[Any] | None:
        """None if one is NULL and its annotation does not allow that."""
        converted = []
        for at, value in enumerate(values):
            parameter = self._inputs[min(at, len(self._inputs) - 1)]
            if value is None and not parameter.nullable:
                return None
            converted.append(None if value is None else parameter.to_python(value))
        return converted


class _FailureLog:
    """Logs the 1st, 10th, 100th... failure, as one may come with every record."""

    def __init__(self, name: str) -> None:
        self._name = name.upper()
        self._count = 0
        self._next = 1

    def note(self) -> None:
        self._count += 1
        if self._count >= self._next:
            self._next *= 10
            log.warning("function %s failed (failure %d)", self._name, self._count, exc_info=True)


def _to_sql(output: TypeMapping, value: Any) -> Any:
    return None if value is None else output.to_sql(value)


def _rows(output: TypeMapping, values: Iterable[Any] | None) -> list[Any]:
    rows = [_to_sql(output, value) for value in islice(values or (), MAX_ITEMS + 1)]
    check_size(len(rows), MAX_ITEMS)
    return rows


def _function(name: str, code: Callable[..., Any]) -> tuple[Kind, list[Variant]]:
    signature, failures = _Signature(code), _FailureLog(name)
    returns = signature.annotation()
    is_table = get_origin(returns) in (Iterator, Iterable, Generator)
    output = type_mapping(get_args(returns)[0] if is_table else returns)
    finish = _rows if is_table else _to_sql

    def call(*values: Any) -> Any:
        try:
            arguments = signature.arguments(values)
            return None if arguments is None else finish(output, code(*arguments))
        except _FAILURES as error:
            failures.note()
            raise ValueError(f"{name.upper()} failed: {error!r}") from error

    return "TABLE" if is_table else "SCALAR", signature.variants(output, summary(code), call)


def _aggregate(name: str, declared: type) -> list[Variant]:
    for method in ("initial", "merge"):
        if not hasattr(declared, method):
            raise TypeError(f"it has `add` but no `{method}`")
    aggregator = UserAggregator(name, declared())
    return aggregator.signature.variants(aggregator.output, summary(declared), lambda _: aggregator)


class UserAggregator(Aggregator):
    """Keeps the user's state encoded, so a call that fails halfway leaves it as it was."""

    def __init__(self, name: str, methods: Any) -> None:
        super().__init__(Setup(()))
        state_type = _Signature(methods.initial).annotation()
        self.signature = _Signature(methods.add, skip=1)
        self._result = getattr(methods, "result", None)
        gives = _Signature(self._result, skip=1).annotation() if self._result else state_type
        self.output = type_mapping(gives)
        self._methods = methods
        self._name = name.upper()
        self._failures = _FailureLog(name)
        self._decode = msgspec.msgpack.Decoder(state_type).decode
        self._initial = self._encode(methods.initial())
        self.add = partial(self._step, methods.add)
        self.undo = partial(self._step, methods.undo) if hasattr(methods, "undo") else None

    def _encode(self, state: Any) -> bytes:
        encoded = msgspec.msgpack.encode(state)
        self._decode(encoded)  # A state of the wrong type must not be stored.
        return encoded

    def _failed(self, error: BaseException) -> None:
        self._failures.note()
        note_failure(self._name, error)

    def initial(self) -> bytes:
        return self._initial

    def _step(self, method: Callable[..., Any], state: bytes, *values: Any) -> bytes:
        try:
            if (arguments := self.signature.arguments(values)) is not None:
                return self._encode(method(self._decode(state), *arguments))
        except _FAILURES as error:
            self._failed(error)
        return state

    def merge(self, earlier: bytes, later: bytes) -> bytes:
        try:
            return self._encode(self._methods.merge(self._decode(earlier), self._decode(later)))
        except _FAILURES as error:
            self._failed(error)
            return earlier

    def result(self, state: bytes) -> Any:
        try:
            value = self._decode(state)
            return _to_sql(self.output, self._result(value) if self._result else value)
        except _FAILURES as error:
            self._failed(error)
            return None
