"""The functions of the ksqlDB dialect, and the rules for values that they share with operators.

A family of functions is one file in `scalar/` or `aggregate/`. `signatures` is how one is
declared, `resolution` picks the variant that a call means, and `registry` finds one by name.
"""

from tailrace.functions.registry import Registry, load_registry
from tailrace.functions.signatures import Function, Variant

__all__ = ["Function", "Registry", "Variant", "load_registry"]
