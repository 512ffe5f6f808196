from decimal import Decimal

import pytest

from tailrace.schema import BOOLEAN, DOUBLE, INTEGER, STRING, DecimalType, Format
from tests.support.formats import codec, read


@pytest.mark.parametrize(
    ("row", "line"),
    [
        ((1, "two words", 0.5), b"1,two words,0.5"),
        ((-1, "-", -12345678.0), b'"-1",-,-1.2345678E7'),
        ((None, 'a,"b"\nc', None), b',"a,""b""\nc",'),
        ((0, "#1", 0.0001), b'0,"#1",1.0E-4'),
        ((0, "end ", 1e7), b'0,"end ",1.0E7'),
    ],
)
def test_lines_are_written_and_quoted_as_ksqldb_does(row, line):
    subject = codec("DELIMITED", N=INTEGER, S=STRING, F=DOUBLE)
    assert subject.encode(row) == line
    assert read(subject, line) == row


@pytest.mark.parametrize("mark", ["\t", " ", "|", "^", "]", "\\", "-"])
def test_any_delimiter_works(mark):
    subject = codec(Format("DELIMITED", delimiter=mark), A=STRING, B=STRING, C=STRING)
    line = f'"a{mark}b"{mark}{mark}c'.encode()
    assert subject.encode((f"a{mark}b", None, "c")) == line
    assert read(subject, line) == (f"a{mark}b", None, "c")


def test_a_byte_order_mark_and_a_line_end_are_read_past():
    subject = codec("DELIMITED", B=BOOLEAN, N=DecimalType(3, 2))
    assert read(subject, b"\xef\xbb\xbfTRUE,1.5\r\n") == (True, Decimal("1.50"))


def test_a_lone_null_is_an_empty_line_and_not_a_tombstone():
    subject = codec(Format("DELIMITED", wrapped=False), N=INTEGER)
    assert (subject.encode((None,)), read(subject, b"")) == (b"", (None,))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"true", "it has 1 fields, but there are 2 columns"),
        (b'true,"open', "field 2 has an unbalanced quote"),
        (b"true,a\nfalse,b", "a line break outside quotes"),
        (b"yes,a", "column B: 'yes' does not fit BOOLEAN"),
    ],
)
def test_a_damaged_line_is_refused(line, cause):
    assert cause in read(codec("DELIMITED", B=BOOLEAN, S=STRING), line)
