"""Hides the names and literals of a ClickHouse statement, for the query log.

Only what is listed here survives, so text that does not parse gives nothing away either. ClickHouse
lets any word be a name, so a keyword or a type stays only in a place where it cannot be one. In
doubt it is hidden.
"""

import re
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Literal

_MAX_LENGTH = 64 * 1024
_PHRASES = r"""
    (?:CREATE|DROP|ALTER|SHOW|RENAME|TRUNCATE|OPTIMIZE|DESCRIBE|EXISTS)
      (?:\s+OR\s+REPLACE)?(?:\s+CREATE)?\s+(?:MATERIALIZED\s+VIEW|TABLES?|DATABASES?|VIEW)
    | SYSTEM\s+(?:START|STOP|RESTART|RESET)\s+CONSUME | (?:GROUP|ORDER|PARTITION)\s+BY
    | (?:PRIMARY|UNIQUE)\s+KEY | ON\s+CLUSTER(?!\s*[=.]) | IF(?:\s+NOT)?\s+EXISTS | INSERT\s+INTO
    | (?:ADD|DROP|MODIFY)\s+(?:COLUMN|SETTING|PARTITION) | UNION\s+ALL | \ADELETE\s+FROM
"""
_JOIN = r"(?:(?:LEFT|RIGHT|FULL|INNER|CROSS|ARRAY)\s+)?(?:OUTER\s+)?JOIN"
_TYPE = re.compile(
    r"""U?Int(?:8|16|32|64|128|256) | Float(?:32|64) | Decimal(?:32|64|128|256)? | (?:Fixed)?String
    | Bool | Date(?:32|Time|Time64)? | UUID | IPv[46] | Enum(?:8|16)?
    | (?P<of_types>Array | Map | Tuple | Nullable | LowCardinality)
    | (?:Ha)?(?:Kafka|(?:Unique|Summing|Aggregating|Replacing)?MergeTree)""",
    re.VERBOSE,
)
_STRING = r"'(?:[^'\\]|\\.)*+'? | \$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)"
_TOKEN = re.compile(
    rf"""(?P<skipped>\s+ | (?:--|\#|//)[^\n]* | /\*.*?(?:\*/|\Z))
      | (?P<literal>{_STRING} | [0-9][\w.]* | [\u2018\u201c].*?(?:[\u2019\u201d]|\Z))
      | (?<!\.)(?P<phrase>(?i:{_PHRASES}))(?![\w.$])
      | (?<!\.)(?P<word>(?i:{_JOIN}) | [A-Za-z]\w*+)(?![\w.$])
      | (?P<symbol>[-+*/%=<>!(),.;\[\]{{}}:?|])
      | (?P<name>`(?:[^`\\]|\\.)*+`? | "(?:[^"\\]|\\.)*+"? | [\w$]+ | .)""",
    re.VERBOSE | re.DOTALL,
)

_FIRST_WORDS = {"SELECT", "WITH", "EXPLAIN", "DESCRIBE", "SET", "USE"}
_BEFORE_QUERY = {"(", "AS", "UNION ALL", "EXPLAIN", "DESCRIBE"}
_OPERATORS = {"AS", "AND", "OR", "IN", "IS", "LIKE", "ILIKE", "BETWEEN"}
_INFIXES = {
    *("FROM", "PREWHERE", "WHERE", "HAVING", "LIMIT", "ON", "USING", "NOT", "SETTINGS", "WITH"),
    *("JOIN", *_OPERATORS),
}
"""After an operand ClickHouse takes none of these for an alias."""
_OUTSIDE_QUERIES = {"SELECT", "TO", "MATERIALIZED"}
_BEFORE_NAME = ("AS", "FROM", "TO", "JOIN", "COLUMN", "TABLE", "VIEW", "EXISTS")
"""The endings of keywords that no expression follows."""
_BEFORE_OPERAND = {
    "COLUMN",
    "INDEX",
    "UPDATE",
    "DEFAULT",
    "ALIAS",
    "TTL",
    "INTERVAL",
    "BY",
    "AFTER",
}
"""These are hidden, as they may be names. If they are not, a name follows."""
_ENDS = {"", *",)]};.=<>!+/%|:"}


@dataclass
class _Level:
    """What is known inside one pair of brackets."""

    kind: Literal["columns", "types", "cast", "other"] = "other"
    in_query: bool = False
    ordering: bool = False
    in_case: bool = False


class _Keywords:
    """Tells keywords and types from names, by the tokens before them and the one after."""

    def __init__(self) -> None:
        self._levels = [_Level()]
        self._recent = ["", "", ""]
        """The last tokens, with "name" for a name, and "hidden" for what may be a keyword."""
        self._after_operand = False
        self._columns_follow = False

    def keeps(self, word: str, following: str) -> bool:
        if _TYPE.fullmatch(word):
            return self._is_type_here(following)
        level, last, word = self._levels[-1], self._recent[-1], word.split()[-1].upper()
        if not last:
            return word in _FIRST_WORDS
        if level.kind == "types" or (level.kind == "columns" and last in ("(", ",")):
            return False
        if word in ("ASC", "DESC"):
            return self._after_operand and level.ordering
        if word == "ENGINE":
            return self._after_operand and following == "=" and not level.in_query
        if following in _ENDS:
            return False
        if self._after_operand:
            if word in ("WHEN", "THEN", "ELSE"):
                return level.in_case
            return word in _INFIXES or (word in _OUTSIDE_QUERIES and not level.in_query)
        if word in ("SELECT", "WITH"):
            starts = last in _BEFORE_QUERY and not (last == "AS" and level.in_query)
            return starts and following not in _OPERATORS
        if following in _INFIXES - {"NOT"} or last == "hidden" or last.endswith(_BEFORE_NAME):
            return False
        return (
            (word in ("NOT", "CASE") and following not in ("-", "*"))
            or (word, last) in (("DISTINCT", "SELECT"), ("DISTINCT", "("), ("WHEN", "CASE"))
            or (word, following) == ("CAST", "(")
        )

    def _is_type_here(self, following: str) -> bool:
        kind, (third, second, last) = self._levels[-1].kind, self._recent
        if kind == "types":
            return following in ("(", ")", ",")
        if last != "name":
            return (second, last) in ((":", ":"), ("ENGINE", "=")) or (kind, last) == ("cast", "AS")
        if kind == "columns":
            return second in ("(", ",")
        declaring = third if second.endswith("EXISTS") else second
        return declaring in ("ADD COLUMN", "MODIFY COLUMN")

    def passed(self, token: str, kept: bool) -> None:
        """Takes each token in turn, in upper case unless it is a type."""
        level, last = self._levels[-1], self._recent[-1]
        if not kept:
            self._after_operand = token not in _BEFORE_OPERAND
            self._recent = [*self._recent[1:], "name" if self._after_operand else "hidden"]
            return
        if token == "(":
            self._levels.append(_Level(self._kind_after(last)))
        elif token == ")" and len(self._levels) > 1:
            self._levels.pop()
        level.in_query |= token == "SELECT"
        level.in_case |= token == "CASE"
        level.ordering = token == "ORDER BY" or (level.ordering and token != "SELECT")
        if token.startswith("CREATE") or token in ("(", "AS", "ENGINE"):
            self._columns_follow = token.startswith("CREATE")
        if token == "*":
            self._after_operand = not self._after_operand  # All columns, or a product.
        elif token != "NOT":
            ends = token in (")", "]", "}", "?", "ASC", "DESC")
            self._after_operand = ends or _TYPE.fullmatch(token) is not None
        self._recent = [*self._recent[1:], token]

    def _kind_after(self, last: str) -> Literal["columns", "types", "cast", "other"]:
        if (type := _TYPE.fullmatch(last)) and type["of_types"]:
            return "types"
        return "columns" if self._columns_follow else "cast" if last == "CAST" else "other"


def anonymize_clickhouse(text: str, keep_names: bool = False) -> str:
    names: dict[str, str] = {}
    words: list[str] = []
    keywords = _Keywords()
    tokens = (token for token in _TOKEN.finditer(text, 0, _MAX_LENGTH) if not token["skipped"])
    for token, following in pairwise(chain(tokens, [None])):
        assert token is not None
        word = "?" if token["literal"] else token.group()
        spelled = " ".join(word.upper().split())
        if spelled in ("VALUES", "FORMAT") and words[:1] == ["INSERT INTO"]:
            return " ".join([*words, spelled, "..."])
        if token["word"]:
            kept = keywords.keeps(word, following.group().upper() if following else "")
        else:
            kept = not token["name"]
        if kept:
            spelled = word if _TYPE.fullmatch(word) else spelled
            words.append(spelled)
        else:
            words.append(word if keep_names else names.setdefault(word, f"name{len(names) + 1}"))
        keywords.passed(spelled, kept)
    return " ".join(words)
