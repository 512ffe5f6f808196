"""Chooses a statement's dialect, by its shape and by the names in it."""

import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Literal

from tailrace.errors import Rejected, TailraceError
from tailrace.sql.lexer import Token, tokenize
from tailrace.sql.script import Piece

Dialect = Literal["ksql", "clickhouse"]

# A statement that starts in any other way is ksqlDB's, whose parser also explains typing mistakes.
_CLICKHOUSE_STARTS = re.compile(
    r"""(?: FROM | USE | SYSTEM | TRUNCATE | RENAME | OPTIMIZE | UPDATE | ALTER\ VIEW
      | EXISTS | KILL | CHECK | ATTACH | DETACH | EXCHANGE | REPLACE | GRANT | REVOKE
      | BACKUP | RESTORE | UNDROP | DESC | WATCH | SET\ [^'\ ]+
      | (?:CREATE(?:\ OR\ REPLACE)? | DROP | ALTER)
        \ (?:DATABASE|MATERIALIZED|TEMPORARY|DICTIONARY|FUNCTION|INDEX|USER|ROLE|NAMED)
      | SHOW\ (?:CREATE|DATABASES|COLUMNS|FULL|INDEX|INDEXES|PROCESSLIST|SETTINGS?|CHANGED|CLUSTERS?
        |DICTIONARIES|ENGINES|MERGES|TABLE|TEMPORARY
        |TABLES\ (?:FROM|IN|NOT|I?LIKE|WHERE|FORMAT|LIMIT))
      | DESCRIBE\ (?:TABLE|SELECT|\()
      | EXPLAIN\ (?:AST|SYNTAX|PLAN|PIPELINE|ESTIMATE|QUERY|[^\ ]+\ =)
    )\ """,
    re.VERBOSE,
)
_SHARED_STARTS = re.compile(
    r"""(?:EXPLAIN\ )?(?: (?=SELECT\ )
      | (?P<composed>(?=WITH\ |\(\ ) | CREATE\ (?:OR\ REPLACE\ )?VIEW\ )
      | (?P<removal>DELETE\ FROM\ | DROP\ VIEW\ (?:IF\ EXISTS\ )?)
      | (?P<create>CREATE\ (?:OR\ REPLACE\ )?TABLE\ )
      | (?P<named>INSERT\ INTO\ | (?:DROP|ALTER)\ TABLE\ (?:IF\ EXISTS\ )?
        | DESCRIBE\ (?!(?:FUNCTION|STREAMS|TABLES|CONNECTOR|EXTENDED)\ (?!\.)))
    )""",
    re.VERBOSE,
)
_STREAMING_CLAUSES = re.compile(
    r" (?:EMIT (?:CHANGES|FINAL)|WINDOW (?:TUMBLING|HOPPING|SESSION) \(|DELETE TOPIC) "
)


class Chooser:
    """Takes tests for a name in ksqlDB's catalog, and among ClickHouse's tables."""

    def __init__(
        self, is_streaming: Callable[[str], bool], is_columnar: Callable[[str], bool]
    ) -> None:
        self._is_streaming = is_streaming
        self._is_columnar = is_columnar

    def choose(self, piece: Piece) -> Dialect | None:
        """None where the statement could be either, and names a table that neither has."""
        start = _outline(list(islice(_tokens(piece), 8)))
        if _CLICKHOUSE_STARTS.match(start):
            return "clickhouse"
        if not (shared := _SHARED_STARTS.match(start)):
            return "ksql"
        named = shared.group().count(" ")
        if shared["named"] or shared["removal"]:
            name = list(islice(_tokens(piece), named, named + 2))
            return self._by_name(name, ambiguous=not shared["removal"])
        tokens = list(_tokens(piece))
        if _STREAMING_CLAUSES.search(_outline(tokens)):
            return "ksql"
        if shared["create"] and (dialect := _by_definition(list(_outside_parentheses(tokens)))):
            return dialect
        found: Dialect | None = "clickhouse"
        for source, is_nested in _sources(tokens):
            if _outline(source[1:]) == "( ":
                return "clickhouse"  # A table function.
            if found := self._by_name(source, not is_nested and shared["composed"] is None):
                break
        return found

    def _by_name(self, tokens: list[Token], ambiguous: bool) -> Dialect | None:
        """A name that both have is refused if `ambiguous`, and is ClickHouse's otherwise."""
        if tokens and tokens[0].kind == "variable":
            return "ksql"
        if not tokens or tokens[0].kind not in ("word", "quoted"):
            return "clickhouse"
        name = tokens[0]
        if name[:2] in (("word", "TABLE"), ("word", "FUNCTION")) or _outline(tokens[1:2]) == ". ":
            return "clickhouse"
        written = name.text if name.kind == "word" else name.value
        streaming, columnar = self._is_streaming(name.value), self._is_columnar(written)
        if streaming and columnar and ambiguous:
            raise Rejected(
                f"{written} names both a columnar table and the stream or table {name.value}",
                hint=f"write default.{written} (or its database) for the one, "
                f"and {name.value} in that letter case for the other",
                position=name.position,
            )
        return "clickhouse" if columnar else "ksql" if streaming else None


def _tokens(piece: Piece) -> Iterator[Token]:
    """As many tokens as ksqlDB's lexer can read. The rest is ClickHouse's, or a mistake."""
    try:
        yield from tokenize(piece.text, piece.origin)
    except TailraceError:
        return


def _outline(tokens: list[Token]) -> str:
    """Words and symbols, with a mark in place of whatever holds the user's text."""
    marks = {"string": "'", "quoted": "`", "variable": "$"}
    return "".join(marks.get(token.kind, token.value) + " " for token in tokens)


def _sources(tokens: list[Token]) -> Iterator[tuple[list[Token], bool]]:
    """The two tokens after each FROM and JOIN of a SELECT, and whether that is in parentheses."""
    words = _outline(tokens).split(" ")
    given = {words[i] for i in range(len(tokens) - 2) if words[i + 1 : i + 3] == ["AS", "("]}
    # FROM also stands in functions such as EXTRACT, and in IS DISTINCT FROM.
    in_select = [False]
    for place, word in enumerate(words[:-1]):
        if word == "(":
            in_select.append(False)
        elif word == ")" and len(in_select) > 1:
            in_select.pop()
        elif word == "SELECT":
            in_select[-1] = True
        elif word in ("FROM", "JOIN") and in_select[-1]:
            is_source = words[place - 1] not in ("DISTINCT", "ARRAY") and words[place + 1] != "("
            if is_source and words[place + 1] not in given:
                yield tokens[place + 1 : place + 3], len(in_select) > 1


def _outside_parentheses(tokens: list[Token]) -> Iterator[Token]:
    depth = 0
    for token in tokens:
        if depth == 0:
            yield token
        if token.kind == "symbol":
            depth += (token.value == "(") - (token.value == ")")


def _by_definition(outer: list[Token]) -> Dialect | None:
    head = _outline(list(takewhile(lambda token: token[:2] != ("word", "AS"), outer)))
    if " WITH ( " in head:
        return "ksql"
    if re.search(r" (?:ENGINE|ON CLUSTER|ORDER BY|\.) ", head):
        return "clickhouse"
    return None if re.search(r" AS (?:SELECT|WITH|\() ", _outline(outer)) else "clickhouse"
