"""`additional_table_filters`: the one setting that may hold SQL, which dashboards send."""

from collections.abc import Callable
from typing import Any

from tailrace.warehouse.guard.allowed import denied
from tailrace.warehouse.names import literal
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.references import IN_FUNCTION
from tailrace.warehouse.syntax.trees import Tree

SETTING = "additional_table_filters"


def read(value: Any, parser: Parser) -> list[tuple[str, str]]:
    """Each table's name with its condition, from a map in a tree or from a map's text."""
    if isinstance(value, str):
        value = trees.settings_of(parser.parse(f"SET {SETTING} = {value or '{}'}")).get(SETTING)
    pairs = []
    for entry in value if isinstance(value, list) else [None]:
        match entry:
            case {"value": [{"value": str(table)}, {"value": str(condition)}]}:
                pairs.append((table, condition))
            case _:
                raise denied(f"this value for {SETTING}", "write {'table': 'condition'}")
    return pairs


def checked(
    value: Any, parser: Parser, check_sql: Callable[[str], Tree], name_of: Callable[[str], str]
) -> str:
    """The setting's text, with each condition as the guard has seen it."""
    entries = []
    for table, text in read(value, parser):
        if table.startswith("system."):
            raise denied(f"{SETTING} for the table {table}", "put the condition in the WHERE")
        select = check_sql(f"SELECT {parser.format_expression(parser.expression(text))}")
        condition = trees.children(trees.find(select, "SelectQuery")[0]["select"])[0]
        if any(map(_reads_a_table, trees.walk(condition))):
            # chDB would read it as it is stored, with replaced rows and internal tables.
            raise denied(f"reading a table in {SETTING}", "put the condition in the WHERE")
        entries.append(f"{literal(name_of(table))}:{literal(parser.format_expression(condition))}")
    return f"{{{','.join(entries)}}}"


def _reads_a_table(node: Tree) -> bool:
    if node.get("type") == "Function" and IN_FUNCTION.fullmatch(node["name"].lower()):
        return any(operand["type"] == "Identifier" for operand in trees.arguments(node)[1:])
    return node.get("type") == "TableExpression"
