"""SET, UNSET, DEFINE and UNDEFINE: what a session remembers."""

from tailrace.config import Config
from tailrace.config.declared import owner
from tailrace.engine.ksql.tuning import TUNING
from tailrace.engine.results import Answer
from tailrace.engine.session import Session
from tailrace.errors import LimitExceeded, Position, Rejected, did_you_mean
from tailrace.sources.starts import RESET_PROPERTIES, offset_reset
from tailrace.sql.statements import Define, SetProperty

_MAX_ENTRIES = 1000


def effective_properties(config: Config, session: Session) -> dict[str, object]:
    """The session's properties over the node's defaults."""
    default = config.queries.offset_reset
    return {**({RESET_PROPERTIES[-1]: default} if default else {}), **session.properties}


def check_property(name: str, config: Config, position: Position | None = None) -> None:
    effective = [*RESET_PROPERTIES, *config.language.session_defaults()]
    if name in effective or name in TUNING:
        return
    if owner(name):
        raise Rejected(
            f"'{name}' cannot be set for a session",
            hint="change it in the node's configuration",
            position=position,
        )
    hint = did_you_mean(name, [*effective, *TUNING])
    raise Rejected(f"there is no property '{name}'", hint=hint, position=position)


def set_property(statement: SetProperty, config: Config, session: Session) -> Answer:
    name, value = statement.name, statement.value
    if value is not None or name not in session.properties:
        check_property(name, config, statement.position)
    if value is None:
        session.properties.pop(name, None)
        return Answer(message=f"Unset '{name}'.")
    offset_reset({name: value})
    _check_room(len(session.properties), "properties")
    session.properties[name] = value
    return Answer(message=f"Set '{name}' to '{value}'.")


def define(statement: Define, session: Session) -> Answer:
    for name in [n for n in session.variables if n.upper() == statement.name.upper()]:
        del session.variables[name]
    if statement.value is None:
        return Answer(message=f"Undefined {statement.name}.")
    _check_room(len(session.variables), "variables")
    session.variables[statement.name] = statement.value
    return Answer(message=f"Defined {statement.name}.")


def _check_room(size: int, what: str) -> None:
    if size >= _MAX_ENTRIES:
        raise LimitExceeded(f"a session may hold {_MAX_ENTRIES} {what}")
