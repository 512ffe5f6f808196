"""Small helpers for writing Python source. Only names that we made up ever go into it."""

from collections.abc import Iterable
from functools import lru_cache
from types import CodeType
from typing import Any


def names(stem: str, count: int) -> list[str]:
    return [f"{stem}{index}" for index in range(count)]


def tuple_of(items: Iterable[str]) -> str:
    """A tuple display, which also serves as a target to unpack into."""
    return "(" + "".join(f"{item}, " for item in items) + ")"


def block(header: str, body: Iterable[str]) -> list[str]:
    return [header, *(f"    {line}" for line in list(body) or ["pass"])]


def define(namespace: dict[str, Any], name: str, parameters: str, body: Iterable[str]) -> Any:
    exec(_compile("\n".join(block(f"def {name}({parameters}):", body)), name), namespace)
    return namespace[name]


@lru_cache(maxsize=256)
def _compile(source: str, name: str) -> CodeType:
    # The tasks of a stage all write the same source.
    return compile(source, f"<tailrace {name}>", "exec")
