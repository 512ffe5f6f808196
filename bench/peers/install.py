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
    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)

    return _once(requirement.replace("==", "-"), install) / "bin/python"


def kafka_streams() -> list[str]:
    """The command that runs the Kafka Streams program."""
    pom, source = HERE / "kafka_streams/pom.xml", HERE / "kafka_streams/Peer.java"

    def install(folder: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        fetch = ["mvn", "--batch-mode", "--quiet", "--file", pom, goal]
        subprocess.run([*fetch, f"-DoutputDirectory={folder}"], stdout=sys.stderr, check=True)
        subprocess.run(["javac", "-cp", f"{folder}/*", "-d", folder, source], check=True)

    digest = sha256(pom.read_bytes() + source.read_bytes()).hexdigest()[:12]
    folder = _once(f"kafka-streams-{digest}", install)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", "-Xmx2g", "-XX:+UseParallelGC", quiet, "-cp", f"{folder}:{folder}/*", "Peer"]


def _once(name: str, install: Callable[[Path], None]) -> Path:
    folder = _CACHE / name
    if not (folder / "installed").exists():
        print(f"Installing {name}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        install(folder)
        (folder / "installed").touch()
    return folder
