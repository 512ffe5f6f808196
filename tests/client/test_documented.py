"""Runs the examples of the Python API's page, as a script of the reader's would."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_page_prints_what_it_says(tmp_path):
    script = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    (tmp_path / "example.py").write_text(script)
    finished = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=180
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", script)
