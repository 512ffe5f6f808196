"""Runs scenarios through `tailrace replay` in the test's own process."""

from io import BytesIO

from tailrace.config.language import LanguageSettings
from tailrace.formats.logical import dumps, loads
from tailrace.tools.replay import replay


def answer_lines(data):
    answers = BytesIO()
    replay(BytesIO(data), answers, LanguageSettings())
    return [loads(line) for line in answers.getvalue().splitlines()]


def run(statements, inputs=(), **rest):
    """An input is (topic, key, value), or a whole object. Its place in the list is its time."""
    given = [
        each
        if isinstance(each, dict)
        else {"topic": each[0], "key": each[1], "value": each[2], "timestamp": n, "partition": 0}
        for n, each in enumerate(inputs)
    ]
    (answer,) = answer_lines(dumps({"statements": statements, "inputs": given, **rest}))
    return answer


def written(statements, inputs, **rest):
    """The key and value of each record that the statements write."""
    answer = run(statements, inputs, **rest)
    assert "error" not in answer, answer["error"]["message"]
    return [(output["key"], output["value"]) for output in answer["outputs"]]
