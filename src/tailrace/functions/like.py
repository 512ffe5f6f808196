"""LIKE patterns. Matching never backtracks, so no pattern is slow."""

import re
from collections.abc import Callable
from functools import lru_cache

Piece = str | list[str | None]
"""What stands between two %: text, or characters with None for each `_`."""


def like_pieces(pattern: str, escape: str | None) -> list[Piece]:
    pieces: list[list[str | None]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            pieces[-1].append(next(characters, character))
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append(None if character == "_" else character)
    return [piece if None in piece else "".join(filter(None, piece)) for piece in pieces]


@lru_cache(maxsize=256)
def like_matcher(pattern: str, escape: str | None) -> Callable[[str], bool]:
    first, *rest = (
        "".join("." if character is None else re.escape(character) for character in piece)
        for piece in like_pieces(pattern, escape)
    )
    # A middle piece's first place is as good as any later one, hence the atomic groups.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    matches = re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL).fullmatch
    return lambda text: matches(text) is not None
