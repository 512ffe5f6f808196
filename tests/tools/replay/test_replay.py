import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.plans import declare
from tests.support.replays import answer_lines, run, written

NUMBERS = declare("STREAM s (k INT KEY, n INT)")
ACKNOWLEDGED = {"admin": {"@type": "currentStatus"}}


def test_the_manuals_example_runs_as_a_process_that_never_loads_chdb():
    page = (Path(__file__).parents[3] / "docs" / "replay.md").read_text()
    scenario, answer = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    program = "import sys, tailrace.tools.replay as r; r.main(); assert 'chdb' not in sys.modules"
    finished = subprocess.run(
        [sys.executable, "-c", program],
        input=scenario.replace("\n", " "),
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(finished.stdout, parse_float=str) == json.loads(answer, parse_float=str)


def test_each_line_starts_from_nothing_and_a_bad_one_spoils_no_other():
    good = json.dumps({"id": "a", "statements": [NUMBERS]}).encode()
    first, cut, mistyped, last = answer_lines(
        b"\n".join([good, b"", b'{"id": "b", ', b'{"id": "c", "statements": 1}', good])
    )
    assert first == last
    assert (cut["id"], cut["error"]["kind"]) == (None, "rejected")
    assert (mistyped["id"], "$.statements" in mistyped["error"]["message"]) == ("c", True)


def test_a_refusal_names_its_statement():
    error = run([NUMBERS, "SHOW STREAMS;"])["error"]
    assert (error["kind"], error["statement"]) == ("rejected", 1)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"topic": "S"}, "no stream or table is on the topic S"),
        ({"topic": "s", "partition": 1}, "no partition 1"),
        ({"topic": "s", "vaule": 1}, "unknown field `vaule`"),
    ],
)
def test_an_input_that_cannot_be_placed_is_refused(given, words):
    assert words in run([NUMBERS], [given])["error"]["message"]


@pytest.mark.parametrize(("reset", "counts"), [("earliest", [1, 2]), ("latest", [0, 1])])
def test_a_push_query_from_the_end_starts_with_no_input(reset, counts):
    total = "SELECT COUNT(*) FROM s EMIT CHANGES LIMIT 2;"
    inputs = [{"topic": "s", "key": 1, "value": {"n": 1}}] * 2
    answer = run([f"SET 'auto.offset.reset' = '{reset}';", NUMBERS, total], inputs)
    _, *rows, _ = answer["responses"][-1]["query"]
    assert rows == [{"row": {"columns": [count]}} for count in counts]


def test_variables_and_properties_apply_to_later_statements():
    records = written(
        [
            "DEFINE least = '2'; SET 'ksql.persistence.wrap.single.values' = 'false';",
            NUMBERS,
            "CREATE STREAM out AS SELECT * FROM s WHERE n >= ${least};",
        ],
        [("s", 1, 1), ("s", 2, 2)],
    )
    assert records == [(2, 2)]


def test_a_query_reads_inserted_rows_and_what_earlier_queries_wrote():
    records = written(
        [
            NUMBERS,
            "CREATE STREAM halves WITH (format='AVRO') AS SELECT k, n * 0.50 AS half FROM s;",
            "CREATE TABLE most AS SELECT k, MAX(half) AS half FROM halves GROUP BY k;",
            "INSERT INTO s VALUES (1, 5);",
        ],
        [("s", 1, {"n": 3})],
    )
    halves = [(1, {"HALF": Decimal(text)}) for text in ("2.50", "1.50", "2.50", "2.50")]
    assert repr(records) == repr([(1, {"N": 5}), *halves])


def test_a_record_that_cannot_be_read_is_reported_and_its_neighbours_pass():
    answer = run(
        [NUMBERS, "CREATE STREAM out AS SELECT * FROM s;"],
        [("s", 1, {"n": "many"}), ("s", 2, {"n": 2})],
    )
    assert [output["key"] for output in answer["outputs"]] == [2]
    assert [(each["topic"], each["offset"]) for each in answer["deadLetters"]] == [("s", 0)]


def test_windows_and_headers_pass_through():
    window = {"start": 5, "end": 9, "type": "session"}
    record = {
        "key": 1,
        "timestamp": 9,
        "window": window,
        "headers": [{"KEY": "h", "VALUE": "AQ=="}],
    }
    answer = run(
        [
            declare("STREAM s (k INT KEY, n INT)", extra=", window_type='SESSION'"),
            "CREATE STREAM out AS SELECT k, WINDOWEND - WINDOWSTART AS n FROM s;",
        ],
        [{"topic": "s", "value": {}, **record}],
    )
    assert answer["outputs"] == [{"topic": "OUT", "value": {"N": 4}, **record}]


def test_all_windows_of_a_key_are_written_to_one_partition():
    answer = run(
        [
            declare("STREAM s (k INT KEY, n INT)", partitions=8),
            "CREATE TABLE t AS SELECT k, SUM(n) FROM s WINDOW TUMBLING (SIZE 1 SECOND) GROUP BY k;",
            "SELECT ROWPARTITION FROM s LIMIT 1;",
            "SELECT ROWPARTITION FROM t EMIT CHANGES LIMIT 5;",
        ],
        [{"topic": "s", "key": 1, "value": {}, "timestamp": n * 1000} for n in range(5)],
    )
    (_, of_key, _), (_, *of_windows, _) = (each["query"] for each in answer["responses"][2:])
    assert of_windows == [of_key] * 5


def test_selects_see_all_that_was_written():
    answer = run(
        [
            declare("TABLE t (k INT PRIMARY KEY, n INT)"),
            "SELECT * FROM t WHERE k = 2;",
            "SELECT * FROM t EMIT CHANGES LIMIT 3;",
        ],
        [("t", 1, {"n": 1}), ("t", 1, None), ("t", 2, {"n": 2})],
    )
    assert answer["responses"] == [
        ACKNOWLEDGED,
        {"query": [{"header": {"schema": "`K` INTEGER KEY, `N` INTEGER"}}, row(2, 2)]},
        {
            "query": [
                {"header": {"schema": "`K` INTEGER, `N` INTEGER"}},
                row(1, 1),
                {"row": {"columns": [1, None], "tombstone": True}},
                row(2, 2),
                {"finalMessage": "Limit Reached"},
            ]
        },
    ]


def row(*columns):
    return {"row": {"columns": list(columns)}}
