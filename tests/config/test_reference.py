from pathlib import Path

from tailrace.config.reference import with_reference

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"


def test_the_reference_lists_the_current_settings():
    page = PAGE.read_text()
    assert page == with_reference(page), "run: python -m tailrace.config.reference " + str(PAGE)
