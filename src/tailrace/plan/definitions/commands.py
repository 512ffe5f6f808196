"""What all definitions share: the change that records one, and the id that clients know it by."""

from tailrace.plan.changes import Change, Edit
from tailrace.plan.context import Context
from tailrace.schema import quoted
from tailrace.sql.printer import to_sql
from tailrace.sql.statements import Definition


def change(statement: Definition, context: Context, *edits: Edit) -> Change:
    return Change(statement=to_sql(statement), edits=edits, sequence=context.catalog.sequence)


def command_id(kind: str, name: str, action: str) -> str:
    return f"{kind.lower()}/{quoted(name)}/{action}"
