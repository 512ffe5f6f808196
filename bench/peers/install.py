"""Installs each peer into the user's cache folder, apart from Tailrace's own environment."""

import os
import subprocess
import sys
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

HERE = Path(__file__).parent
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tailrace" / "peers"


def python_with(requirement: str) -> Path:
    folder = _once(requirement.replace("==", "-"), lambda folder: _install(folder, requirement))
    return folder / "bin/python"


def tailrace(commit: str) -> Path:
    """The Python of an environment that has a commit of this repository."""
    git = ["git", "-C", HERE.parents[1]]
    commit = subprocess.check_output([*git, "rev-parse", commit], text=True).strip()

    def install(folder: Path) -> None:
        archive = subprocess.check_output([*git, "archive", "--prefix=source/", commit])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        _install(folder, "--constraint", folder / "source/constraints.txt", folder / "source")

    return _once(f"tailrace-{commit}", install) / "bin/python"


def _install(folder: Path, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *arguments], check=True)


def kafka_streams() -> list[str]:
    """The command that runs the Kafka Streams program."""
    return _java("kafka_streams", "-Xmx2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


def inserts_client() -> list[str]:
    """The command that streams rows to `/inserts-stream`."""
    return _java("inserts_client", "-Xmx512m")


def flink() -> list[str]:
    """The command that runs a Flink job. Flink's makers publish its jars on PyPI."""
    python = python_with("apache-flink-libraries==2.2.0")
    (jars,) = python.parents[1].glob("lib/*/site-packages/pyflink/lib")
    opened = (f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("util", "lang"))
    return _java("flink", "-Xms2g", "-Xmx6g", *opened, jars=jars)


def _java(name: str, *flags: str, jars: Path | None = None) -> list[str]:
    pom, source = HERE / name / "pom.xml", HERE / name / "Peer.java"

    def classpath(folder: Path) -> str:
        return f"{folder}:{folder}/*" + (f":{jars}/*" if jars else "")

    def install(folder: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        fetch = ["mvn", "--batch-mode", "--quiet", "--file", pom, goal]
        subprocess.run([*fetch, f"-DoutputDirectory={folder}"], stdout=sys.stderr, check=True)
        compile = ["javac", "-proc:none", "-cp", classpath(folder), "-d", folder, source]
        subprocess.run(compile, check=True)

    digest = sha256(pom.read_bytes() + source.read_bytes()).hexdigest()[:12]
    folder = _once(f"{name}-{digest}", install)
    return ["java", "-XX:+UseParallelGC", *flags, "-cp", classpath(folder), "Peer"]


def _once(name: str, install: Callable[[Path], None]) -> Path:
    folder = _CACHE / name
    if not (folder / "installed").exists():
        print(f"Installing {name}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        install(folder)
        (folder / "installed").touch()
    return folder
