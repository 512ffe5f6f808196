"""Plans the statements that change the catalog. Planning itself changes nothing."""

from tailrace.errors import Rejected
from tailrace.plan.context import Context
from tailrace.plan.definitions import named_types, removal, sinks, sources, views
from tailrace.plan.outcome import Outcome
from tailrace.sql import statements as st


def plan_definition(statement: st.Definition, context: Context) -> Outcome:
    try:
        return _dispatch(statement, context)
    except Rejected as error:
        error.position = error.position or statement.position
        raise


def _dispatch(statement: st.Definition, context: Context) -> Outcome:
    match statement:
        case st.CreateSource():
            return sources.create(statement, context)
        case st.AlterSource():
            return sources.alter(statement, context)
        case st.CreateAsSelect():
            return sinks.create_as_select(statement, context)
        case st.InsertSelect():
            return sinks.insert_select(statement, context)
        case st.DropSource():
            return removal.drop(statement, context)
        case st.ControlQuery():
            return removal.control(statement, context)
        case st.CreateView():
            return views.create(statement, context)
        case st.DropView():
            return views.drop(statement, context)
        case st.CreateType():
            return named_types.create(statement, context)
        case st.DropType():
            return named_types.drop(statement, context)
