"""Has the release store the archives in this folder. `scripts/release-fixture` runs it.

It imports the release's `tailrace`, not today's.
"""

import json
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tailrace.config.node import NodeSettings
from tailrace.log import open_log, partitions_of
from tests.migrations.release.archives import FOLDER, SETTINGS, broker_in
from tests.migrations.release.expected import Shop, await_results, running_results
from tests.migrations.release.traffic import by_topic, round_of
from tests.support.node import Node

INTERNAL = "_tailrace-default-"
REPLACEMENT = """CREATE OR REPLACE TABLE replaced AS
  SELECT page, COUNT(*) AS n FROM clicks WHERE ms < 50 GROUP BY page"""


class Run:
    def __init__(self, folder, brokers):
        self.hold = folder / "hold"
        self.hold.mkdir()
        variables = {"PYTHONPATH": str(FOLDER / "holding"), "HOLD": str(self.hold)}
        self.node = Node(folder, SETTINGS | {"bootstrap.servers": brokers}, variables=variables)
        self.log = None
        self.sent = []

    def send(self, *rounds):
        """Through the log, since HTTP would give each message the time of today."""
        with closing(self.log.producer()) as producer:
            for messages in map(round_of, rounds):
                self.sent += messages
                for topic, batch in by_topic(messages).items():
                    values = [m.value and m.value.encode() for m in batch]
                    keys = [_kafka_key(m.key) for m in batch]
                    producer.send(topic, values, keys, timestamps=[m.time for m in batch])
                    producer.flush()

    def settle(self):
        await_results(self.node, running_results(Shop(self.sent)))

    def hold_back(self, step, round):
        (self.hold / step).touch()
        time.sleep(3)
        self.send(round)
        time.sleep(8)

    def work(self):
        node = self.node
        node.sql((FOLDER / "shop.sql").read_text())
        self.send(0, 1)
        self.settle()
        node.sql(REPLACEMENT)
        self.send(2, 3, 4)
        self.settle()
        [paused] = [row[0] for row in node.sql("SHOW QUERIES") if "_PAUSED_" in row[0]]
        node.sql(f"PAUSE {paused}; SYSTEM STOP CONSUME shop.buys_in")
        # So far changelogs were spilled at once. From here on, changes stay in the journal.
        assert node.stop() == 0
        del node.settings["state.journal.bytes"]
        node.start()
        self.send(5, 6, 7)
        self.settle()
        self.hold_back("merges", 8)
        self.hold_back("inboxes", 9)
        self.hold_back("sources", 10)

    def check_is_in_mid_work(self):
        waiting = sorted(path.stem for path in self.hold.glob("*.waits"))
        print("Rows wait in the merges of", *waiting)
        assert len(waiting) >= 10
        inboxes = [topic for topic in self.log.topics() if topic.name.endswith("-inbox")]
        groups = [f"{INTERNAL}query-{row[0]}" for row in self.node.sql("SHOW QUERIES")]
        unread = set()
        for topic in inboxes:
            [group] = [group for group in groups if topic.name.startswith(f"{group}-")]
            ends = self.log.ends(partitions_of(topic))
            # One offset may be a transaction's marker.
            if any(ends[p] > at.offset + 1 for p, at in self.log.committed(group, ends).items()):
                unread.add(topic.name)
        print(f"{len(unread)} of {len(inboxes)} inboxes have unread records")
        assert len(unread) >= 15


def _kafka_key(key):
    return key.to_bytes(4) if isinstance(key, int) else key.encode()


def store(folder, brokers=""):
    run = Run(folder, brokers)
    run.node.settings["state.journal.bytes"] = 1
    settings = NodeSettings(data_dir=run.node.data_dir, bootstrap_servers=brokers)
    with closing(open_log(settings)) as run.log:
        # The node would make this topic with the default retention.
        run.log.create_topic(f"{INTERNAL}dead-letters", 1, config={"retention.ms": "-1"})
        with run.node:
            run.work()
            run.check_is_in_mid_work()
            # The node on Kafka is killed instead.
            if not brokers:
                assert run.node.stop() == 0
    (folder / "sent.json").write_text(json.dumps(run.sent))


def pack(folder, name, *members):
    command = ["tar", "--create", "--sparse", "--sort=name", "--owner=0", "--group=0"]
    # RocksDB's LOG is a trace for people, which names the folders of the machine.
    command += ["--numeric-owner", "--exclude=LOG", "--exclude=LOG.old.*"]
    command += ["--use-compress-program=xz -9e", "--file", FOLDER / f"{name}.tar.xz"]
    subprocess.run([*command, "sent.json", *members], cwd=folder, check=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder))
        pack(folder, "embedded", "data")
    with tempfile.TemporaryDirectory() as folder:
        with broker_in(Path(folder)) as broker:
            store(Path(folder), broker.address)
        pack(folder, "kafka", "data", "kafka/data")


if __name__ == "__main__":
    main()
