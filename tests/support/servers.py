"""Real servers for tests, run by the scripts in `scripts/`."""

import os
import random
import shutil
import socket
import subprocess
from glob import glob
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


def require_java(name):
    require_programs(name, "java", "mvn")


def require_programs(name, *programs):
    """Skips the test where the server cannot be run. In CI that is a failure."""
    # Debian keeps PostgreSQL's server off the PATH.
    path = os.pathsep.join([os.environ["PATH"], *glob("/usr/lib/postgresql/*/bin")])
    missing = [program for program in programs if not shutil.which(program, path=path)]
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
    """A server of a test's own. It keeps its port and data across restarts."""

    def __init__(self, name, folder, variables=None):
        require_programs(name, *(("pg_ctl", "psql") if name == "postgres" else ("java", "mvn")))
        self.variables = variables or {}
        self.name = name
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        chosen = self.folder / "port"
        if not chosen.exists():
            chosen.write_text(str(free_ports(6)))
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

    @property
    def is_running(self):
        return self._run("status").returncode == 0

    def _script(self, *arguments):
        done = self._run(*arguments)
        assert done.returncode == 0, done.stderr

    def _run(self, *arguments):
        prefix = f"LOCAL_{self.name.upper()}"
        chosen = {f"{prefix}_PORT": str(self.port), f"{prefix}_DIR": str(self.folder)}
        variables = os.environ | self.variables | chosen
        return subprocess.run(
            [SCRIPTS / self.name, *arguments], env=variables, capture_output=True, text=True
        )


class ThreeBrokers(Server):
    """A cluster with Kafka's default settings."""

    def __init__(self, folder):
        super().__init__("kafka", folder)
        self.ports = [self.port + step for step in (0, 2, 4)]
        self.address = ",".join(f"127.0.0.1:{port}" for port in self.ports)

    def start(self):
        self._script("start", "--brokers", "3")
        return self

    def stop(self):
        self._script("stop", "--brokers", "3")

    def kill(self, number):
        self._script("kill", str(number))
