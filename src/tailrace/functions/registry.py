"""Finds functions by name: the built-in ones, and those of the user's module."""

import pkgutil
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib import import_module

from tailrace.errors import ConfigError, NotFound, did_you_mean
from tailrace.functions.signatures import Function, Kind

_PACKAGES = ("scalar", "aggregate")


class Registry:
    def __init__(self, functions: Iterable[Function]) -> None:
        self._functions: dict[str, Function] = {}
        for function in functions:
            if self._functions.setdefault(function.name, function) is not function:
                raise ConfigError(
                    f"{function.path} defines {function.name}, but that name is taken",
                    hint="give the function another name",
                )

    def kind(self, name: str) -> Kind | None:
        function = self._functions.get(name.upper())
        return function.kind if function else None

    def get(self, name: str) -> Function:
        if function := self._functions.get(name.upper()):
            return function
        raise NotFound(f"there is no function {name}", hint=did_you_mean(name, self._functions))

    def functions(self) -> list[Function]:
        return [self._functions[name] for name in sorted(self._functions)]


@lru_cache(maxsize=16)
def load_registry(module: str = "") -> Registry:
    """The built-in functions, with those of `module`: an importable name or a .py file."""
    if not module:
        return Registry(_built_in())
    from tailrace.functions.user import user_functions

    return Registry([*_built_in(), *user_functions(module)])


def _built_in() -> Iterator[Function]:
    for name in _PACKAGES:
        package = import_module(f"tailrace.functions.{name}")
        for file in pkgutil.iter_modules(package.__path__):
            yield from import_module(f"{package.__name__}.{file.name}").family.functions.values()
