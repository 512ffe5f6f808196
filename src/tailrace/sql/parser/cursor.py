"""The parser's place in a statement, and the errors that say what it expected there."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tailrace.errors import LimitExceeded, Position, Rejected, did_you_mean
from tailrace.sql.lexer import RESERVED, Token
from tailrace.sql.limits import MAX_NESTING, MAX_QUERY_NESTING
from tailrace.sql.tree import Node, Select
from tailrace.sql.walking import below

T = TypeVar("T")
S = TypeVar("S", bound=str)


class Cursor:
    """Reads tokens only as they are needed, so that a refusal comes at once."""

    def __init__(self, tokens: Iterator[Token], query: Callable[["Cursor"], Select]) -> None:
        """`query` is the rule for a subquery, which the rules for expressions cannot import."""
        self._query = query
        self._query_starts: list[int] = []
        """For each query around this place, the depth at which it began."""
        self._tokens = tokens
        self._ahead: deque[Token] = deque()
        self._depth = 0
        self._tried: list[str] = []
        self.token = self._last = next(tokens)
        self.consumed = 0
        self.lambda_parameters: tuple[str, ...] = ()

    def peek(self, distance: int) -> Token:
        if distance == 0:
            return self.token
        while len(self._ahead) < distance:
            self._ahead.append(next(self._tokens, self._ahead[-1] if self._ahead else self.token))
        return self._ahead[distance - 1]

    def advance(self) -> Token:
        self._last = self.token
        self.token = self._ahead.popleft() if self._ahead else next(self._tokens, self.token)
        self._tried = []
        self.consumed += 1
        return self._last

    def at(self, *sequence: str, skip: int = 0) -> bool:
        """Whether these keywords and symbols come next."""
        for distance, value in enumerate(sequence, skip):
            token = self.peek(distance)
            if token.value != value or token.kind not in ("word", "symbol"):
                return False
        return True

    def accept(self, *sequence: str) -> bool:
        if not self.at(*sequence):
            self._tried.append(sequence[0])
            return False
        for _ in sequence:
            self.advance()
        return True

    def accept_any(self, choices: Iterable[S]) -> S | None:
        return next((choice for choice in choices if self.accept(choice)), None)

    def expect(self, *sequence: str) -> None:
        for value in sequence:
            if not self.accept(value):
                raise self.unexpected(value if value.isalpha() else f"'{value}'")

    def expect_any(self, *choices: S) -> S:
        if (choice := self.accept_any(choices)) is None:
            raise self.unexpected(f"{', '.join(choices[:-1])} or {choices[-1]}")
        return choice

    def finish(self) -> None:
        ended = self.accept(";")
        if self.token.kind != "end":
            raise self.unexpected("only one statement" if ended else "the end of the statement")

    def at_name(self, skip: int = 0) -> bool:
        token = self.peek(skip)
        return token.kind == "quoted" or (token.kind == "word" and token.value not in RESERVED)

    def name(self, what: str = "a name") -> str:
        if self.token.kind == "word" and self.token.value in RESERVED:
            word = self.token.value
            raise self.unexpected(what, f"{word} is reserved; as a name, write `{word}`")
        return self.any_name(what)

    def any_name(self, what: str = "a name") -> str:
        """A name in a place where a reserved word can mean nothing else."""
        if self.token.kind not in ("word", "quoted"):
            raise self.unexpected(what)
        if not self.token.value:
            raise Rejected("a name cannot be empty", position=self.token.position)
        return self.advance().value

    def string(self, what: str = "a string in single quotes") -> str:
        if self.token.kind != "string":
            raise self.unexpected(what)
        return self.advance().value

    def separated(self, rule: Callable[["Cursor"], T]) -> tuple[T, ...]:
        items = [rule(self)]
        while self.accept(","):
            items.append(rule(self))
        return tuple(items)

    def until(self, closing: str, rule: Callable[["Cursor"], T]) -> tuple[T, ...]:
        """A list, which may be empty, and the symbol that closes it."""
        items = () if self.at(closing) else self.separated(rule)
        self.expect(closing)
        return items

    def since(self, start: Position) -> Position:
        """From `start` to the last token read, if they share a line."""
        end = self._last.position
        if end.line != start.line:
            return start
        return Position(start.line, start.column, end.column + end.length - start.column)

    @contextmanager
    def nested(self) -> Iterator[bool]:
        """One level deeper. Tells whether it is the outermost."""
        if self._depth >= MAX_NESTING:
            raise too_deep(self.token.position)
        self._depth += 1
        yield self._depth == 1 + max(self._query_starts, default=0)
        self._depth -= 1

    def at_query(self, skip: int = 0) -> bool:
        return self.at("SELECT", skip=skip) or self.at("WITH", skip=skip)

    def subquery(self) -> Select:
        """A query in brackets."""
        if len(self._query_starts) == MAX_QUERY_NESTING:
            message = f"queries may be nested at most {MAX_QUERY_NESTING} deep"
            raise LimitExceeded(message, position=self.token.position)
        self.expect("(")
        outer, self.lambda_parameters = self.lambda_parameters, ()
        with self.nested():
            self._query_starts.append(self._depth)
            query = self._query(self)
            self._query_starts.pop()
        self.lambda_parameters = outer
        self.expect(")")
        return query

    def unexpected(self, wanted: str, hint: str | None = None) -> Rejected:
        token = self.token
        found = "the statement ends" if token.kind == "end" else f"found {_shown(token)}"
        if hint is None and token.kind == "word":
            hint = did_you_mean(token.value, set(self._tried) - {token.value})
        return Rejected(f"expected {wanted}, but {found}", hint=hint, position=token.position)


def too_deep(position: Position | None) -> LimitExceeded:
    return LimitExceeded(f"this is nested more than {MAX_NESTING} levels deep", position=position)


def check_depth(root: Node) -> None:
    if deepest := below(root, MAX_NESTING):
        raise too_deep(deepest[0].position)


def _shown(token: Token) -> str:
    text = token.text if len(token.text) <= 40 else token.text[:37] + "..."
    return f"'{text}'" if token.kind == "symbol" else text
