"""Checks whatever produces rows: table functions, engines and the sources of dictionaries."""

import re
from collections.abc import Callable, Collection
from pathlib import PurePath

from tailrace.errors import did_you_mean
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import allowed, remote
from tailrace.warehouse.guard.allowed import AllowedLocations, denied
from tailrace.warehouse.names import HIDDEN, STREAMS, quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

RESERVED_DATABASES = frozenset({"system", "information_schema", "INFORMATION_SCHEMA", STREAMS})

_COMPRESSED = (".gz", ".zst", ".xz", ".bz2", ".lz4", ".br")
_FORMAT_OF_SUFFIX = {
    ".csv": "CSV",
    ".tsv": "TSV",
    ".json": "JSON",
    ".jsonl": "JSONEachRow",
    ".ndjson": "JSONEachRow",
    ".parquet": "Parquet",
    ".arrow": "Arrow",
    ".orc": "ORC",
    ".avro": "Avro",
    ".native": "Native",
}
_MAY_COMPUTE = re.compile(r"\(|default|\S\W+(alias|materialized|ephemeral)\W+\S", re.I)
_STRUCTURE_AT = {"generaterandom": 0, "null": 0, "input": 0, "file": 2, "url": 2}


def check_database(name: str) -> None:
    """For a database whose tables are written, or are read other than by a FROM."""
    if name.startswith(HIDDEN) or name in RESERVED_DATABASES:
        raise denied(f"this use of the database {name}")


def check_input_format(name: str) -> None:
    if not name.lower().startswith(allowed.INPUT_FORMAT_FAMILIES):
        raise denied(f"reading the format {name} here")


def text_argument(node: Tree, what: str) -> str:
    """The guard cannot know the value of an expression, so it takes only literals."""
    text = trees.text_of(node)
    if text is None:
        raise denied(f"an expression as {what}", "write a string literal")
    return text


def name_argument(node: Tree, what: str) -> str:
    """A bare word would be read as an alias if there were one, so it becomes a literal."""
    if node["type"] == "Identifier":
        trees.become(node, trees.constant(node["name"]))
    return text_argument(node, what)


def check_table_function(
    call: Tree,
    locations: AllowedLocations,
    formats: Collection[str],
    check_sql: Callable[[str], Tree],
) -> None:
    name, operands = call["name"].lower(), trees.arguments(call)
    if name not in allowed.TABLE_FUNCTIONS:
        raise denied(f"the table function {call['name']}")
    if name in ("file", "url") and operands:
        _check_location(call, locations.path if name == "file" else locations.url)
    elif name == "s3" and operands:
        _check_s3(operands, locations, formats, check_sql)
    elif name == "postgresql":
        remote.check_postgresql(operands, locations)
    elif name == "merge":
        check_merged(operands)
    elif name == "format":
        if len(operands) < 2:
            raise denied("format() without the name of a format")
        check_input_format(name_argument(operands[0], "a format"))
    if structure := _structure(name, operands):
        # Columns may have default expressions.
        check_sql(f"CREATE TABLE t ({structure}\n) ENGINE = Null")


def _structure(function: str, operands: list[Tree]) -> str | None:
    if function in ("values", "sqlstandardvalues"):
        if not operands or (operands[0]["type"] == "Function" and operands[0]["name"] == "tuple"):
            return None
        if operands[0]["type"] != "Literal":
            raise denied("an expression as the first argument of values()")
        # A lone word, or anything that is not a list of columns, is a value.
        text = trees.text_of(operands[0]) or ""
        return text if _MAY_COMPUTE.search(text) else None
    at = 1 if function == "format" and len(operands) > 2 else _STRUCTURE_AT.get(function)
    if at is None or at >= len(operands) or operands[at]["type"] == "SetQuery":
        return None
    structure = text_argument(operands[at], "a structure")
    return None if structure == "auto" else structure


def _check_location(call: Tree, check: Callable[[str], str]) -> None:
    operands = trees.arguments(call)
    location = check(text_argument(operands[0], f"the first argument of {call['name']}()"))
    operands[0] = trees.constant(location)
    if len(operands) == 1:
        operands.append(trees.constant(format_of_file(location)))
    check_input_format(name_argument(operands[1], "a format"))
    for operand in operands[3:]:
        text_argument(operand, "a method of compression")


def _check_s3(
    operands: list[Tree],
    locations: AllowedLocations,
    formats: Collection[str],
    check_sql: Callable[[str], Tree],
) -> None:
    url = locations.objects(text_argument(operands[0], "the first argument of s3()"))
    options = remote.s3_options(operands, formats)
    if "format" not in options or trees.text_of(options["format"]) == "auto":
        options["format"] = trees.constant(format_of_file(url))
    check_input_format(text_argument(options["format"], "a format"))
    structure = text_argument(options.get("structure", trees.constant("auto")), "a structure")
    if structure != "auto":
        check_sql(f"CREATE TABLE t ({structure}\n) ENGINE = Null")
    operands[:] = remote.s3_arguments(url, options)


def format_of_file(location: str) -> str:
    path = PurePath(location)
    suffix = (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix
    if format := _FORMAT_OF_SUFFIX.get(suffix.lower()):
        return format
    raise failure("UNKNOWN_FORMAT", f"the name {path.name!r} gives no format, so name one")


def check_merged(operands: list[Tree]) -> None:
    is_current = operands and operands[0]["type"] == "Function"
    if len(operands) > 1 and not (is_current and operands[0]["name"] == "currentDatabase"):
        check_database(name_argument(operands[0], "the database of a merge"))
    for operand in operands[-1:]:
        text_argument(operand, "the pattern of a merge")


def check_engine(engine: Tree, *, of_database: bool) -> None:
    name = engine["name"]
    if name not in (("Atomic",) if of_database else allowed.ENGINES):
        hint = None if of_database else did_you_mean(name, allowed.ENGINES)
        if hint and not name.startswith(("Replicated", "Shared")):
            raise failure("UNKNOWN_STORAGE", f"Unknown table engine {name}", hint=hint)
        raise denied(f"the engine {name}", hint)
    if name == "Merge":
        check_merged(trees.arguments(engine))


def dictionary_query(create: Tree, database: str) -> str | None:
    """The SELECT that fills a dictionary, which is all that a source may be."""
    dictionary = create["dictionary"]
    layout = dictionary.get("layout", {}).get("layout_type", "flat")
    if layout.lower().removeprefix("complex_key_") not in allowed.DICTIONARY_LAYOUTS:
        raise denied(f"the dictionary layout {layout}")
    attributes = trees.children(create.get("dictionary_attributes_list"))
    if any("expression" in attribute for attribute in attributes):
        raise denied("EXPRESSION in a dictionary", "compute it in the source's QUERY")
    source = dictionary.get("source", {"name": "null"})
    if source["name"].lower() == "null":
        return None
    if source["name"].lower() != "clickhouse":
        raise denied(f"the dictionary source {source['name']}")
    options = {
        pair["first"].lower(): name_argument(pair["second"], "an option of a source")
        for pair in trees.children(source["elements"])
    }
    if extra := options.keys() - {"db", "table", "where", "query"}:
        raise denied(f"{min(extra).upper()} in a dictionary's source, which must be local")
    columns = ", ".join(quote(attribute["name"]) for attribute in attributes)
    table = f"{quote(options.get('db', database))}.{quote(options.get('table', ''))}"
    where = f" WHERE {options['where']}" if "where" in options else ""
    return options.get("query") or f"SELECT {columns} FROM {table}{where}"
