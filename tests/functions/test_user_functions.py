import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from textwrap import dedent

import pytest

from tailrace.errors import ConfigError, Rejected
from tailrace.functions import load_registry
from tailrace.runtime.expressions import compile_row
from tests.support.expressions import Columns, same

PAGE = (Path(__file__).parents[2] / "docs/user-functions.md").read_text()


@pytest.fixture
def module(tmp_path):
    def write(source, name="mine"):
        path = tmp_path / f"{name}.py"
        path.write_text(dedent(source))
        return str(path)

    return write


@pytest.fixture
def documented(module):
    return module("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))


def test_the_documented_calls_give_the_documented_results(documented):
    examples = re.findall(r"^\| `([A-Z_]+\(.*\))` \| `(.*)` \|$", PAGE, re.MULTILINE)
    columns = Columns(module=documented)
    assert len(examples) == 4
    for call, result in examples:
        assert same(columns.compile(call)(), columns.compile(result)()), call


def test_the_documented_table_function_and_aggregates_work(documented):
    columns = Columns("s STRING, x DOUBLE, w INT", documented)
    assert columns.rows("WORDS(s)", "mill race", 0, 0) == ["mill", "race"]
    rows = [("ab", 1.0, 3), (None, None, 5), ("abc", 5.0, 1)]
    longest = columns.aggregate("LONGEST(s)")
    assert longest.result(longest.merge(longest.state(rows[:1]), longest.state(rows[1:]))) == "abc"
    mean = columns.aggregate("WEIGHTED_MEAN(x, w)", on_table=True)
    assert mean.over(*rows) == 2.0
    assert mean.result(mean.undo(mean.state(rows), *rows[0])) == 5.0
    with pytest.raises(Rejected, match="LONGEST cannot aggregate a table"):
        columns.aggregate("LONGEST(s)", on_table=True)


def test_functions_are_listed_with_their_signatures(documented):
    registry = load_registry(documented)
    own = {f.name: f.kind for f in registry.functions() if f.path == documented}
    assert own == {
        "INITIALS": "SCALAR",
        "LONGEST": "AGGREGATE",
        "WEIGHTED_MEAN": "AGGREGATE",
        "WITH_TAX": "SCALAR",
        "WORDS": "TABLE",
    }
    function = registry.get("with_tax")
    assert function.description == "The price with tax added."
    assert function.signatures()[-1] == "WITH_TAX(price DECIMAL(10, 2), percent BIGINT)"


def test_a_module_is_found_by_name_and_its_values_cross_as_python_types(module, monkeypatch):
    source = """
        from __future__ import annotations
        from datetime import date, datetime, time
        from typing import TypedDict

        class Visit(TypedDict):
            day: date
            at: list[time]

        def moments(visit: Visit, *more: datetime) -> dict[str, datetime]:
            first = datetime.combine(visit["day"], visit["at"].pop())
            return {"first": first, "last": max(more)}
    """
    monkeypatch.syspath_prepend(Path(module(source, "visit_functions")).parent)
    columns = Columns("v STRUCT<day DATE, at ARRAY<TIME>>", "visit_functions")
    visit = {"DAY": 1, "AT": [5]}
    result = columns.compile("MOMENTS(v, FROM_UNIXTIME(9), '1970-01-01T00:00:01')")(visit)
    assert result == {"first": 86_400_005, "last": 1000}
    assert visit == {"DAY": 1, "AT": [5]}


@pytest.mark.parametrize(
    ("returns", "value"),
    [("int", 2**63), ("int", "1"), ("str", "\ud83d"), ("list[int]", [1.5]), ("bool", 1)],
    ids=ascii,
)
def test_a_result_of_the_wrong_type_is_null(module, returns, value):
    path = module(f"def wrong() -> {returns}: return {value!a}")
    assert Columns(module=path).compile("WRONG()")() is None


def test_failures_give_null_and_are_logged_sparingly(module, caplog):
    path = module("def inverse(x: float) -> float: return 1 / x")
    inverse = Columns("x DOUBLE", path).compile("INVERSE(x)")
    assert [inverse(0.0) for _ in range(50)] + [inverse(4.0)] == [None] * 50 + [0.25]
    assert caplog.messages == [f"function INVERSE failed (failure {n})" for n in (1, 10)]
    assert "ZeroDivisionError" in caplog.text


def test_an_aggregate_that_fails_halfway_keeps_its_state(module):
    source = """
        from datetime import date
        from decimal import Decimal

        class shares:
            def initial(self) -> list[tuple[date, Decimal]]:
                return []
            def add(self, state, day: date, n: int):
                state.append((day, Decimal(0)))
                state[-1] = (day, 1 / Decimal(n))
                return state
            def merge(self, a, b):
                return a + b
            def result(self, state) -> str:
                return repr(state)
    """
    fold = Columns("d DATE, n INT", module(source)).aggregate("SHARES(d, n)")
    assert fold.over((0, 0), (1, 4)) == repr([(date(1970, 1, 2), Decimal("0.25"))])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(x) -> int: ...", "f in .* x has no annotation"),
        ("def f(x: int): ...", "the result has no annotation"),
        ("def f(x: set) -> int: ...", "set is not an SQL type"),
        ("from decimal import Decimal\ndef f() -> Decimal: ...", "a Decimal needs its size"),
        ("async def f() -> int: ...", "cannot be async"),
        ("def ucase(x: str) -> str: ...", "defines UCASE, but that name is taken"),
        ("class total:\n  def add(self, s, x: int): ...", "has `add` but no `initial`"),
        ("import a_missing_package", "cannot be loaded: ModuleNotFoundError"),
    ],
)
def test_a_module_that_cannot_be_used_is_refused_with_the_reason(module, source, message):
    with pytest.raises(ConfigError, match=message):
        load_registry(module(source))


def test_a_stored_plan_is_refused_when_its_function_has_changed_type(module):
    planned = Columns(module=module("def f() -> int: return 1")).bind("F()")
    changed = load_registry(module("def f() -> str: return '1'", "changed"))
    with pytest.raises(Rejected, match="F gave BIGINT when the query was created"):
        compile_row([planned], changed)
