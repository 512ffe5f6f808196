"""The package, as someone gets it who installs it and has no checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]


def wheel(folder, source=ROOT):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, source], check=True)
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


@pytest.mark.parametrize(("compiler", "modules"), [("cc", 4), ("false", 0)])
def test_a_wheel_is_built_with_a_compiler_or_without(compiler, modules, tmp_path, monkeypatch):
    if not shutil.which(compiler):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a C compiler")
    monkeypatch.setenv("CC", compiler)
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "src",
        source / "src",
        ignore=shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info"),
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    with ZipFile(wheel(tmp_path, source)) as archive:
        names = archive.namelist()
    assert sum(name.endswith(".so") for name in names) == modules
    files = {
        str(path.relative_to(source / "src")) for path in (source / "src/tailrace").rglob("*.*")
    }
    assert files <= set(names)
