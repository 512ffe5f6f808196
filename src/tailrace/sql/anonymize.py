"""Writes a statement for the query log, with a placeholder for every name and literal.

Statements that differ only in names, literals, comments and spacing give the same text.
"""

from collections import defaultdict

from tailrace.sql.expression_printer import Role, Value
from tailrace.sql.printer import Printer
from tailrace.sql.properties import OF_INSERTS, OF_SOURCES
from tailrace.sql.statements import Statement

UNPARSED = "[unparsed statement]"
"""Where text does not parse, a name cannot be told from a keyword, so nothing of it is kept."""


def anonymize(statement: Statement) -> str:
    return _Anonymizer().statement(statement)


class _Anonymizer(Printer):
    def __init__(self) -> None:
        self._numbers: defaultdict[Role, dict[str, int]] = defaultdict(dict)

    def name(self, name: str, role: Role) -> str:
        numbers = self._numbers[role]
        return f"{role}{numbers.setdefault(name, len(numbers) + 1)}"

    def literal(self, value: Value) -> str:
        match value:
            case None:
                return "NULL"
            case bool():
                return "[boolean]"
            case str():
                return "[string]"
        return "[number]"

    def duration(self, milliseconds: int) -> str:
        return "[duration]"

    def property_name(self, name: str) -> str:
        return name if name in OF_SOURCES or name in OF_INSERTS else "[property]"

    def variable_name(self, name: str) -> str:
        return self.name(name, "variable")
