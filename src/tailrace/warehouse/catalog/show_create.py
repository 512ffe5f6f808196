"""The CREATE statement of each object as its user wrote it, with later ALTERs applied."""

from collections.abc import Callable, Mapping

from tailrace.errors import Unsupported
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.entries import (
    DistributedEntry,
    HaEntry,
    KafkaEntry,
    UniqueEntry,
    ViewEntry,
)
from tailrace.warehouse.catalog.snapshot import INTERNAL_PREFIX, Table
from tailrace.warehouse.catalog.unique import SCOPE_SETTING
from tailrace.warehouse.store import SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.statements import rename_subject
from tailrace.warehouse.syntax.trees import Tree

ADDED_BY_CHDB = {"auto_statistics_types": "", "default_compression_codec": "LZ4"}

_Settings = Mapping[str, SettingValue]


class ShowCreate:
    """`mask` hides the secrets among a HaKafka table's settings."""

    def __init__(
        self, definitions: Definitions, parser: Parser, mask: Callable[[_Settings], _Settings]
    ) -> None:
        self._definitions = definitions
        self._parser = parser
        self._mask = mask

    def create(self, table: Table, *, masked: bool = True) -> Tree | None:
        """None if chDB holds the object just as it was written."""
        entry = self._definitions.entries.by_id.get(table.id)
        stored = self._definitions.stored.get(table.name)
        if isinstance(entry, ViewEntry) and entry.statement:
            tree = self._parser.parse(entry.statement)
            rename_subject(tree, table.name)
            return tree
        if stored is None or not isinstance(entry, HaEntry | KafkaEntry | DistributedEntry):
            return None
        try:
            tree = self._parser.parse(stored.statement)
        except Unsupported:
            # AS SELECT can give a column a type that has no tree.
            return None
        _hide_additions(tree, table)
        storage = tree["storage"]
        storage["engine"].update(self._parser.expression(entry.engine))
        if isinstance(entry, KafkaEntry):
            shown = self._mask(entry.settings) if masked else entry.settings
            trees.put_settings(storage, "settings", dict(shown))
        elif isinstance(entry, HaEntry) and entry.unique:
            self._restore_keys(storage, entry.unique)
        return tree

    def _restore_keys(self, storage: Tree, entry: UniqueEntry) -> None:
        del storage["order_by"]
        keys = {
            "unique_key": entry.key,
            "order_by": entry.order_by,
            "primary_key": entry.primary_key,
        }
        storage.update({name: self._parser.expression(sql) for name, sql in keys.items() if sql})
        if entry.table_wide:
            trees.put_settings(storage, "settings", {SCOPE_SETTING: 0})


def _hide_additions(create: Tree, table: Table) -> None:
    declared = {column.name for column in table.columns}
    lists, storage = create["columns_list"], create["storage"]
    lists["columns"] = trees.listing(
        column for column in trees.children(lists["columns"]) if column["name"] in declared
    )
    indices = trees.children(lists.pop("indices", None))
    if indices := [index for index in indices if not index["name"].startswith(INTERNAL_PREFIX)]:
        lists["indices"] = trees.listing(indices)
    if "settings" in storage:
        storage["settings"]["changes"] = [
            change
            for change in trees.changes(storage, "settings")
            if ADDED_BY_CHDB.get(change["name"]) != change["value"]["value"]
        ]
