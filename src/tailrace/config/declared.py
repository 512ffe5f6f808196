"""Every declared setting, and how a user's value is read into its type."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from pathlib import Path
from types import MappingProxyType, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tailrace.config.sections import Config

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Declared:
    key: str
    section: str
    attribute: str
    type: Any
    default: object
    doc: str
    minimum: float | None
    secret: bool

    @property
    def is_family(self) -> bool:
        return get_origin(self.type) is dict

    def value_in(self, config: Config) -> Any:
        return getattr(getattr(config, self.section), self.attribute)

    def read(self, given: object) -> object:
        """Raises `ValueError` with what was expected."""
        value = _read(self.type, given)
        if self.minimum is not None and isinstance(value, int | float) and value < self.minimum:
            raise ValueError(f"at least {self.minimum}")
        return value


@cache
def declared() -> Mapping[str, Declared]:
    """The settings by key, in the order of their sections."""
    found = {}
    for section, section_type in get_type_hints(Config).items():
        types = get_type_hints(section_type)
        for field in fields(section_type):
            about = field.metadata
            found[about["key"]] = Declared(
                key=about["key"],
                section=section,
                attribute=field.name,
                type=types[field.name],
                default=None if field.default is MISSING else field.default,
                doc=about["doc"],
                minimum=about.get("minimum"),
                secret=about["secret"],
            )
    return MappingProxyType(found)


def owner(key: str) -> Declared | None:
    """The setting called `key`, or else the family with the longest prefix of it."""
    exact = declared().get(key)
    if exact and not exact.is_family:
        return exact
    families = [s for s in declared().values() if s.is_family and key.startswith(s.key + ".")]
    return max(families, key=lambda setting: len(setting.key), default=None)


def as_text(value: object) -> str:
    """A value as `--set` would spell it."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case list() | tuple():
            return ",".join(map(as_text, value))
    return str(value)


def _read(kind: Any, given: object) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    text = as_text(given)
    if origin in (Union, UnionType):
        inner = next(argument for argument in arguments if argument is not NoneType)
        return _read(inner, given) if text else None
    if origin in (tuple, list):
        items = given if isinstance(given, list | tuple) else map(str.strip, text.split(","))
        return origin(_read(arguments[0], item) for item in items if item != "")
    if origin is Literal:
        choices = {str(choice).casefold(): choice for choice in arguments}
        return _choose(text, choices, "one of " + ", ".join(map(str, arguments)))
    if kind is bool:
        return _choose(text, _BOOLEANS, "true or false")
    if kind in (int, float):
        return _number(kind, text)
    if kind is Path:
        if not text:
            raise ValueError("a path")
        return Path(text).expanduser()
    return text


def _choose(text: str, choices: Mapping[str, object], expected: str) -> object:
    try:
        return choices[text.strip().casefold()]
    except KeyError:
        raise ValueError(expected) from None


def _number(kind: type[int] | type[float], text: str) -> float:
    try:
        if math.isfinite(number := kind(text)):
            return number
    except (ValueError, OverflowError):
        pass
    raise ValueError("a whole number" if kind is int else "a number")
