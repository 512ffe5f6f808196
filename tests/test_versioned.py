import msgspec
import pytest

from tailrace.errors import UnknownVersion
from tailrace.versioned import decode_versioned


class Note(msgspec.Struct):
    version: int
    text: str


def test_the_known_version_is_read():
    assert decode_versioned(b'{"version": 1, "text": "a"}', Note, 1, "a note") == Note(1, "a")


def test_another_version_is_refused_by_name_whatever_its_shape():
    with pytest.raises(UnknownVersion, match=r"a note has format version 2, but .* version 1"):
        decode_versioned(b'{"version": 2, "text": []}', Note, 1, "a note")
