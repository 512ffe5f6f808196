"""What a function takes and gives. A pattern is an SQL type that may have blanks in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tailrace.schema import SqlType

Kind = Literal["SCALAR", "AGGREGATE", "TABLE"]


@dataclass(frozen=True)
class Generic:
    """Stands for one type throughout a signature: the widest of those that it meets."""

    name: str
    only: Literal["scalars", "decimals"] | None = None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class AnyType:
    """Any type, whatever the other arguments are."""

    def __str__(self) -> str:
        return "ANY"


@dataclass(frozen=True)
class ArrayOf:
    item: "Pattern"

    def __str__(self) -> str:
        return f"ARRAY<{self.item}>"


@dataclass(frozen=True)
class MapOf:
    key: "Pattern"
    value: "Pattern"

    def __str__(self) -> str:
        return f"MAP<{self.key}, {self.value}>"


@dataclass(frozen=True)
class LambdaOf:
    parameters: tuple["Pattern", ...]
    result: "Pattern"

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.parameters))}) => {self.result}"


@dataclass(frozen=True)
class IntervalUnit:
    """A bare word such as DAYS. The function receives its name."""

    def __str__(self) -> str:
        return "UNIT"


@dataclass(frozen=True)
class Checked:
    """A STRING in a small language. A literal that `check` cannot read is refused when planned."""

    check: Callable[[str], object]

    def __str__(self) -> str:
        return "STRING"


Pattern = SqlType | Generic | AnyType | ArrayOf | MapOf | LambdaOf | IntervalUnit | Checked


@dataclass(frozen=True)
class Derived:
    """A result type that is worked out from the arguments' types."""

    shown: str
    derive: Callable[[Sequence[Any]], SqlType]

    def __str__(self) -> str:
        return self.shown


T, U, K, V = Generic("T"), Generic("U"), Generic("K"), Generic("V")
SCALAR = Generic("SCALAR", only="scalars")
DECIMAL = Generic("DECIMAL", only="decimals")
ANY = AnyType()
UNIT = IntervalUnit()


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Pattern
    variadic: bool = False
    literal: bool = False
    """An aggregate's option, which is fixed for the query."""

    def __str__(self) -> str:
        return f"{self.name} {self.type}{'...' if self.variadic else ''}"


Template = str | Callable[[int], str | None]
"""Python source with `{0}`, `{1}`... for the arguments, or a maker of it from their number.

`{call}` stands for a call of the function itself, for arguments that the source cannot handle.
"""


@dataclass(frozen=True)
class Variant:
    """One signature of a function, with its code."""

    parameters: tuple[Parameter, ...]
    returns: Pattern | Derived
    """For a table function, the type of each row's value."""
    description: str
    implementation: Callable[..., Any]
    """The function, or an aggregate's `Aggregator` class."""
    typed: bool = False
    """The function also takes its arguments' SQL types, as the keyword `types`."""
    takes_nulls: bool = False
    """Otherwise a NULL argument gives NULL, without a call."""
    volatile: bool = False
    """Equal arguments may give different results."""
    inline: Template | None = None
    """Does what the function does without calling it, and never raises."""


@dataclass
class Function:
    name: str
    kind: Kind
    category: str
    path: str = "internal"
    variants: list[Variant] = field(default_factory=list)

    @property
    def description(self) -> str:
        return " ".join(dict.fromkeys(v.description for v in self.variants if v.description))

    def signatures(self) -> list[str]:
        return [f"{self.name}({', '.join(map(str, v.parameters))})" for v in self.variants]
