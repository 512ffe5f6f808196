"""Regular expressions, in Java's syntax."""

from tailrace.functions.family import Family
from tailrace.functions.java.regexes import MAX_SECONDS, compiled, matches, replacement_parts
from tailrace.functions.signatures import Checked
from tailrace.functions.values import MAX_LENGTH, check_size
from tailrace.schema import INTEGER, STRING, ArrayType

family = Family("REGULAR EXPRESSION")

REGEX = Checked(compiled)


@family.function([REGEX, STRING, INTEGER], STRING)
def regexp_extract(pattern: str, text: str, group: int = 0) -> str | None:
    """The first match, or one group of it. NULL if there is none."""
    found = compiled(pattern).search(text, timeout=MAX_SECONDS)
    return found[group] if found and 0 <= group < len(found) else None


@family.function([REGEX, STRING, INTEGER], ArrayType(STRING))
def regexp_extract_all(pattern: str, text: str, group: int = 0) -> list[str | None] | None:
    """Every match, or one group of each."""
    regex = compiled(pattern)
    return [found[group] for found in matches(regex, text)] if 0 <= group <= regex.groups else None


@family.function([STRING, REGEX, STRING], STRING)
def regexp_replace(text: str, pattern: str, replacement: str) -> str:
    """Replaces every match. In the replacement, `$1` and `${name}` stand for groups."""
    regex, pieces, at, size = compiled(pattern), [], 0, 0
    for found in matches(regex, text):
        pieces.append(text[at : found.start()])
        for part in replacement_parts(replacement, regex.groups):
            pieces.append(part if isinstance(part, str) else found[part[0]] or "")
            size += len(pieces[-1])
        check_size(size, MAX_LENGTH)
        at = found.end()
    return "".join(pieces) + text[at:]


@family.function([STRING, REGEX], ArrayType(STRING))
def regexp_split_to_array(text: str, pattern: str) -> list[str]:
    """The parts between matches. An empty pattern splits the text into characters."""
    regex, parts, at = compiled(pattern), [], 0
    for found in matches(regex, text):
        if found[0] or 0 < found.start() < len(text):
            parts.append(text[at : found.start()])
            at = found.end()
    parts.append(text[at:])
    if text and regex.fullmatch("", timeout=MAX_SECONDS):
        # For such a pattern ksqlDB uses Java's own split, which drops empty parts at the end.
        while parts and not parts[-1]:
            parts.pop()
    return parts
