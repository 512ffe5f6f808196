"""Real Kafka and ZooKeeper servers for tests, run by the scripts in `scripts/`."""

import os
import random
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


def require_java(name):
    """Skips the test where the server cannot be run. In CI that is a failure."""
    missing = [program for program in ("java", "mvn") if not shutil.which(program)]
    if missing:
        reason = f"needs a real {name} server, and {' and '.join(missing)} cannot be found"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def already_running(name):
    """The address of the server that `scripts/<name> start` left running, if there is one."""
    status = subprocess.run([SCRIPTS / name, "status"], capture_output=True, text=True)
    return status.stdout.split()[-1] if status.returncode == 0 else None


def free_ports(count):
    """The first of some consecutive ports, below the range that outgoing connections take."""
    while True:
        first = random.SystemRandom().randrange(10_000, 32_000)
        if all(_is_free(port) for port in range(first, first + count)):
            return first


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


class Server:
    """A `kafka` or `zookeeper` of a test's own. It keeps its port and data across restarts."""

    def __init__(self, name, folder):
        require_java(name)
        self.name = name
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        chosen = self.folder / "port"
        if not chosen.exists():
            chosen.write_text(str(free_ports(2)))
        self.port = int(chosen.read_text())
        self.address = f"127.0.0.1:{self.port}"

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def start(self):
        self._script("start")
        return self

    def stop(self):
        self._script("stop")

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def _script(self, verb):
        prefix = f"LOCAL_{self.name.upper()}"
        chosen = {f"{prefix}_PORT": str(self.port), f"{prefix}_DIR": str(self.folder)}
        done = subprocess.run(
            [SCRIPTS / self.name, verb], env=os.environ | chosen, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
