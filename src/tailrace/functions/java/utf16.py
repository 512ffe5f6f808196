"""Java measures text in UTF-16 units, of which a character such as an emoji has two."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_WIDE = re.compile("[\U00010000-\U0010ffff]")
_HALF = re.compile("[\ud800-\udfff]")


def _halves(wide: re.Match[str]) -> str:
    high, low = divmod(ord(wide[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def whole(text: str) -> str:
    """Joins each pair of halves. No format can write a lone half, and Java makes it a `?`."""
    if text.isascii() or not _HALF.search(text):
        return text
    joined = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
    return _HALF.sub("?", joined)


def by_units(function: F) -> F:
    """Gives a function its text arguments with one Python character for each unit."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, str) and not each.isascii():
                break
        else:
            return function(*arguments)
        result = function(*[_WIDE.sub(_halves, a) if isinstance(a, str) else a for a in arguments])
        return whole(result) if isinstance(result, str) else result

    return cast(F, call)
