"""Reads the statements, and the spellings, that `parseQueryToJSON` does not.

Each becomes a node of a type of ours, around a tree that ClickHouse parsed.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, pairwise

from tailrace.warehouse.failures import ClickHouseError, failure
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.lexer import Token, tokens
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

_OBJECTS = "(?: (TEMPORARY TABLE|TABLE|VIEW|DICTIONARY|DATABASE)(?= ))?"
_DESCRIBE = re.compile(r"DESC(?:RIBE)?(?: TABLE(?= ))?(?= )")
_INSPECT = re.compile(rf"(SHOW CREATE|EXISTS){_OBJECTS}(?= )")
_CONTROL = re.compile(
    r"SYSTEM (?:(START|STOP|RESTART) CONSUME|(RESET) CONSUME OFFSET"
    r"|(REPLAY|DISCARD) DEAD LETTERS)(?= |$)"
)
_DROP_FUNCTION = re.compile(r"DROP FUNCTION(?= )")
_COLLECTION = re.compile(r"(CREATE|DROP) NAMED COLLECTION( IF (?:NOT )?EXISTS)?(?= |$)")
_SELECTS = {
    "SHOW PROCESSLIST": "SELECT * FROM system.processes",
    "SHOW FUNCTIONS": "SELECT * FROM system.functions",
}
_ENDS_A_LIST = {")", ";", "COMMENT"}


def read(text: str, parser: Parser) -> Tree:
    head = list(islice(tokens(text), 7))
    if not head or head[0].text == ";":
        raise failure("SYNTAX_ERROR", "Empty query")
    words = " ".join(token.text for token in head)

    def rest(matched: str) -> str:
        return text[head[matched.count(" ")].end :]

    if match := _DESCRIBE.match(words):
        return _describe(rest(match[0]), parser)
    if match := _INSPECT.match(words):
        subject = parser.parse(f"SELECT * FROM {rest(match[0])}")
        return _around(subject, type="Inspect", verb=match[1], object=match[2] or "TABLE")
    if match := _CONTROL.match(words):
        return _control((match[1] or match[2] or match[3]).lower(), rest(match[0]), parser)
    if match := _DROP_FUNCTION.match(words):
        return parser.parse(f"DROP TABLE {rest(match[0])}") | {"type": "DropFunction"}
    if match := _COLLECTION.match(words):
        return _collection(match[1].lower(), rest(match[0]), parser) | {"optional": bool(match[2])}
    if select := _SELECTS.get(first_two := " ".join(words.split()[:2])):
        tail = re.sub(r"(?i)^\s*(?=I?LIKE\b)", " WHERE name ", rest(first_two))
        return parser.parse(select + tail)
    if head[0].text in ("CREATE", "REPLACE", "ALTER"):
        text = _tidy(text)
    return parser.parse(text)


def _around(select: Tree, **fields: str) -> Tree:
    output: Tree = {key: select.pop(key) for key in ("format_ast", "settings_ast") if key in select}
    inner = trees.find(select, "SelectQuery")[0]
    if "settings" in inner and "settings_ast" not in output:
        output["settings_ast"] = inner.pop("settings")
    return {**fields, **output, "subject": select}


def _describe(subject: str, parser: Parser) -> Tree:
    is_select = next(tokens(subject)).text in ("SELECT", "WITH")
    select = parser.parse(subject if is_select else f"SELECT * FROM {subject}")
    return _around(select, type="Describe", object="SELECT" if is_select else "TABLE")


def _control(action: str, rest: str, parser: Parser) -> Tree:
    position: str | int | None = None
    if action == "reset":
        to = [token for token in tokens(rest) if token.text == "TO"]
        position = _position(rest[to[-1].end :] if to else "", parser)
        rest = rest[: to[-1].start]
    found = list(tokens(rest))
    if [token.text for token in found[:2]] == ["ON", "CLUSTER"] and len(found) > 3:
        rest = f"{rest[found[3].start :].rstrip().rstrip(';')}\n{rest[: found[2].end]}"
    if not found or found[0].text == ";":
        raise failure("SYNTAX_ERROR", f"SYSTEM {action.upper()} needs the name of a table")
    named = parser.parse(f"OPTIMIZE TABLE {rest}")
    return named | {"type": "Control", "action": action, "position": position}


def _collection(action: str, rest: str, parser: Parser) -> Tree:
    """Its settings are a list of [name, value, whether a table may override it]."""
    found = [token for token in tokens(rest) if token.text != ";"]
    start = next((at for at, token in enumerate(found) if token.text == "AS"), len(found))
    named = parser.parse(f"DROP TABLE {rest[: found[start].start] if found[start:] else rest}")
    if named.get("database") or not named.get("table") or bool(found[start:]) == (action == "drop"):
        example = "name AS setting = 'value', ..." if action == "create" else "name"
        raise failure("SYNTAX_ERROR", f"write {action.upper()} NAMED COLLECTION {example}")
    listed: list[list[Token]] = [[]] if found[start:] else []
    for token in found[start + 1 :]:
        listed.append([]) if token.text == "," and not token.depth else listed[-1].append(token)
    settings = []
    for each in listed:
        is_fixed = [token.text for token in each[-2:]] == ["NOT", "OVERRIDABLE"]
        words = each[: -1 - is_fixed] if each and each[-1].text == "OVERRIDABLE" else each
        given = []
        # Its own error would quote what may be a password.
        with suppress(ClickHouseError, IndexError):
            clause = parser.parse(f"SET {rest[words[0].start : words[-1].end]}")
            given = list(trees.settings_of(clause).items())
        if len(given) != 1 or not isinstance(given[0][1], str | int | float):
            raise failure("SYNTAX_ERROR", "a named collection holds strings and numbers")
        settings.append([*given[0], not is_fixed])
    tree = {"type": "NamedCollection", "action": action, "collection": named["table"]}
    return tree | {"settings": settings, "cluster": named.get("cluster", "")}


def _position(text: str, parser: Parser) -> str | int:
    match [token for token in tokens(text) if token.text != ";"]:
        case [Token(text="EARLIEST" | "LATEST" as edge)]:
            return edge.lower()
        case [Token(text="TIMESTAMP"), moment]:
            written = trees.text_of(parser.expression(moment.text))
            return _milliseconds(moment.text if written is None else written)
    message = "RESET CONSUME OFFSET ends with TO EARLIEST, TO LATEST or TO TIMESTAMP '...'"
    raise failure("SYNTAX_ERROR", message)


def _milliseconds(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) in (10, 13):
        return int(text.ljust(13, "0"))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        hint = "write it as '2026-01-31 12:00:00', which is in UTC unless it has an offset"
        raise failure("BAD_ARGUMENTS", f"{text!r} is not a timestamp", hint=hint) from None
    return round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)


def _tidy(text: str) -> str:
    """Blanks parentheses around settings, and trailing commas. Positions stay as they are."""
    found = [*tokens(text), Token(";", len(text), len(text), 0)]
    blanks: list[Token] = []
    in_settings = wrapped = False
    for index, (token, following) in enumerate(pairwise(found)):
        if token.text in ("SETTINGS", "SETTING") and token.depth == 0:
            in_settings, wrapped = True, following.text == "("
            blanks += [following] if wrapped else []
        elif token.text == ")" and token.depth == 0 and wrapped:
            blanks.append(token)
            in_settings = wrapped = False
        elif token.text in ("AS", "SELECT") and token.depth == 0:
            in_settings = False
        elif token.text == "," and following.text in _ENDS_A_LIST and in_settings:
            is_setting = index + 2 < len(found) and found[index + 2].text == "="
            blanks += [] if is_setting else [token]
    characters = list(text)
    for token in blanks:
        characters[token.start] = " "
    return "".join(characters)
