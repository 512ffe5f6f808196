"""Runs JavaScript against the pinned npm clients, which are installed once."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

MANIFEST = Path(__file__).parent / "npm_clients" / "package.json"


def run_node(script, *arguments):
    """Runs a CommonJS script, and returns the JSON on the last line that it prints."""
    finished = subprocess.run(
        ["node", "-e", script, "--", *map(str, arguments)],
        cwd=_installed(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


@cache
def _installed():
    if not (shutil.which("node") and shutil.which("npm")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Node.js and npm are not installed")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(MANIFEST.read_bytes()).hexdigest()[:12]
    directory = caches / "tailrace" / f"npm-{digest}"
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "ready").exists():
            shutil.copy(MANIFEST, directory)
            flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *flags], cwd=directory, check=True, timeout=240)
            (directory / "ready").touch()
    return directory
