"""Behaviour in which Java and Python differ."""

from decimal import Decimal

import pytest

from tailrace.doubles import double_text
from tailrace.functions.java import regexes
from tailrace.functions.java.date_patterns import timestamp_parser
from tailrace.functions.java.iso_times import parse_timestamp as iso
from tailrace.functions.java.numbers import fit_decimal
from tailrace.functions.scalar.regexps import regexp_replace
from tailrace.functions.scalar.time_text import format_timestamp
from tailrace.schema import DecimalType
from tests.support.expressions import Columns


@pytest.mark.parametrize(
    "text",
    ["0.0", "-0.0", "0.001", "9.99E-4", "9999999.0", "1.0E7", "-1.2345E20", "NaN", "-Infinity"],
)
def test_doubles_are_spelled_as_java_spells_them(text):
    assert double_text(float(text)) == text


def test_a_huge_exponent_is_refused_without_being_written_out():
    with pytest.raises(ValueError, match="does not fit"):
        fit_decimal(Decimal("1E999999999"), DecimalType(10, 2))


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2023-12-31T21:04:05.060-08:00"),
        ("yyyyMMddHHmmssSSS", "20231231210405060"),
        ("EEE, d MMM yy h:mm a z", "Sun, 31 Dec 23 9:04 PM PST"),
        ("EEEE MMMM G QQQ", "Sunday December AD Q4"),
        ("YYYY-ww-e D", "2024-01-1 365"),
        ("K k S SSSSSS", "9 21 0 060000"),
        ("X xx Z ZZZZ O", "-08 -0800 -0800 GMT-08:00 GMT-8"),
        ("VV zzzz", "America/Los_Angeles Pacific Standard Time"),
        ("h 'o''clock' '' 100%", "9 o'clock ' 100%"),
    ],
)
def test_date_patterns_are_written(pattern, text):
    assert format_timestamp(iso("2024-01-01T05:04:05.06"), pattern, "America/Los_Angeles") == text


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("yyyyMMddHHmmssSSS", "20240229010203004", "2024-02-29T01:02:03.004"),
        ("d MMM yy h:mm a", "5 MAR 99 12:30 am", "2099-03-05T00:30"),
        ("yyyy-MM-dd[ HH:mm[:ss]]", "2024-03-05 10:20", "2024-03-05T10:20"),
        ("yyyy-MM-dd HH:mmX", "2024-03-05 10:20+0530", "2024-03-05T04:50"),
        ("yyyy-MM-dd HH z", "2024-07-01 05 PST", "2024-07-01T12"),
        ("yyyy-MM-dd HH:mm VV", "2024-03-31 02:30 Europe/Paris", "2024-03-31T01:30"),
        ("yyyy-MM-dd HH:mm VV", "2024-10-27 02:30 Europe/Paris", "2024-10-27T00:30"),
        ("yyyy-MM-dd HH:mm", "2023-02-30 24:00", "2023-03-01"),
        ("yyyy-DDD", "2024-060", "2024-02-29"),
        ("YYYY-ww-e", "2024-01-1", "2023-12-31"),
        ("HH:mm", "01:02", "1970-01-01T01:02"),
    ],
)
def test_date_patterns_are_read(pattern, text, expected):
    assert timestamp_parser(pattern)(text) == iso(expected)


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("yyyy-MM-dd", "2024-3-05", "does not match"),
        ("yyyy-MM-dd", "2024-03-05 ", "does not match"),
        ("yyyy-MM-dd", "2024-13-05", "month"),
        ("yyyy", "9" * 19, "outside the years"),
        ("HH:mm", "24:01", "past the end of the day"),
        ("EEE yyyy-MM-dd", "Mon 2024-03-05", "another day of the week"),
        ("yyyy-MM-ddTHH", "", "T is not a field"),
        ("yyyy 'open", "", "unmatched"),
    ],
)
def test_text_that_does_not_fit_its_pattern_is_refused(pattern, text, message):
    with pytest.raises(ValueError, match=message):
        timestamp_parser(pattern)(text)


@pytest.mark.parametrize(
    ("pattern", "text", "marked"),
    [
        (r"\w+", "naïve", "<na>ï<ve>"),
        (r"(?U)\w+", "naïve", "<naïve>"),
        (r"\d", "\u06631", "\u0663<1>"),
        (r"\p{Alpha}+|\p{IsGreek}", "éaλ", "é<a><λ>"),
        (r".+", "a\rb", "<a>\r<b>"),
        (r"(?s).+", "a\rb", "<a\rb>"),
        (r"a$", "a\r\n", "<a>\r\n"),
        (r"a\z", "a\n", "a\n"),
        (r"(?m)^.", "a\rb", "<a>\r<b>"),
        (r"[a-z&&[^aeiou]]+", "tail", "<t>ai<l>"),
        (r"[[:alpha:]]", "b:", "b<:>"),
        (r"\Q.*\E", "a.*", "a<.*>"),
        (r"(?<q>['|])x\k<q>", "|x| 'x|", "<|x|> 'x|"),
        (r"a(?i)b", "aB AB", "<aB> AB"),
        (r"(?i)ss", "ß", "ß"),
        ("(?x) a # first\n b", "ab", "<ab>"),
        (r"\x{1F600}\0101", "😀A", "<😀A>"),
        (r"a*?", "a", "<>a<>"),
        (r"a++a", "aa", "aa"),
    ],
)
def test_regular_expressions_match_as_in_java(pattern, text, marked):
    assert regexp_replace(text, pattern, "<$0>") == marked


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(a", "missing"),
        ("a{e<=1}", "bad repeat"),
        ("(?R)", "not a flag"),
        ("((a{1000}){1000}){1000}", "repeats come to more than"),
        ("(" * 30 + "a" + ")+" * 30, "repeats come to more than"),
        ("(" * 4000 + ")" * 4000, "nested too deeply"),
        ("a" * 10_001, "at most 10000 characters"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_and_oversized_regular_expressions_are_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        regexes.compiled(pattern)


def test_a_regular_expression_that_backtracks_without_end_gives_null():
    extract = Columns("s STRING").compile("REGEXP_EXTRACT_ALL('^(a|aa)+$', s)")
    assert extract("a" * 200 + "!") is None
    assert extract("aaa") == ["aaa"]
