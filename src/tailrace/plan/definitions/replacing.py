"""Decides whether CREATE may use a name, and what it does when the name is taken."""

import re

from tailrace.errors import Rejected
from tailrace.plan.catalog import Catalog
from tailrace.plan.definitions.commands import command_id
from tailrace.plan.definitions.encoding import key_layout
from tailrace.plan.outcome import Outcome
from tailrace.schema import Source, quoted
from tailrace.sql import statements as st

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,249}")
_HINT = "DROP it and create it again"


def already_there(
    statement: st.CreateSource | st.CreateAsSelect, catalog: Catalog
) -> Outcome | None:
    """The outcome if IF NOT EXISTS leaves nothing to do. Refuses a name that cannot be used."""
    if not _LEGAL_NAME.fullmatch(statement.name):
        raise Rejected(
            f"a {statement.kind.lower()}'s name has at most 249 letters, digits, _ and -"
        )
    if statement.name in catalog.views:
        raise Rejected(f"a view named {statement.name} already exists")
    existing = catalog.sources.get(statement.name)
    if existing is None:
        return None
    if statement.if_not_exists:
        message = (
            f"Cannot add {statement.kind.lower()} {quoted(statement.name)}: "
            f"A {existing.kind.lower()} with the same name already exists."
        )
        return Outcome(command_id(statement.kind, statement.name, "create"), message, warning=True)
    if not statement.or_replace:
        raise Rejected(
            f"a {existing.kind.lower()} named {statement.name} already exists",
            hint="use CREATE OR REPLACE, or IF NOT EXISTS",
        )
    if existing.read_only:
        raise Rejected(f"{existing.name} is read-only, and cannot be replaced", hint=_HINT)
    return None


def check_upgrade(old: Source, new: Source) -> None:
    """What was written under the old definition must read the same under the new one."""
    fixed = {
        "kind": (old.kind, new.kind),
        "topic": (old.topic, new.topic),
        "key columns": (old.key_fields, new.key_fields),
        "key format": (old.key_format, new.key_format),
        "value format": _comparable_values(old, new),
        "window": (key_layout(old.window), key_layout(new.window)),
        "TIMESTAMP column": (old.timestamp, new.timestamp),
    }
    for what, (before, after) in fixed.items():
        if before != after:
            raise Rejected(f"CREATE OR REPLACE cannot change the {what} of {old.name}", hint=_HINT)
    kept = [column for column in new.columns if column.role != "key"]
    for place, column in enumerate(each for each in old.columns if each.role != "key"):
        if kept[place : place + 1] != [column]:
            raise Rejected(
                f"CREATE OR REPLACE cannot remove, move or change the column {column}",
                hint="new columns go at the end",
            )


def _comparable_values(old: Source, new: Source) -> tuple[object, object]:
    # A format that never wraps marks only a lone column as bare, and a new schema has a new id.
    def essentials(source: Source) -> object:
        of = source.value_format
        wrapped = of.wrapped or of.name == "DELIMITED"
        naming = of.schema_full_name, of.subject_strategy
        return of.name, wrapped, of.delimiter, naming, of.nullable_representation

    return essentials(old), essentials(new)
