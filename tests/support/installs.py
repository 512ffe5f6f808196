"""Installs the clients and servers of the long tests, once, in the user's cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def run(*command, **options):
    """Gives what a program prints, and fails with all of its output."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(name, *commands):
    """The folder in which the commands have run."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(repr(commands).encode()).hexdigest()[:12]
    folder = caches / "tailrace" / f"{name}-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            for command in commands:
                run(*command, cwd=folder)
            (folder / "ready").touch()
    return folder


def python_with(name, *requirements):
    """The `bin` folder of an environment that has these packages and no others."""
    create = [os.path.realpath(sys.executable), "-m", "venv", "--without-pip", "env"]
    install = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--quiet"]
    return installed(name, create, [*install, "--no-compile", *requirements]) / "env" / "bin"
