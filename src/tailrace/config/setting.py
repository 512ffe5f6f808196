"""Declares one setting as a field of a section."""

from dataclasses import field
from typing import Any, TypeVar

T = TypeVar("T")


def setting(
    key: str, default: T, doc: str, *, minimum: float | None = None, secret: bool = False
) -> T:
    """A setting called `key`. The field's annotation decides how text is read into it."""
    return field(
        default=default, metadata={"key": key, "doc": doc, "minimum": minimum, "secret": secret}
    )


def family(prefix: str, doc: str, *, secret: bool = False) -> Any:
    """Every setting called `prefix.<name>`, as a dict from the name to its text."""
    return field(default_factory=dict, metadata={"key": prefix, "doc": doc, "secret": secret})
