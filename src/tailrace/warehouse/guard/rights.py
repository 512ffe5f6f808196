"""Refuses a statement that names a table which its user has no right to.

A view, a dictionary, a Merge or a Distributed table reads with the rights of the admin who made it.
`streams.<name>` is checked as its name is resolved, and a system table's rows as they are read.
"""

from collections.abc import Collection
from typing import NamedTuple

from tailrace.rights import ANY, READ_ALL, Rights, lacking
from tailrace.warehouse.catalog.snapshot import Catalog
from tailrace.warehouse.guard.allowed import TABLE_FUNCTIONS_OF_NO_SOURCE
from tailrace.warehouse.guard.sources import RESERVED_DATABASES, name_argument
from tailrace.warehouse.names import STREAMS, TableName
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.references import IN_FUNCTION, LOOKUPS, references
from tailrace.warehouse.syntax.statements import effect_of, subjects
from tailrace.warehouse.syntax.trees import Tree


class Reader(NamedTuple):
    """Whose statement is checked."""

    rights: Rights = READ_ALL
    temporary: Collection[str] = ()
    """The tables that their session holds."""


def may_write(tree: Tree, database: str, rights: Rights) -> bool:
    """Whether it changes rows that a user who is no admin may change. Raises if it is others'."""
    named = subjects(tree, database)
    if not rights.writable or effect_of(tree) != "write" or not named or "out_file" in tree:
        return False
    for name in named:
        if name.database != STREAMS:
            rights.require_write(*name)
    return True


class ReadCheck:
    def __init__(self, reader: Reader, database: str, catalog: Catalog) -> None:
        self._rights, self._temporary = reader
        self._database = database
        self._catalog = catalog
        self._current = "default" if database in RESERVED_DATABASES else database
        """The database in which chDB runs the statement."""
        self._homes = {self._current, "default"}
        """Where a bare name may be looked up, as a shard or a mutation does."""

    def statement(self, tree: Tree) -> None:
        match tree:
            case {"type": "Inspect", "object": "DATABASE"}:
                for name in trees.find(tree, "TableIdentifier"):
                    if not self._rights.sees(name["name"]):
                        raise lacking("read", f"the database {name['name']}")
                return
            case {"type": "ShowTablesQuery"} if tree.get("dictionaries") or tree.get("merges"):
                self._rights.require_unlimited("list these, other than from their system table")
            case {"type": "UseQuery" | "CreateQuery"}:
                pass
            case _:
                for subject in subjects(tree, self._database):
                    self._table(TableName(subject.database, subject.name or ANY))
                    self._homes.add(subject.database)
        for reference in references(tree, self._database, self._temporary):
            self._table(reference.name)
        for node in trees.walk(tree):
            self._node(node)
        self._names_as_sets(tree)
        if tree["type"] in ("DeleteQuery", "UpdateQuery"):
            # Other nodes may run it from its text, and they would show it every row of these.
            for node in trees.find(tree, "Identifier", "TableIdentifier"):
                is_table = node["type"] == "TableIdentifier" or len(trees.parts(node)) > 1
                if is_table and trees.table_of(node, self._database).database in RESERVED_DATABASES:
                    self._rights.require_unlimited(f"read {node['name']} in a DELETE or an UPDATE")

    def filtered(self, table: str) -> str:
        """The full name of a table that a setting filters. A bare one could match inside a view."""
        name = self._split(table)
        self._rights.require_read(*name)
        return str(name)

    def _node(self, node: Tree) -> None:
        for key in ("table_function", "as_table_function"):
            if key in node:
                self._table_function(node[key])
        if "infile" in node:
            self._rights.require_unlimited("read files")
        match node.get("type"):
            case "TableIdentifier":
                # Also a name that WITH seems to define, in case chDB takes it otherwise.
                self._if_it_exists(trees.parts(node), {self._current})
            case "Function" if node["name"].lower() == "file":
                self._rights.require_unlimited("read files")
            case "Function" if node["name"].lower().startswith(LOOKUPS):
                self._looked_up(node)

    def _table_function(self, call: Tree) -> None:
        name, operands = call["name"].lower(), trees.arguments(call)
        if call.get("is_compound_name"):
            self._table(self._split(call["name"]))
        elif name == "dictionary":
            self._looked_up(call)
        elif name == "merge":
            # Only chDB knows for certain which tables the pattern matches.
            named = trees.text_of(operands[0]) if len(operands) > 1 else None
            self._rights.require_read(named or self._current, ANY)
        elif name not in TABLE_FUNCTIONS_OF_NO_SOURCE:
            self._rights.require_unlimited(f"read from {name}()")

    def _looked_up(self, call: Tree) -> None:
        for operand in trees.arguments(call)[:1]:
            text = name_argument(operand, f"the first argument of {call['name']}()")
            self._rights.require_read(*(name := self._split(text)))
            # chDB would also take a UUID.
            self._catalog.table(name)
            self._if_it_exists(text.split("."), self._homes)

    def _names_as_sets(self, tree: Tree) -> None:
        """`x IN t` reads a table, and the name may get there through an alias or a function."""
        calls = trees.find(tree, "Function")
        sets = [
            operand
            for call in calls
            if IN_FUNCTION.fullmatch(call["name"].lower())
            for operand in trees.arguments(call)[1:]
            if operand["type"] == "Identifier"
        ]
        passed = [
            operand
            for call in calls
            if call["name"] in self._catalog.functions
            for operand in trees.arguments(call)
        ]
        direct, indirect = {id(each) for each in sets}, {id(each) for each in passed}
        for node in trees.find(tree, "Identifier"):
            path = trees.parts(node)
            if node["name"].lower().startswith(LOOKUPS):
                self._rights.require_unlimited(f"pass {node['name']} by its name")
            if id(node) in direct or id(node) in indirect or (sets and "alias" in node):
                self._if_it_exists(path, self._homes)
                if id(node) not in direct and len(path) == 2 and path[0] in RESERVED_DATABASES:
                    raise lacking("read", node["name"], f"write (SELECT * FROM {node['name']})")

    def _if_it_exists(self, path: list[str], databases: Collection[str]) -> None:
        *qualifiers, table = path
        for database in [".".join(qualifiers)] if qualifiers else databases:
            if (name := TableName(database, table)) in self._catalog.tables:
                self._table(name)

    def _table(self, name: TableName) -> None:
        if name.database not in RESERVED_DATABASES:
            self._rights.require_read(*name)

    def _split(self, text: str) -> TableName:
        database, dot, name = text.partition(".")
        return TableName(database, name) if dot else TableName(self._current, text)
