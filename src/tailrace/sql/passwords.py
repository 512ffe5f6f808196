"""Keeps what may be a password out of whatever repeats a statement."""

import re
from dataclasses import replace

from tailrace.errors import TailraceError
from tailrace.sql import statements as st
from tailrace.sql.parser import parse
from tailrace.sql.printer import to_sql
from tailrace.sql.tree import Constant

_GAP = r"(?>\s|--[^\n]*+|/\*.{0,1000}?\*/)++"
# A statement with a mistake in its first words counts too.
_CONNECTOR = re.compile(
    rf"\b(?:CREATE|REPLACE|SOURCE|SINK){_GAP}CONNECTOR\b|\bconnector\.class['\"`]\s*=", re.I | re.S
)
_UNPARSED = "[a connector's settings]"
_ASSIGNMENT = re.compile(
    rf"(?:{_GAP})?(?:(?P<define>DEFINE)\b[^='\"]*+|(?:SET|ALTER{_GAP}SYSTEM)\b[^=]*+(?==))",
    re.I | re.S,
)
SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|credential|jaas|user\.?info|auth|headers|keyfile|keytab|[._]key\b(?!\.)",
    re.I,
)


def has_settings(text: str) -> bool:
    return "connector" in text.lower() and _CONNECTOR.search(text) is not None


def without_settings(text: str) -> str:
    """The statement as it may be shown. As in ksqlDB, only the connector's class is left."""
    # Any variable may end up as a connector's password.
    if (head := _ASSIGNMENT.match(text)) and (head["define"] or SECRET_NAME.search(head[0])):
        return f"{head[0]}= '[string]';"
    if not has_settings(text):
        return text
    try:
        statement = parse(text)
    except TailraceError:
        return _UNPARSED
    if not isinstance(statement, st.CreateConnector):
        return text
    config = tuple(
        each if each.name == "connector.class" else replace(each, value=Constant("[string]"))
        for each in statement.config
    )
    return to_sql(replace(statement, config=config))


def quotable(script: str) -> str | None:
    """The script, if an error may quote its lines."""
    return None if has_settings(script) else script
