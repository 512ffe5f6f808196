"""Keeps the column types of version 1's plans, where a function now gives a wider type.

Each such call gets its present type, and a cast back to the one that it was planned with.
"""

from typing import Any

import msgspec

from tailrace.functions import load_registry
from tailrace.functions.resolution import resolve
from tailrace.plan.expressions import Expression

Json = dict[str, Any]

_ROUNDING = ("CEIL", "FLOOR", "ROUND")
_SUMS = ("SUM", "SUM_LIST")


def with_old_types(plan: Json) -> Json:
    converted: Json = _rewritten(plan)
    return converted


def _rewritten(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_rewritten, part))
    if not isinstance(part, dict):
        return part
    part = {name: _rewritten(value) for name, value in part.items()}
    if part.get("node") == "call" and part["function"] in _ROUNDING:
        return _cast(part, _present_type(part))
    if part.get("type") in ("filter", "project"):
        _read_sums(part)
    return part


def _read_sums(step: Json) -> None:
    """An aggregate was read by a projection, with at most HAVING's filter between them."""
    below = step["input"]
    if step["type"] == "project" and below["type"] == "filter":
        below = below["input"]
    if below["type"] != "aggregate":
        return
    first = len(below["key"]) + len(below.get("carried", ()))
    sums = {at: call for at, call in enumerate(below["calls"], first) if call["function"] in _SUMS}
    for call in sums.values():
        call["type"] = _present_type(call)

    def read(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(read, part))
        if not isinstance(part, dict):
            return part
        if part.get("node") == "columnat" and part["index"] in sums:
            return _cast(part, sums[part["index"]]["type"])
        return {name: read(value) for name, value in part.items()}

    field = "predicate" if step["type"] == "filter" else "columns"
    step[field] = read(step[field])


def _present_type(call: Json) -> Any:
    arguments = msgspec.convert(call["arguments"], list[Expression])
    resolved = resolve(load_registry().get(call["function"]), [each.type for each in arguments])
    return msgspec.to_builtins(resolved.returns)


def _cast(node: Json, present: Json) -> Json:
    if node["type"] == present:
        return node
    operand = node | {"type": present}
    return {"node": "cast", "operand": operand, "type": node["type"], "written": True}
