from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from tailrace.cli.grid import Grid
from tailrace.cli.terminal import visible


def test_a_column_that_grows_gets_a_new_heading():
    grid = Grid(["n", "text"], [True, False], room=None)
    assert [*grid.lines([["1", "a"]]), *grid.lines([["100", "日本"]]), *grid.end()] == [
        "┌───┬──────┐",
        "│ n │ text │",
        "├───┼──────┤",
        "│ 1 │ a    │",
        "└───┴──────┘",
        "┌─────┬──────┐",
        "│   n │ text │",
        "├─────┼──────┤",
        "│ 100 │ 日本 │",
        "└─────┴──────┘",
    ]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(*[st.text("ab 日\x1b\n", max_size=80)] * 2), max_size=4))
def test_cells_wrap_to_the_terminals_width(rows):
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = {cell_len(line) for line in Grid(["a", "b"], [False] * 2, room=40).lines(cells)}
    assert len(widths) == 1
    assert widths.pop() <= 40


def test_control_characters_are_spelled_out():
    assert visible("a\x1b[2J\x9b\u202e\r\n") == r"a\u001b[2J\u009b\u202e\r\n"
