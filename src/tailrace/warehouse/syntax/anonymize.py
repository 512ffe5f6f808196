"""Hides the names and literals of a ClickHouse statement, for the query log.

Only what is listed here survives, so text that does not parse gives nothing away either. Words that
are also common names are kept only inside a phrase.
"""

import re

_MAX_LENGTH = 64 * 1024
_KEYWORDS = r"""
    (?:CREATE|DROP|ALTER|SHOW|RENAME|TRUNCATE|OPTIMIZE|DESCRIBE|EXISTS)
      (?:\s+OR\s+REPLACE)?(?:\s+CREATE)?\s+(?:MATERIALIZED\s+VIEW|TABLES?|DATABASES?|VIEW)
    | SYSTEM\s+(?:START|STOP|RESTART|RESET)\s+CONSUME | (?:GROUP|ORDER|PARTITION)\s+BY
    | (?:PRIMARY|UNIQUE)\s+KEY | ON\s+CLUSTER | IF(?:\s+NOT)?\s+EXISTS | INSERT\s+INTO
    | (?:ADD|DROP|MODIFY)\s+(?:COLUMN|SETTING|PARTITION) | UNION\s+ALL | DELETE\s+FROM
    | (?:(?:LEFT|RIGHT|FULL|INNER|CROSS|ARRAY)\s+)?(?:OUTER\s+)?JOIN | ENGINE(?=\s*=)
    | SELECT | DISTINCT | FROM | PREWHERE | WHERE | HAVING | LIMIT | WITH | AS | ON | USING | AND
    | OR | NOT | IN | IS | I?LIKE | BETWEEN | CASE | WHEN | THEN | ELSE | CAST | ASC | DESC
    | SETTINGS | EXPLAIN | DESCRIBE | SET | USE | TO | MATERIALIZED
"""
_TYPES = r"""
    U?Int(?:8|16|32|64|128|256) | Float(?:32|64) | Decimal(?:32|64|128|256)? | (?:Fixed)?String
    | Bool | Date(?:32|Time|Time64)? | UUID | IPv[46] | Enum(?:8|16)? | Array | Map | Tuple
    | Nullable | LowCardinality
    | (?:Ha)?(?:Kafka|(?:Unique|Summing|Aggregating|Replacing)?MergeTree)
"""
_STRING = r"'(?:[^'\\]|\\.)*+'? | \$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z)"
_TOKEN = re.compile(
    rf"""(?P<skipped>\s+ | (?:--|\#|//)[^\n]* | /\*.*?(?:\*/|\Z))
      | (?P<literal>{_STRING} | [0-9][\w.]* | [\u2018\u201c].*?(?:[\u2019\u201d]|\Z))
      | (?<!\.)(?P<kept>(?i:{_KEYWORDS}) | {_TYPES})(?![\w.$])
      | (?P<data>(?i:VALUES|FORMAT))\b
      | (?P<symbol>[-+*/%=<>!(),.;\[\]{{}}:?|])
      | (?P<name>`(?:[^`\\]|\\.)*+`? | "(?:[^"\\]|\\.)*+"? | [\w$]+ | .)""",
    re.VERBOSE | re.DOTALL,
)


def anonymize_clickhouse(text: str, keep_names: bool = False) -> str:
    names: dict[str, str] = {}
    words: list[str] = []
    for token in _TOKEN.finditer(text, 0, _MAX_LENGTH):
        word = token.group()
        if token["data"] and words[:1] == ["INSERT INTO"]:
            return " ".join([*words, word.upper(), "..."])
        if token["kept"]:
            words.append(word if re.fullmatch(_TYPES, word, re.VERBOSE) else _phrase(word))
        elif token["literal"]:
            words.append("?")
        elif token["symbol"] or (keep_names and not token["skipped"]):
            words.append(word)
        elif not token["skipped"]:
            words.append(names.setdefault(word, f"name{len(names) + 1}"))
    return " ".join(words)


def _phrase(words: str) -> str:
    return " ".join(words.upper().split())
