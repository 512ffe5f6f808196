"""Pieces of generated source, and the names that they share.

No text of the user's is ever in the source: strings are bound to names. Until a piece is placed,
column 3 is spelled `_xc3`, so that any piece can be moved into a function of its own.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.functions.failures import note_failure

_COLUMN = re.compile(r"\b_xc(\d+)\b")
_INPUT = re.compile(r"\b_x([cv])(\d+)\b")
_SIMPLE = re.compile(r"\w+|\(-?[\d.]+\)")


@dataclass(frozen=True)
class Code:
    """A Python expression that needs no parentheses around it."""

    source: str
    nullable: bool = True
    fails: bool = False
    """It may raise."""
    known: bool = False
    """It is the constant `value`."""
    value: Any = None
    label: str = ""
    """What to call it if it fails."""

    @property
    def simple(self) -> bool:
        """It may be repeated at no cost."""
        return _SIMPLE.fullmatch(self.source) is not None

    def __str__(self) -> str:
        return self.source


NULL = Code("None", known=True)


def column(index: int) -> Code:
    return Code(f"_xc{index}")


def variable(number: int) -> Code:
    return Code(f"_xv{number}")


def placed(code: Code, columns: Sequence[str]) -> str:
    return _COLUMN.sub(lambda found: columns[int(found[1])], code.source)


def any_fails(codes: Sequence[Code]) -> bool:
    return any(code.fails for code in codes)


def listed(codes: Sequence[object]) -> str:
    return ", ".join(map(str, codes))


class Names:
    """The globals of generated code. Every name that it makes starts with `_x`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self._bound: dict[int, str] = {}
        self._temporaries = 0

    def bind(self, value: object) -> str:
        if id(value) not in self._bound:
            self._bound[id(value)] = name = f"_xk{len(self.namespace)}"
            self.namespace[name] = value
        return self._bound[id(value)]

    def constant(self, value: object) -> Code:
        if value is None:
            return NULL
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return Code(f"({value!r})", nullable=False, known=True, value=value)
        return Code(self.bind(value), nullable=False, known=True, value=value)

    def temporary(self) -> str:
        self._temporaries += 1
        return f"_xt{self._temporaries}"

    def once(self, code: Code) -> tuple[str, str]:
        """Source that evaluates the code, and source that then reads its value again."""
        if code.simple:
            return code.source, code.source
        name = self.temporary()
        return f"({name} := {code})", name

    def unless_null(
        self, operands: Sequence[Code], build: Callable[..., str], otherwise: str = "None"
    ) -> str:
        """Source for `build(*operands)`, or for `otherwise` if one is None. Each is run once."""
        if any(each.source == "None" for each in operands):
            return otherwise
        uses = [(each.source,) * 2 if each.known else self.once(each) for each in operands]
        tests = [
            f"{first} is not None"
            for each, (first, again) in zip(operands, uses, strict=True)
            if each.nullable or first != again
        ]
        body = build(*[again for _, again in uses])
        if not tests:
            return f"({body})"
        if otherwise == "False":
            return f"({' and '.join(tests)} and {body})"
        return f"({body} if {' and '.join(tests)} else {otherwise})"

    def outlined(self, code: Code, variables: int, guard: bool = False) -> Code:
        """A call of a new function that holds the code. With `guard`, a failure gives None."""
        inputs = {
            found[0]: None
            for found in _INPUT.finditer(code.source)
            if found[1] == "c" or int(found[2]) < variables
        }
        body = [f"return {code}"]
        if guard:
            body = self.attempt("return", code.source, code.label)
        function = self.define(", ".join(inputs), body)
        call = f"{self.bind(function)}({', '.join(inputs)})"
        return Code(call, nullable=code.nullable or guard, fails=code.fails and not guard)

    def attempt(self, start: str, source: str, label: str) -> list[str]:
        """Lines that end a statement with the source, or with None once its failure is noted."""
        noted = f"{self.bind(note_failure)}({self.bind(label)}, _xe)"
        return ["try:", f"    {start} {source}", "except Exception as _xe:", f"    {start} {noted}"]

    def define(self, parameters: str, body: Sequence[str]) -> Callable[..., Any]:
        source = "\n    ".join([f"def expression({parameters}):", *body])
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(source, "<expression>", "exec"), self.namespace, defined)
        return defined["expression"]
