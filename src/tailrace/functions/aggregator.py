"""What an aggregate function is: a fold whose state MessagePack can store."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tailrace.schema import SqlType


@dataclass(frozen=True)
class Setup:
    """What an aggregator is told about its call, ahead of the options."""

    types: tuple[SqlType | None, ...]
    limit: int | None = None
    undoes: bool = True
    """False promises that `undo` is never called, which lets some keep a smaller state."""


BY_COUNTED_VALUES = ("MIN", "MAX", "TOPK", "TOPKDISTINCT", "COUNT_DISTINCT", "COLLECT_SET")
"""They cannot take a row back by themselves, so a table's values are counted for them."""


class Aggregator(ABC):
    """`add`, `undo` and `merge` return the new state, may change the old one, and never raise.

    A state is made of SQL values, lists and dicts. No part of it that changes is in a result.
    """

    limit_property: ClassVar[str | None] = None
    """The property that sets `Setup.limit`."""

    add: Callable[..., Any]
    """Takes the state and a row's arguments, which may be None."""
    undo: Callable[..., Any] | None = None
    """Takes back an `add`. Without it, the function cannot aggregate a table."""

    inline_add: str | None = None
    inline_undo: str | None = None
    """Statements on `{state}` and a `{value}` that is not None, with `{temporary}` to spare.

    They do what the methods do, and `{call}` stands for a call of the method. An aggregator that
    has them ignores NULL, and its first state is a constant.
    """
    inline_result: str = "{state}"
    """Likewise an expression for `result`. It is used only if there is an `inline_add`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def initial(self) -> Any: ...

    @abstractmethod
    def merge(self, earlier: Any, later: Any) -> Any:
        """Joins the states of two sessions."""

    def result(self, state: Any) -> Any:
        return state
