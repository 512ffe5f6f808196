"""Runs Java's regular expressions, within a time limit."""

import re
from collections.abc import Iterator
from functools import lru_cache
from time import monotonic, thread_time
from typing import Any

import regex

from tailrace.functions.java.regex_syntax import translated

MAX_PATTERN_LENGTH = 10_000
MAX_SECONDS = 1.0
"""Processor time for one call. A pattern that backtracks for longer gives NULL."""

_REFERENCE = re.compile(r"\\(.)|\$\{(\w+)\}|\$([0-9]+)|[\\$]", re.DOTALL)


@lru_cache(maxsize=256)
def compiled(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"a regular expression may have at most {MAX_PATTERN_LENGTH} characters")
    try:
        return regex.compile("(?-f)" + translated(pattern), regex.VERSION1, cache_pattern=False)
    except regex.error as error:
        raise ValueError(error.msg) from None
    except RecursionError:
        raise ValueError("its groups are nested too deeply") from None


def _budget() -> Iterator[float]:
    """The seconds that are left. Reading the processor's clock is slow, so quick calls skip it."""
    quick_until = monotonic() + 0.001
    while monotonic() < quick_until:
        yield MAX_SECONDS
    deadline = thread_time() + MAX_SECONDS
    while (left := deadline - thread_time()) > 0:
        yield left
    raise TimeoutError("the regular expression took too long")


def matches(pattern: Any, text: str) -> Iterator[Any]:
    """Each match in turn. After an empty one, Java looks on from the next character."""
    budget, at = _budget(), 0
    while at <= len(text):
        left = next(budget)
        if (found := pattern.search(text, at, timeout=left)) is None:
            return
        yield found
        start, end = found.span()
        at = end + (start == end)


@lru_cache(maxsize=256)
def replacement_parts(replacement: str, groups: int) -> list[str | tuple[int | str]]:
    """A replacement as text and, each in a tuple, the groups that `$1` and `${name}` refer to."""
    parts: list[str | tuple[int | str]] = []
    at = 0
    for found in _REFERENCE.finditer(replacement):
        parts.append(replacement[at : found.start()])
        escaped, name, digits = found.groups()
        at = found.end()
        if digits:
            # The reference takes as many digits as still make the number of a group.
            size = 1
            while size < len(digits) and int(digits[: size + 1]) <= groups:
                size += 1
            parts += [(int(digits[:size]),), digits[size:]]
        elif escaped or name:
            parts.append(escaped or (name,))
        else:
            raise ValueError(f"a replacement cannot have a lone {found[0]}")
    return [part for part in [*parts, replacement[at:]] if part]
