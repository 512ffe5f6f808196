"""Undoes a statement that chDB runs in several steps, if a crash or an error came between them."""

from collections.abc import Mapping

from tailrace.warehouse.catalog.entries import Filling, Move, Renaming, Unfinished
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import Connection

_Ids = Mapping[TableName, str]


def undo(unfinished: Unfinished, connection: Connection) -> None:
    """Safe to repeat."""
    rows = connection.rows("SELECT database, name, toString(uuid) FROM system.tables")
    ids = {TableName(database, name): id for database, name, id in rows}
    if isinstance(unfinished, Filling):
        _undo_filling(unfinished, ids, connection)
    else:
        _undo_renaming(unfinished, ids, connection)


def _undo_filling(filling: Filling, ids: _Ids, connection: Connection) -> None:
    """OR REPLACE fills a table under another name, exchanges the two, and drops the old one."""
    names = {id: name for name, id in ids.items()}
    is_whole = filling.replaces and names.get(filling.id) == filling.name
    if leftover := names.get(filling.replaces if is_whole else filling.id):
        connection.execute(f"DROP TABLE {leftover.sql} SYNC SETTINGS max_table_size_to_drop = 0")


def _undo_renaming(renaming: Renaming, ids: _Ids, connection: Connection) -> None:
    """The ids that the names have now show how many of the moves were made."""
    names = {name for move in renaming.moves for name in move}
    now = {name: ids.get(name) for name in names}
    state = dict.fromkeys(names) | dict(renaming.ids)
    made: list[Move] = []
    for count, (source, target) in enumerate(renaming.moves, 1):
        if not state[source] or bool(state[target]) != renaming.exchanges:
            if state[source] or renaming.exchanges:
                break
            continue  # IF EXISTS passes over it, and otherwise nothing later has happened.
        state[source], state[target] = state[target], state[source]
        made.append(Move(source, target))
        if state == now and count < len(renaming.moves):
            verb, word = (
                ("EXCHANGE TABLES", "AND") if renaming.exchanges else ("RENAME TABLE", "TO")
            )
            for move in reversed(made):
                connection.execute(f"{verb} {move.target.sql} {word} {move.source.sql}")
            return
