"""The archives that the release stored, and how a node and a broker run on them."""

import json
import subprocess
from pathlib import Path

from tests.migrations.release.traffic import Message
from tests.support.servers import Server

FOLDER = Path(__file__).parent
SETTINGS = {"stream_flush_interval_ms": 200}

# However old the archive gets, the broker forgets nothing in it.
_BROKER = """
log.retention.ms=-1
log.cleaner.min.compaction.lag.ms=3000000000000
offsets.retention.minutes=50000000
"""


def unpack(name, folder):
    """Returns the messages that the release was sent."""
    subprocess.run(["tar", "-xf", FOLDER / f"{name}.tar.xz"], cwd=folder, check=True)
    return [Message(*message) for message in json.loads((folder / "sent.json").read_text())]


def broker_in(folder):
    broker = Server("kafka", folder / "kafka")
    (broker.folder / "extra.properties").write_text(_BROKER)
    return broker
