"""The demo, as someone gets it who installs the package and has no checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.soak
@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_demo_checks_out(package, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", package(tmp_path)], check=True)
    demo = subprocess.run([tmp_path / "env/bin/tailrace", "demo", "--seconds", "10"], cwd=tmp_path)
    assert demo.returncode == 0
