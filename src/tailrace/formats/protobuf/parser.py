"""Reads .proto text into a file descriptor, so that no protoc need be installed.

Only what decides how messages are laid out is kept. Services, extensions and most options are
read past, and the descriptor pool then resolves and checks the types.
"""

import re
from codecs import escape_decode
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import EDITION_2023, FieldDescriptorProto, FileDescriptorProto

from tailrace.errors import Rejected
from tailrace.formats.schema_rules import Walk

Parameters = dict[str, dict[str, str]]
"""The `params` of each field's `confluent.field_meta` option, by the field's full name."""

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*|/\*.*?\*/)
    |(?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    |(?P<word>[-+]?[\w.]+(?:(?<=\d[eE])[-+]\d+)?)
    |(?P<mark>[][{}()<>=;,:]|/(?!\*))
    |(?P<bad>.)""",
    re.VERBOSE | re.DOTALL,
)
_SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in FieldDescriptorProto.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}
_LABELS = {name.removeprefix("LABEL_").lower(): n for name, n in FieldDescriptorProto.Label.items()}
# These editions differ only in features that do not touch the bytes of a message.
_EDITIONS = ("2023", "2024")
_FEATURES = (
    *("field_presence", "enum_type", "repeated_field_encoding", "utf8_validation"),
    *("message_encoding", "json_format"),
)
_NESTING = {"{": 1, "[": 1, "}": -1, "]": -1}


class _Token(NamedTuple):
    kind: str
    text: str
    line: int

    @property
    def value(self) -> str:
        if self.kind != "text":
            return self.text
        return escape_decode(self.text[1:-1].encode())[0].decode(errors="replace")


def parse_file(name: str, text: str) -> tuple[Any, Parameters]:
    parser = _Parser(name, text)
    return parser.file(), parser.parameters


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for found in _TOKEN.finditer(text.removeprefix("\ufeff")):
        if found.lastgroup != "blank":
            yield _Token(found.lastgroup or "", found[0], line)
        if found.lastgroup == "bad":
            break
        line += found[0].count("\n")
    while True:
        yield _Token("end", "", line)


class _Parser:
    def __init__(self, name: str, text: str) -> None:
        self._file = FileDescriptorProto(name=name)
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._walk = Walk()
        self.parameters: Parameters = {}

    def file(self) -> Any:
        while self._next.kind != "end":
            if not self._definition(self._file, self._file.message_type, ""):
                self._heading()
        prefix = f"{self._file.package}." if self._file.package else ""
        self.parameters = {prefix + name: found for name, found in self.parameters.items()}
        return self._file

    def _heading(self) -> None:
        if self._accept("syntax"):
            self._expect("=")
            self._file.syntax = self._take("text").value
        elif self._accept("package"):
            self._file.package = self._take("word").text
        elif self._accept("import"):
            if self._accept("public"):
                self._file.public_dependency.append(len(self._file.dependency))
            _ = self._accept("weak") or self._accept("option")
            self._file.dependency.append(self._take("text").value)
        elif self._accept("edition"):
            self._expect("=")
            if self._next.value not in _EDITIONS:
                raise self._error(f"the edition {' or '.join(_EDITIONS)}")
            self._take("text")
            self._file.syntax, self._file.edition = "editions", EDITION_2023
        else:
            raise self._error("a message, an enum or an import")
        self._expect(";")

    def _definition(self, owner: Any, messages: Any, scope: str) -> bool:
        """Reads whatever may stand both in a file and in a message, if that is next."""
        if self._file.edition:
            _ = self._accept("export") or self._accept("local")
        if self._accept("message"):
            self._message(messages.add(name=self._take("word").text), scope)
        elif self._accept("enum"):
            self._enum(owner.enum_type.add(name=self._take("word").text))
        elif self._next.text in ("service", "extend"):
            self._until("{")
            self._until("}")
        else:
            return self._setting(owner)
        return True

    def _setting(self, owner: Any) -> bool:
        if self._next.text not in ("option", "reserved", "extensions", ";"):
            return False
        self._features(owner, self._until(";"))
        return True

    def _features(self, owner: Any, tokens: list[_Token]) -> None:
        """Takes both `features.name = VALUE` and `features = { name: VALUE }`."""
        if not self._file.edition or not any(t.text.startswith("features") for t in tokens):
            return
        for name, mark, value in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if (feature := name.text.removeprefix("features.")) in _FEATURES and mark.text in "=:":
                setattr(owner.options.features, feature, value.text)

    def _message(self, message: Any, outer: str) -> None:
        scope = f"{outer}{message.name}."
        entries: list[Any] = []
        self._expect("{")
        with self._walk.into():
            while not self._accept("}"):
                if self._accept("oneof"):
                    self._oneof(message, scope)
                elif not self._definition(message, message.nested_type, scope):
                    self._field(message, message.field.add(), scope, entries)
        # These come last, since a message's index counts only what the text declares.
        for entry in entries:
            message.nested_type.add(**entry)
        for field in message.field:
            if field.proto3_optional:
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_optional_{field.number}")

    def _oneof(self, message: Any, scope: str) -> None:
        index = len(message.oneof_decl)
        message.oneof_decl.add(name=self._take("word").text)
        self._expect("{")
        while not self._accept("}"):
            if not self._setting(message.oneof_decl[index]):
                self._field(message, message.field.add(oneof_index=index), scope, [])

    def _field(self, message: Any, field: Any, scope: str, entries: list[Any]) -> None:
        label = self._take("word").text if self._next.text in _LABELS else ""
        field.label = _LABELS[label or "optional"]
        if label == "optional" and self._file.syntax == "proto3":
            field.proto3_optional = True
        kind = self._take("word").text
        pair = self._map_types() if kind == "map" and self._accept("<") else None
        # The pool would otherwise derive JSON names, and refuse A_B beside AB.
        field.name = field.json_name = self._take("word").text
        if pair:
            kind = "".join(word[:1].upper() + word[1:] for word in field.name.split("_")) + "Entry"
            field.label = _LABELS["repeated"]
            entries.append({"name": kind, "field": pair, "options": {"map_entry": True}})
        field.MergeFrom(FieldDescriptorProto(**_typed(kind)))
        self._expect("=")
        field.number = self._number()
        if self._accept("["):
            self._field_options(field, scope, self._until("]"))
        if kind == "group" and self._next.text == "{":
            field.type, field.type_name = FieldDescriptorProto.TYPE_GROUP, field.name
            field.name = field.json_name = field.name.lower()
            self._message(message.nested_type.add(name=field.type_name), scope)
        else:
            self._expect(";")

    def _map_types(self) -> list[dict[str, Any]]:
        pair = []
        for number, (name, closer) in enumerate((("key", ","), ("value", ">")), 1):
            typed = _typed(self._take("word").text)
            pair.append({"name": name, "number": number, "label": _LABELS["optional"], **typed})
            self._expect(closer)
        return pair

    def _field_options(self, field: Any, scope: str, tokens: list[_Token]) -> None:
        self._features(field, tokens)
        parameter: dict[str, str] = {}
        for name, mark, value in zip(tokens, tokens[1:], tokens[2:], strict=False):
            match name.text, mark.text:
                case "default", "=":
                    field.default_value = value.value
                case "packed", "=":
                    field.options.packed = value.text == "true"
                case "key" | "value", ":":
                    parameter[name.text] = value.value
            if len(parameter) == 2:
                found = self.parameters.setdefault(scope + field.name, {})
                found[parameter.pop("key")] = parameter.pop("value")

    def _enum(self, enum: Any) -> None:
        self._expect("{")
        while not self._accept("}"):
            if not self._setting(enum):
                name = self._take("word").text
                self._expect("=")
                enum.value.add(name=name, number=self._number())
                self._until(";")

    def _number(self) -> int:
        text = self._next.text
        try:
            number = int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)
        except ValueError:
            raise self._error("a number") from None
        self._take("word")
        return number

    def _until(self, closer: str) -> list[_Token]:
        """The tokens up to a closer that is outside any brackets, which is taken too."""
        tokens, depth = [], 0
        while depth or not self._accept(closer):
            if self._next.kind in ("end", "bad"):
                raise self._error(closer)
            depth += _NESTING.get(self._next.text, 0)
            tokens.append(self._take(self._next.kind))
        return tokens

    def _accept(self, text: str) -> bool:
        if found := self._next.text == text:
            self._take(self._next.kind)
        return found

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._error(text)

    def _take(self, kind: str) -> _Token:
        if self._next.kind != kind:
            raise self._error("a name" if kind == "word" else "a string")
        token, self._next = self._next, next(self._tokens)
        return token

    def _error(self, wanted: str) -> Rejected:
        found = self._next.text[:40] or "the end"
        where = f"line {self._next.line} of {self._file.name}"
        return Rejected(f"the Protobuf schema is invalid: {where} needs {wanted}, but has {found}")


def _typed(kind: str) -> dict[str, Any]:
    return {"type": _SCALARS[kind]} if kind in _SCALARS else {"type_name": kind}
