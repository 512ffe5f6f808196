"""Text to ClickHouse's own tree and back, by asking ClickHouse."""

import json
import re
from functools import cached_property, lru_cache

from tailrace.warehouse.failures import ClickHouseError, failure, syntax_error
from tailrace.warehouse.names import decode, encode, literal
from tailrace.warehouse.store import Store
from tailrace.warehouse.syntax.lexer import position_at
from tailrace.warehouse.syntax.trees import Tree, call, children, find, walk
from tailrace.warehouse.syntax.typos import find_typo

MAX_DEPTH = 500
"""Levels of a tree. A call or an operator takes two, and a subquery about seven."""

_CACHED_LENGTH = 4096
SIZES = {"max_query_size": 1 << 30, "max_ast_elements": 1_000_000}
"""ClickHouse's limits on size are lifted: ours apply, to the text that the user sent."""
_UNSERIALIZABLE = re.compile(r"AST node of type '([A-Za-z]+)")


class Parser:
    """Thread-safe. Each call returns a tree of its own, which the caller may change."""

    def __init__(self, store: Store) -> None:
        self._connection = store.connect(SIZES | {"max_ast_depth": MAX_DEPTH, "max_threads": 1})
        self._cached = lru_cache(maxsize=2048)(self._ask)

    def parse(self, sql: str) -> Tree:
        """Exactly one statement, without inline data."""
        try:
            tree: Tree = json.loads(self._call("parseQueryToJSON", sql), parse_int=_integer)
        except ClickHouseError as error:
            raise self._located(error, sql) from None
        except RecursionError:
            raise failure("TOO_DEEP_AST", "the statement is nested too deeply") from None
        for node in walk(tree):
            # A whole float is written as an integer, and a large one is then not read back.
            if node.get("field_type") == "Float64" and isinstance(node["value"], int):
                node["value"] = float(node["value"])
        return tree

    def format(self, tree: Tree) -> str:
        return self._call("formatQueryFromJSON", json.dumps(tree, ensure_ascii=False))

    def expression(self, sql: str) -> Tree:
        return children(find(self.parse(f"SELECT {sql}"), "SelectQuery")[0]["select"])[0]

    def format_expression(self, expression: Tree) -> str:
        tree = self.parse("SELECT f()")
        find(tree, "Function")[0].update(call("f", expression))
        return self.format(tree).removeprefix("SELECT f(").removesuffix(")")

    def _located(self, error: ClickHouseError, sql: str) -> ClickHouseError:
        if kind := _UNSERIALIZABLE.search(error.message):
            what = kind[1].removeprefix("AST")
            message = f"the SQL guard cannot check {what}, so it is refused"
            return failure("NOT_IMPLEMENTED", message)
        if found := _syntax_error(error, sql):
            error.message, index = found
            error.position, error.sql = position_at(sql, index), sql
            if typo := find_typo(sql, index, self._keywords, self._fails_at):
                written = sql[typo.token.start : typo.token.end]
                error.message, error.hint = (
                    f"Syntax error at {written}",
                    f"did you mean {typo.keyword}?",
                )
                error.position = position_at(sql, typo.token.start, len(written))
        return error

    @cached_property
    def _keywords(self) -> frozenset[str]:
        phrases = self._connection.rows("SELECT upper(keyword) FROM system.keywords")
        return frozenset(word for (phrase,) in phrases for word in phrase.split())

    def _fails_at(self, sql: str) -> int | None:
        try:
            self._ask("formatQuery", sql)
        except ClickHouseError as error:
            found = _syntax_error(error, sql)
            return found[1] if found else 0
        return None

    def _call(self, function: str, text: str) -> str:
        return (self._cached if len(text) <= _CACHED_LENGTH else self._ask)(function, text)

    def _ask(self, function: str, text: str) -> str:
        # As a column's value, the text stays out of error messages and column names.
        sql = f"SELECT {function}(t) FROM values('t String', {literal(encode(text))})"
        return decode(self._connection.query(sql, "RawBLOB"))


def _integer(digits: str) -> int | float:
    return -0.0 if digits == "-0" else int(digits)


def _syntax_error(error: ClickHouseError, sql: str) -> tuple[str, int] | None:
    """Its short form, and the character that it is at."""
    found = syntax_error(error.message)
    return found and (found[0], len(decode(encode(sql)[: found[1]])))
