"""What a later Avro schema says about records of an earlier one: new names, and defaults."""

from typing import Any

from tailrace.formats.avro.schema import NO_DEFAULT, Member, Node
from tailrace.formats.avro.writer import default_bytes


class Resolved(dict[str, Any]):
    """A record as it was written, with the values that it implies for fields that it lacks."""

    __slots__ = ("implied",)

    def __init__(self, written: dict[str, Any], implied: dict[str, Any]) -> None:
        super().__init__(written)
        self.implied = implied


def resolve(written: Node, later: Node) -> None:
    """Gives the members of `written` their later names as aliases, and adds the absent ones."""
    _resolve(written, later, set())


def _resolve(written: Node, later: Node, seen: set[Node]) -> None:
    for old in written.branches:
        new = next((branch for branch in later.branches if _is_same_type(old, branch)), None)
        if new is None or old in seen:
            continue
        seen.add(old)
        if old.kind == "record":
            _resolve_members(old, new, seen)
        elif old.children:
            _resolve(old.children[0], new.children[0], seen)


def _is_same_type(old: Node, new: Node) -> bool:
    return old.kind == new.kind and old.label in (new.label, *new.aliases)


def _resolve_members(old: Node, new: Node, seen: set[Node]) -> None:
    before = {member.name: member for member in old.members}
    for member in new.members:
        if name := next((n for n in (member.name, *member.aliases) if n in before), None):
            before[name].aliases += (member.name,) if name != member.name else ()
            _resolve(before[name].node, member.node, seen)
        elif member.default is not None and member.default is not NO_DEFAULT:
            constant = default_bytes(member.node, member.default)
            if constant is not None:
                old.absent.append(Member(member.name, member.node, constant=constant))
