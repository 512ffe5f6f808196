"""Substitutes the variables of DEFINE.

It works on tokens, so a value is one name, one literal or part of a string, and never more SQL.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from tailrace.errors import LimitExceeded, NotFound, Rejected, did_you_mean
from tailrace.sql.lexer import RESERVED, Token, tokenize
from tailrace.sql.limits import MAX_STATEMENT_LENGTH

_REFERENCE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_@]*+)\}")
_NUMBERS = ("integer", "decimal", "float")
_KEYWORDS = RESERVED - {"TRUE", "FALSE", "NULL"}


def substitute(tokens: Iterable[Token], variables: Mapping[str, str]) -> Iterator[Token]:
    """Names of variables match in any letter case."""
    values = _Values(variables)
    for token in tokens:
        if token.kind == "variable":
            yield from _tokens_of(values.required(token), token)
        elif token.kind in ("string", "quoted") and "${" in token.value:
            yield token._replace(value=values.within(token))
        else:
            yield token


class _Values:
    """Looks values up, and bounds how much text they add."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._by_name = {name.upper(): value for name, value in variables.items()}
        self._added = 0

    def required(self, token: Token) -> str:
        if token.value.upper() not in self._by_name:
            raise NotFound(
                f"the variable {token.value} is not defined",
                hint=did_you_mean(token.value, self._by_name)
                or f"run DEFINE {token.value} = '...'; first",
                position=token.position,
            )
        return self._take(token.value, token)

    def within(self, token: Token) -> str:
        def replacement(found: re.Match[str]) -> str:
            escaped, name = found.groups()
            if escaped:
                return found.group()[1:]
            return self._take(name, token) if name.upper() in self._by_name else found.group()

        return _REFERENCE.sub(replacement, token.value)

    def _take(self, name: str, token: Token) -> str:
        value = self._by_name[name.upper()]
        self._added += len(value)
        if self._added > MAX_STATEMENT_LENGTH:
            raise LimitExceeded(
                f"variables may add at most {MAX_STATEMENT_LENGTH} characters to a statement",
                position=token.position,
            )
        return value


def _tokens_of(value: str, reference: Token) -> list[Token]:
    try:
        tokens = [token for token in islice(tokenize(value), 3) if token.kind != "end"]
    except Rejected:
        tokens = []
    if not _is_name_or_literal(tokens):
        raise Rejected(
            f"the value of {reference.text} is not one name or one literal",
            hint=f"to use it as text, write '{reference.text}'",
            position=reference.position,
        )
    return [token._replace(position=reference.position) for token in tokens]


def _is_name_or_literal(tokens: list[Token]) -> bool:
    match tokens:
        case [Token("word", word)]:
            return word not in _KEYWORDS
        case [Token(kind)]:
            return kind not in ("symbol", "variable")
        case [Token("symbol", "-"), Token(kind)]:
            return kind in _NUMBERS
    return False
