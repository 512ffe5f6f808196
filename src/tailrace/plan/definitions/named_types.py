"""Plans CREATE TYPE and DROP TYPE. A source keeps the type that a name had when it was created."""

from tailrace.errors import NotFound, Rejected
from tailrace.plan.catalog import nearest_name
from tailrace.plan.changes import PutType, RemoveType
from tailrace.plan.context import Context
from tailrace.plan.definitions.commands import change
from tailrace.plan.outcome import Outcome
from tailrace.sql import statements as st
from tailrace.sql.types import BUILT_IN_NAMES, resolve


def create(statement: st.CreateType, context: Context) -> Outcome:
    name, types = statement.name, context.catalog.types
    command = f"type/{name}/create"
    if name in BUILT_IN_NAMES:
        raise Rejected(f"{name} is a built-in type")
    if name in types:
        if not statement.if_not_exists:
            raise Rejected(f"the type {name} already exists, as {types[name]}")
        return Outcome(command, f"Type {name} already exists, as {types[name]}")
    resolved = resolve(statement.type, types)
    made = change(statement, context, PutType(name, resolved))
    return Outcome(
        command, f"Registered custom type with name '{name}' and SQL type {resolved}", made
    )


def drop(statement: st.DropType, context: Context) -> Outcome:
    name, types = statement.name, context.catalog.types
    command = f"type/{name}/drop"
    if name in types:
        return Outcome(
            command, f"Dropped type '{name}'", change(statement, context, RemoveType(name))
        )
    if not statement.if_exists:
        raise NotFound(f"there is no type {name}", hint=nearest_name(name, list(types)))
    return Outcome(command, f"Type '{name}' does not exist")
