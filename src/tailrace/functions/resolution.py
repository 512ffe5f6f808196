"""Picks the variant of a function that a call means: the one that needs the least widening."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.errors import Rejected
from tailrace.functions import signatures as patterns
from tailrace.functions.signatures import Function, IntervalUnit, Parameter, Pattern, Variant
from tailrace.functions.widening import TIMES, as_decimal, is_scalar, rank, widest
from tailrace.schema import STRING, ArrayType, DecimalType, MapType, SqlType

_PARSE_COST = 10
_SIGNATURES_IN_HINT = 8


@dataclass(frozen=True)
class LambdaArgument:
    arity: int
    result: Callable[[tuple[SqlType, ...]], SqlType | None]
    """The type of its body, given those of its parameters."""

    def __str__(self) -> str:
        return f"a lambda of {self.arity}"


Argument = SqlType | LambdaArgument | IntervalUnit | None
"""None is a bare NULL."""


@dataclass(frozen=True)
class Resolved:
    variant: Variant
    parameters: tuple[Parameter, ...]
    """One for each argument."""
    types: tuple[SqlType | None, ...]
    """What each argument, or a lambda's body, must be converted to."""
    returns: SqlType
    cost: int

    def callable(self) -> Callable[..., Any]:
        code = self.variant.implementation
        return partial(code, types=self.types) if self.variant.typed else code


def resolve(function: Function, arguments: Sequence[Argument]) -> Resolved:
    fitting = [fit for variant in function.variants if (fit := _Fit().of(variant, arguments))]
    given = ", ".join("NULL" if each is None else str(each) for each in arguments)
    if not fitting:
        accepted = "; ".join(function.signatures()[:_SIGNATURES_IN_HINT])
        raise Rejected(f"{function.name} does not take ({given})", hint=f"it takes {accepted}")
    best = min(fitting, key=lambda fit: fit.cost)
    rivals = [fit for fit in fitting if fit.cost == best.cost and fit.returns != best.returns]
    if rivals:
        raise Rejected(
            f"{function.name}({given}) could give {best.returns} or {rivals[0].returns}",
            hint="CAST the arguments to the type that you mean",
        )
    return best


class _Fit:
    """An attempt to fit arguments to one variant."""

    def __init__(self) -> None:
        self._generics: dict[patterns.Generic, SqlType] = {}
        self._cost = 0

    def of(self, variant: Variant, arguments: Sequence[Argument]) -> Resolved | None:
        parameters = _spread(variant.parameters, len(arguments))
        if parameters is None:
            return None
        pairs = [(p.type, argument) for p, argument in zip(parameters, arguments, strict=True)]
        if not all(self._accepts(pattern, argument) for pattern, argument in pairs):
            return None
        types = tuple(self._target(pattern, argument) for pattern, argument in pairs)
        if isinstance(variant.returns, patterns.Derived):
            returns = None if None in types else variant.returns.derive(types)
        else:
            returns = self._filled(variant.returns)
        return Resolved(variant, parameters, types, returns, self._cost) if returns else None

    def _accepts(self, pattern: Pattern, argument: Argument) -> bool:
        if isinstance(pattern, patterns.LambdaOf) or isinstance(argument, LambdaArgument):
            return self._accepts_lambda(pattern, argument)
        if isinstance(pattern, IntervalUnit) or isinstance(argument, IntervalUnit):
            return pattern == argument
        return argument is None or self._accepts_type(pattern, argument)

    def _accepts_lambda(self, pattern: Pattern, argument: Argument) -> bool:
        if not (isinstance(pattern, patterns.LambdaOf) and isinstance(argument, LambdaArgument)):
            return False
        inputs = tuple(type for each in pattern.parameters if (type := self._filled(each)))
        if not len(inputs) == len(pattern.parameters) == argument.arity:
            return False
        # The body was typed with the generics as they stand, so it may not widen them.
        wanted, result = self._filled(pattern.result), argument.result(inputs)
        if result is None:
            return wanted is not None
        if wanted is None:
            return self._accepts_type(pattern.result, result)
        return widest(wanted, result) == wanted

    def _accepts_type(self, pattern: Pattern, type: SqlType) -> bool:
        match pattern, type:
            case patterns.AnyType(), _:
                return True
            case patterns.Checked(), _:
                return type == STRING
            case patterns.Generic() as generic, _:
                return self._accepts_generic(generic, type)
            case patterns.ArrayOf(wanted), ArrayType(item):
                return self._accepts_type(wanted, item)
            case patterns.MapOf(wanted_key, wanted), MapType(key, value):
                return self._accepts_type(wanted_key, key) and self._accepts_type(wanted, value)
            case _ if type == STRING and pattern in TIMES:
                self._cost += _PARSE_COST
                return True
        if not isinstance(pattern, SqlType):
            return False
        if 0 <= rank(type) <= rank(pattern):
            self._cost += rank(pattern) - rank(type)
            return True
        self._cost += pattern != type
        return widest(pattern, type) == pattern

    def _accepts_generic(self, generic: patterns.Generic, type: SqlType) -> bool:
        if generic.only == "scalars" and not is_scalar(type):
            return False
        if generic.only == "decimals" and not isinstance(type, DecimalType):
            if rank(type) not in (0, 1):
                return False
            self._cost += rank(as_decimal(type)) - rank(type)
            type = as_decimal(type)
        wider = widest(self._generics.get(generic, type), type)
        if wider:
            self._generics[generic] = wider
        return wider is not None

    def _target(self, pattern: Pattern, argument: Argument) -> SqlType | None:
        return self._filled(pattern) or (argument if isinstance(argument, SqlType) else None)

    def _filled(self, pattern: Pattern) -> SqlType | None:
        match pattern:
            case patterns.Generic():
                return self._generics.get(pattern)
            case patterns.ArrayOf():
                item = self._filled(pattern.item)
                return ArrayType(item) if item else None
            case patterns.MapOf():
                key, value = self._filled(pattern.key), self._filled(pattern.value)
                return MapType(key, value) if key and value else None
            case patterns.LambdaOf():
                return self._filled(pattern.result)
            case patterns.Checked():
                return STRING
            case patterns.AnyType() | IntervalUnit():
                return None
        return pattern


def _spread(parameters: tuple[Parameter, ...], count: int) -> tuple[Parameter, ...] | None:
    """One parameter for each of `count` arguments, the variadic one repeated to fill."""
    for at, parameter in enumerate(parameters):
        if parameter.variadic and count >= len(parameters) - 1:
            repeats = count - len(parameters) + 1
            return parameters[:at] + (parameter,) * repeats + parameters[at + 1 :]
    return parameters if count == len(parameters) else None
