"""Slows the release's workers at chosen steps, so that they stop with work in every place.

Each file in the folder $HOLD holds one step back. What the workers store is still their own doing.
"""

import os
from pathlib import Path

from tailrace.runtime.tasks.session import Session

HOLD = Path(os.environ["HOLD"])
_observe, _step = Session._observe, Session._step


def observe(self, share):
    """A merge keeps its rows until it is told where its other inputs end."""
    if not (HOLD / "merges").exists():
        _observe(self, share)
    elif any(task.processor.awaited for task in share.tasks):
        (HOLD / f"{self._query_id}.waits").touch()


def step(self, share, stopping):
    if (HOLD / "sources").exists():
        self._consumer.pause(share.offsets)
    elif (HOLD / "inboxes").exists():
        self._consumer.pause([p for p in share.offsets if p.topic not in self._layout.sources])
    _step(self, share, stopping)


Session._observe, Session._step = observe, step
