"""Finds the ClickHouse commands that a node with no data can do without."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.cluster.commands.execution import ColumnarCommand
from tailrace.cluster.replication.mutations import changes_only_rows, changes_table
from tailrace.errors import TailraceError
from tailrace.warehouse.names import TableName, decode
from tailrace.warehouse.syntax import extensions, trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.statements import bind_identifiers, subjects
from tailrace.warehouse.syntax.trees import Tree

_WORD = re.compile(r"\w+")


class _Read(NamedTuple):
    tree: Tree
    subjects: tuple[TableName, ...]
    strings: set[str]
    """Every name and text in it. Whatever it uses is named in one of them."""
    words: set[str]


def needed(commands: Iterable[tuple[int, ColumnarCommand]], parser: Parser) -> set[int]:
    """The numbers of all but changes to rows, and the whole lives of objects that nothing used.

    A new node's replicas get their rows from other nodes, and its other tables start empty.
    """
    kept, unreadable = dict[int, _Read](), set[int]()
    for number, command in commands:
        try:
            tree = extensions.read(decode(command.text).rstrip(), parser)
            bind_identifiers(tree, command.session().parameters)
        except TailraceError:
            unreadable.add(number)
            continue
        if not (changes_table(tree) and changes_only_rows(tree)):
            values = (value for node in trees.walk(tree) for value in node.values())
            strings = {value for value in values if isinstance(value, str)}
            words = set(_WORD.findall(" ".join(strings)))
            kept[number] = _Read(tree, subjects(tree, command.database), strings, words)
    while not unreadable and _forget_dropped(kept):
        pass
    return kept.keys() | unreadable


def _forget_dropped(kept: dict[int, _Read]) -> bool:
    """Says whether it did. An object may then have lost its last user."""
    lives, spent = dict[TableName, list[int]](), list[int]()
    # Of a name that may already be taken, a CREATE may not be the beginning.
    unknown, is_free = set[TableName](), True
    for number, command in kept.items():
        tree, own = command.tree, command.subjects[0] if len(command.subjects) == 1 else None
        if own and not own.name:
            own = None
        for name in [name for name in lives if name != own and _mentions(command, name)]:
            unknown.add(name)
            del lives[name]
        if own is None:
            unknown.update(command.subjects)
            is_free &= tree["type"] != "RenameQuery" or not tree.get("database")
        elif tree["type"] == "DropQuery" and tree["kind"] == "Drop":
            spent += [*lives.pop(own), number] if own in lives else []
            unknown.discard(own)
        elif own in lives:
            lives[own].append(number)
        elif _makes(tree) and is_free and own not in unknown:
            lives[own] = [number]
        else:
            unknown.add(own)
    for number in spent:
        del kept[number]
    return bool(spent)


def _makes(tree: Tree) -> bool:
    return tree["type"] == "CreateQuery" and not tree.get("attach")


def _mentions(command: _Read, name: TableName) -> bool:
    """A name may also be a part of a text, such as a dictionary's query, or match a merge's."""
    if (name.database, "") in command.subjects or command.words & {"Merge", "merge"}:
        return True
    if _WORD.fullmatch(name.name):
        return name.name in command.words
    return any(name.name in text for text in command.strings)
