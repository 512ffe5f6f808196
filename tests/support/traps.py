"""Runs `tailrace` so that a test can kill or freeze it at a named step of the cluster's protocols."""

import functools
import os
import pkgutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

LAUNCHER = (sys.executable, "-P", __file__)
STEPS = {
    "statement": "tailrace.cluster.commands.execution:Execution._execute",
    "commit": "tailrace.cluster.replication:commits.commit",
    "offset check": "tailrace.cluster.replication.positions:Positions.write",
    "attach": "tailrace.cluster.replication:table.attach",
    "freeze": "tailrace.engine.backup:holding.freeze",
    "seeding": "tailrace.engine.backup.seeding:Seeding._catalog_command",
    "seal": "tailrace.cluster.replication.entries:IncomingParts.sync",
}


def arm(node, moment, action=signal.SIGKILL):
    """`moment` is such as "after attach". The trap springs once."""
    draft = node.folder / "trap.draft"
    draft.write_text(str(int(action)))
    draft.rename(node.folder / moment)


@contextmanager
def holding(node, moment):
    """Holds up the thread that comes to a step, and no other. `has_sprung` tells that one has."""
    (gate := node.folder / f"{moment}.held").touch()
    arm(node, moment, 0)
    try:
        yield
    finally:
        gate.unlink()


def has_sprung(node, moment):
    return not (node.folder / moment).exists()


def _spring(trap):
    try:
        action = int(trap.read_text())
        trap.unlink()
    except FileNotFoundError:
        return
    os.kill(os.getpid(), action)
    while trap.with_suffix(".held").exists():
        time.sleep(0.02)


def _wrap(folder, step, function):
    @functools.wraps(function)
    def wrapped(*arguments, **options):
        _spring(folder / f"before {step}")
        result = function(*arguments, **options)
        _spring(folder / f"after {step}")
        return result

    return wrapped


def main():
    import tailrace.engine.core  # noqa: F401
    from tailrace.cli import main as run

    [flag] = [word for word in sys.argv if word.startswith("--set=data.dir=")]
    folder = Path(flag.rpartition("=")[2]).parent
    for step, path in STEPS.items():
        holder, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(holder)
        setattr(owner, name, _wrap(folder, step, getattr(owner, name)))
    run()


if __name__ == "__main__":
    main()
