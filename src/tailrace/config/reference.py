"""Writes the table of settings into a page: `python -m tailrace.config.reference PAGE`."""

import sys
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from tailrace.config.declared import Declared, as_text, declared

MARKER = "<!-- The rest is generated: python -m tailrace.config.reference docs/configuration.md -->"


def with_reference(page: str) -> str:
    """The page, with the current tables in place of whatever follows its marker."""
    lines = [page.partition(MARKER)[0] + MARKER]
    for section, settings in groupby(declared().values(), lambda setting: setting.section):
        lines += ["", f"### {section.capitalize()}", ""]
        lines += ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
        lines += map(_row, settings)
    return "\n".join(lines) + "\n"


def _row(setting: Declared) -> str:
    key = f"{setting.key}.*" if setting.is_family else setting.key
    default = as_text(setting.default)
    doc = setting.doc.replace("|", "\\|")
    if get_origin(setting.type) is Literal:
        doc += " One of " + ", ".join(f"`{choice}`" for choice in get_args(setting.type)) + "."
    return f"| `{key}` | {f'`{default}`' if default else ''} | {doc} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_reference(path.read_text()))
