from contextlib import closing

import pytest

from tailrace.config.node import NodeSettings
from tailrace.log import open_log
from tailrace.tools.importing import sampling
from tailrace.tools.importing.sampling import Sample
from tailrace.tools.importing.spec import Message
from tests.support.topics import write


@pytest.fixture
def offsets_found(tmp_path):
    """Surveys a topic whose first message is the sample."""

    def run(values, by_schema=False):
        with closing(open_log(NodeSettings(data_dir=tmp_path))) as log:
            log.create_topic("t", 1)
            write(log, "t", values)
            first = Sample([Message(value=values[0])], len(values))
            sample, complete = sampling.surveyed(log, "t", first, by_schema=by_schema)
        return [message.offset for message in sample.messages], complete

    return run


def test_each_new_field_or_kind_of_value_gives_one_example(offsets_found):
    values = [b'{"a": 1}', b'{"a": 2}', b"{broken", None, b'{"b": null}', b'{"b": "x"}']
    values += [b'[{"a": 3}, {"c": [{"d": 1}]}]', b'{"c": [{"d": 2}]}', b'{"c": [{"e": 2}]}']
    values += [b'{\n  "pretty": 1\n}', b"\xff", b'{"f": NaN}']
    assert offsets_found(values) == ([0, 4, 5, 6, 8, 9, 11], True)


def test_names_that_are_data_stop_counting_as_new(offsets_found):
    values = [b'{"by_user": {"u%d": 1}}' % n for n in range(200)] + [b'{"rare": 1}']
    assert offsets_found(values) == ([*range(52), 200], True)


def test_each_other_schema_gives_one_example(offsets_found):
    values = [b"\0\0\0\0\1a", b"\0\0\0\0\1b", b"plain", b"\0\0\0\0\2c", b"\0\0\0\0\2d"]
    assert offsets_found(values, by_schema=True) == ([0, 3], True)


def test_a_search_that_runs_out_of_time_says_so(offsets_found, monkeypatch):
    monkeypatch.setattr(sampling, "_SURVEY_SECONDS", -1)
    assert offsets_found([b'{"a": 1}', b'{"b": 1}']) == ([0], False)
