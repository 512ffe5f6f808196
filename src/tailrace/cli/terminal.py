"""Keeps data from controlling the terminal that shows it."""

import re
import sys

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Besides the control codes, the marks that reorder text and what UTF-8 cannot spell."""
_SHORT = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def visible(text: str) -> str:
    """The text on one line, with control characters escaped as JSON escapes them."""
    return _CONTROLS.sub(lambda found: _SHORT.get(found[0]) or f"\\u{ord(found[0]):04x}", text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def note(text: str) -> None:
    """Says something that is no part of a command's output."""
    print(visible_lines(text), file=sys.stderr, flush=True)


def report(error: Exception) -> None:
    note(f"error: {error}")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
