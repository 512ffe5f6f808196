"""Whether a new Avro schema can read what an old one wrote, by Avro's rules of resolution."""

from collections.abc import Iterator

from tailrace.formats.avro.schema import NO_DEFAULT, Node

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}


def conflicts(new: Node, old: Node) -> list[str]:
    return list(_conflicts(new, old, "the message", set()))


def _conflicts(new: Node, old: Node, where: str, seen: set[tuple[Node, Node]]) -> Iterator[str]:
    if (new, old) in seen:
        return
    seen.add((new, old))
    readers = new.children if new.kind == "union" else [new]
    for written in old.children if old.kind == "union" else [old]:
        reader = next((option for option in readers if _resolves(option, written)), None)
        if reader is None:
            yield f"{where} can no longer be {written.label}"
        elif reader.kind == "record":
            yield from _member_conflicts(reader, written, seen)
        elif reader.children:
            yield from _conflicts(reader.children[0], written.children[0], where, seen)
        elif lost := set(written.symbols) - set(reader.symbols):
            yield f"{where} can no longer be {', '.join(sorted(lost))}"


def _member_conflicts(new: Node, old: Node, seen: set[tuple[Node, Node]]) -> Iterator[str]:
    before = {member.name: member.node for member in old.members}
    for member in new.members:
        name = next((name for name in (member.name, *member.aliases) if name in before), None)
        if name is not None:
            yield from _conflicts(member.node, before[name], f"field {member.name}", seen)
        elif member.default is NO_DEFAULT:
            yield f"the new field {member.name} has no default"


def _resolves(new: Node, old: Node) -> bool:
    same = (new.kind, new.label, new.size) == (old.kind, old.label, old.size)
    return same or new.kind in _PROMOTIONS.get(old.kind, ())
