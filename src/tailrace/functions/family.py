"""Declares functions with decorators.

The Python function gives the name, the parameters' names and the description. A parameter with
a default is optional, and `*values` is variadic. Stack decorators to declare overloads.
An overload with no docstring shares the description of the one before it.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tailrace.functions.signatures import (
    Derived,
    Function,
    Kind,
    Parameter,
    Pattern,
    Template,
    Variant,
)

F = TypeVar("F", bound=Callable[..., Any])


class Family:
    """The functions of one file."""

    def __init__(self, category: str, kind: Kind = "SCALAR") -> None:
        self.category = category
        self.kind = kind
        self.functions: dict[str, Function] = {}

    def function(
        self,
        takes: Sequence[Pattern],
        returns: Pattern | Derived,
        *,
        name: str | None = None,
        description: str | None = None,
        takes_nulls: bool = False,
        volatile: bool = False,
        inline: Template | None = None,
    ) -> Callable[[F], F]:
        def declare(code: F) -> F:
            declared = inspect.signature(code).parameters
            variants = [
                Variant(
                    parameters,
                    returns,
                    description or summary(code),
                    code,
                    typed="types" in declared,
                    takes_nulls=takes_nulls,
                    volatile=volatile,
                    inline=inline,
                )
                for parameters in arities(list(declared.values()), takes)
            ]
            self._add(name or code.__name__.strip("_").upper(), variants)
            return code

        return declare

    def aggregate(
        self,
        name: str,
        takes: Sequence[Pattern],
        returns: Pattern | Derived,
        *,
        options: Sequence[Pattern] = (),
    ) -> Callable[[F], F]:
        """Declares an `Aggregator`. Its `add` names the arguments, and `__init__` the options."""

        def declare(aggregator: F) -> F:
            members = dict(inspect.getmembers(aggregator))
            arguments = list(inspect.signature(members["add"]).parameters.values())[2:]
            settings = list(inspect.signature(aggregator).parameters.values())[1:]
            variants = [
                Variant(values + literals, returns, summary(aggregator), aggregator)
                for values in arities(arguments, takes)
                for literals in arities(settings, options, literal=True)
            ]
            self._add(name, variants)
            return aggregator

        return declare

    def _add(self, name: str, variants: list[Variant]) -> None:
        function = self.functions.setdefault(name, Function(name, self.kind, self.category))
        for variant in variants:
            if function.variants and not variant.description:
                variant = replace(variant, description=function.variants[-1].description)
            function.variants.append(variant)


def summary(code: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join((code.__doc__ or "").strip().split("\n\n")[0].split())


def arities(
    declared: Sequence[inspect.Parameter], types: Sequence[Pattern], literal: bool = False
) -> Iterator[tuple[Parameter, ...]]:
    """The parameters with none of the optional ones, then with one more each time."""
    parameters: tuple[Parameter, ...] = ()
    for each, type in zip(declared, types, strict=False):
        if each.default is not each.empty:
            yield parameters
        variadic = each.kind is each.VAR_POSITIONAL
        parameters += (Parameter(each.name.strip("_"), type, variadic, literal),)
    yield parameters
