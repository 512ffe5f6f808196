"""Finds the misspelt keyword behind a syntax error.

ClickHouse takes FORM or WHER for an alias, and so fails only at a later token.
"""

from collections import Counter
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import NamedTuple

from tailrace.warehouse.syntax.lexer import Token, tokens

_LONGEST_TEXT = 20_000
"""Each guess parses the statement again."""
_SUSPECTS = 3
_GUESSES = 3


class Typo(NamedTuple):
    token: Token
    keyword: str


def find_typo(
    sql: str, failed_at: int, keywords: Collection[str], fails_at: Callable[[str], int | None]
) -> Typo | None:
    """A guess counts only if the parser then gets well past the place where it failed."""
    found = list(tokens(sql)) if len(sql) <= _LONGEST_TEXT else []
    before = [token for token in found if token.start <= failed_at]
    beyond = found[len(before) + 1 :]
    for token in reversed(before[-_SUSPECTS:]):
        if not token.text.isalpha() or token.text in keywords or not 2 < len(token.text) < 20:
            continue
        for keyword in _nearest(token.text, keywords):
            reached = fails_at(sql[: token.start] + keyword + sql[token.end :])
            growth = len(keyword) - (token.end - token.start)
            if reached is None or (beyond and reached - growth >= beyond[0].start):
                return Typo(token, keyword)
    return None


def _nearest(word: str, keywords: Collection[str]) -> list[str]:
    """Swapped letters count for less than missing ones, so FORM is FROM before it is FORMAT."""

    def other_letters(keyword: str) -> int:
        written, meant = Counter(word), Counter(keyword)
        return ((written - meant) + (meant - written)).total()

    similar = get_close_matches(word, keywords, 3 * _GUESSES, cutoff=0.65)
    return sorted(similar, key=other_letters)[:_GUESSES]
