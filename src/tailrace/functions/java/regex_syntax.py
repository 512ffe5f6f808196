"""Rewrites a Java regular expression in the syntax of the `regex` package."""

import re
from dataclasses import dataclass

MAX_EXPANDED_SIZE = 100_000
"""Counted repeats are written out when compiled, so `(a{1000}){1000}` has a size of a million."""

_LINE_END = r"\n\r\x85\u2028\u2029"
_SPACE = r" \t\n\x0b\f\r"
_PUNCTUATION = r"!-/:-@\[-`{-~"
_CLASSES = {
    "d": "0-9",
    "w": "a-zA-Z0-9_",
    "s": _SPACE,
    "h": r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": rf"\x0b\f{_LINE_END}",
}
_PROPERTIES = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "ASCII": r"\x00-\x7f",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": _PUNCTUATION,
    "Graph": "!-~",
    "Print": " -~",
    "Blank": r" \t",
    "Cntrl": r"\x00-\x1f\x7f",
    "XDigit": "0-9a-fA-F",
    "Space": _SPACE,
    "javaLetterOrDigit": r"\p{L}\p{Nd}",
}
_ESCAPE = re.compile(
    r"""\\(?: Q(?P<quoted>.*?)(?:\\E|\Z)
            | [pP](?:\{(?P<property>[\w =]+)\}|(?P<letter>\w))
            | k<(?P<name>\w+)>
            | 0(?P<octal>[0-3][0-7]{2}|[0-7]{1,2})
            | x\{(?P<point>[0-9a-fA-F]{1,6})\}
            | u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
            | c(?P<control>.)
            | x[0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | N\{[^}]*\} | . )""",
    re.VERBOSE | re.DOTALL,
)
_GROUP = re.compile(
    r"\((?:\?(?:([a-zA-Z]*)(?:-([a-zA-Z]*))?([:)])|[=!>]|<[=!]|<[a-zA-Z]\w*>)|(?![?*]))"
)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|\\[ux0]")
_REPEAT = re.compile(r"\{([0-9]{1,9})(?:,[0-9]{0,9})?\}")


@dataclass
class _Group:
    flags: frozenset[str]
    size: int = 0
    last: int = 0
    """The size of the item that a repeat would apply to."""


def translated(pattern: str) -> str:
    return _Translation(pattern).run()


class _Translation:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0
        self._groups = [_Group(frozenset())]
        self._open_sets = 0

    def run(self) -> str:
        pieces = []
        while self._at < len(self._pattern):
            pieces.append(self._item())
        return "".join(pieces)

    def _item(self) -> str:
        start, pieces = self._at, [self._next()]
        while self._open_sets and self._at < len(self._pattern):
            pieces.append(self._next())
        item, written = "".join(pieces), self._pattern[start : self._at]
        one_character = item and not written.startswith(("(", r"\Q"))
        return self._folding(item) if one_character and _BEYOND_ASCII.search(written) else item

    def _folding(self, item: str) -> str:
        """Without the flag u, Java's flag i is for ASCII alone."""
        if self._open_sets or not self._has("i") or self._has("u") or self._has("U"):
            return item
        return rf"(?:(?=[\x00-\x7f]){item}|(?![\x00-\x7f])(?-i:{item}))"

    def _has(self, flag: str) -> bool:
        return flag in self._groups[-1].flags

    def _take(self, token: re.Pattern[str], what: str) -> re.Match[str]:
        found = token.match(self._pattern, self._at)
        if found is None:
            raise ValueError(f"there is a bad {what} at character {self._at + 1}")
        self._at = found.end()
        return found

    def _count(self, size: int, repeated: bool = False) -> None:
        group = self._groups[-1]
        group.size += size - group.last * repeated
        group.last = size
        if group.size > MAX_EXPANDED_SIZE:
            raise ValueError(f"its repeats come to more than {MAX_EXPANDED_SIZE} characters")

    def _next(self) -> str:
        character = self._pattern[self._at]
        if self._has("x") and character in "# \t\n\r\f":
            end = self._pattern.find("\n", self._at) if character == "#" else self._at
            self._at = len(self._pattern) if end < 0 else end + 1
            return ""
        if character == "\\":
            self._count(1)
            return self._escape(self._take(_ESCAPE, "escape"))
        if self._open_sets or character == "[":
            return self._in_set(character)
        if character == "(":
            return self._open(self._take(_GROUP, "group"))
        if character == "{":
            repeat = self._take(_REPEAT, "repeat")
            self._count(self._groups[-1].last * (int(repeat[1]) + 1), repeated=True)
            return repeat[0]
        self._at += 1
        if character == "+":
            self._count(self._groups[-1].last * 2, repeated=True)
        elif character not in "*?":
            closes = character == ")" and len(self._groups) > 1
            self._count(self._groups.pop().size if closes else 1)
        return self._anchor(character) if character in ".^$" else character

    def _anchor(self, character: str) -> str:
        ends = r"\n" if self._has("d") else _LINE_END
        if character == ".":
            return "(?s:.)" if self._has("s") else f"[^{ends}]"
        inside_crlf = "" if self._has("d") else r"(?!(?<=\r)\n)"
        if not self._has("m"):
            return r"\A" if character == "^" else self._end_of_input()
        if character == "^":
            return rf"(?:(?<![^{ends}]){inside_crlf}(?!\Z))"
        return f"(?:(?![^{ends}]){inside_crlf})"

    def _end_of_input(self) -> str:
        if self._has("d"):
            return r"(?=\n?\Z)"
        return rf"(?:(?=(?:\r\n|[{_LINE_END}])?\Z)(?!(?<=\r)\n))"

    def _open(self, group: re.Match[str]) -> str:
        on, off = set(group[1] or ""), set(group[2] or "")
        if unknown := (on | off) - set("idmsuxU"):
            raise ValueError(f"{min(unknown)} is not a flag")
        flags = (self._groups[-1].flags | on) - off
        if group[3] == ")":
            self._groups[-1].flags = flags
        else:
            self._groups.append(_Group(flags))
        # The other flags are carried out by this rewriting.
        return f"(?{'i' if 'i' in flags else '-i'}{group[3]}" if group[3] else group[0]

    def _in_set(self, character: str) -> str:
        start, self._at = self._at, self._at + 1
        if character == "[":
            self._open_sets += 1
            self._count(1)
            negated = self._pattern.startswith("^", self._at)
            bracket = self._pattern.startswith("]", self._at + negated)
            self._at += negated + bracket
            return "[" + "^" * negated + r"\]" * bracket
        self._open_sets -= character == "]"
        # Java has no POSIX classes in brackets, and no set operator but &&.
        doubled_dash = character == "-" and self._pattern[start - 1] == "-"
        return "\\" + character if character in ":|~" or doubled_dash else character

    def _escape(self, escape: re.Match[str]) -> str:
        letter = escape[0][1]
        match escape.lastgroup:
            case "quoted":
                return "".join(self._folding(_literal(ord(each))) for each in escape["quoted"])
            case "property" | "letter" as kind:
                return f"[{'^' * (letter == 'P')}{self._property(escape[kind])}]"
            case "name":
                return f"(?P={escape['name']})"
            case "octal":
                return _literal(int(escape["octal"], 8))
            case "point":
                return _literal(int(escape["point"], 16))
            case "low":
                return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
            case "control":
                return _literal(ord(escape["control"]) ^ 64)
        if letter.lower() in _CLASSES and not (self._has("U") and letter in "dDwWsS"):
            return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
        if letter in "gKLmMU":
            raise ValueError(f"\\{letter} is not an escape")
        return {"e": r"\x1b", "z": r"\Z", "Z": self._end_of_input()}.get(letter, escape[0])

    def _property(self, name: str) -> str:
        if name in _PROPERTIES and not self._has("U"):
            return _PROPERTIES[name]
        return rf"\p{{{name.removeprefix('java').removeprefix('Is')}}}"


def _literal(code_point: int) -> str:
    return f"\\U{code_point:08x}"
