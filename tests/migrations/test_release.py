"""Today's code goes on from what the release stored in mid-work (`scripts/release-fixture`).

The node on embedded topics was stopped, and the one on Kafka was killed. Both left open windows,
unmatched records, rows in merges, unread internal topics and a backlog in the sources.
"""

import shutil
from contextlib import ExitStack

import pytest

from tests.migrations.release.archives import SETTINGS, broker_in, unpack
from tests.migrations.release.expected import (
    Shop,
    await_results,
    closed_results,
    resumed_results,
    running_results,
)
from tests.migrations.release.traffic import ROUND_MS, START, by_topic, closing_round, round_of
from tests.support.node import Node

NEXT_ROUND = 11
CLOSING_TIME = START + 60 * ROUND_MS

RESUME = """
RESUME ALL;
ALTER TABLE shop.buys_in MODIFY COLUMN amount UInt16;
SYSTEM START CONSUME shop.buys_in;
SYSTEM REPLAY DEAD LETTERS shop.buys_in;
INSERT INTO shop.coalescing VALUES (1, NULL, 20);
INSERT INTO shop.collapsing VALUES (1, -1);
INSERT INTO shop.versioned_collapsing VALUES (1, -1, 1);
"""
OVERRIDDEN = {
    "SELECT * FROM shop.coalescing FINAL": [(1, 10, 20)],
    "SELECT id FROM shop.collapsing FINAL": [(2,)],
    "SELECT id FROM shop.versioned_collapsing FINAL": [(2,)],
}


def send(node, messages):
    with node.connect() as connection:
        for topic, batch in by_topic(messages).items():
            connection.produce(topic, [m.value for m in batch], [str(m.key) for m in batch])
    return messages


@pytest.mark.parametrize(
    ("topics", "state"),
    [
        ("embedded", "kept"),
        pytest.param("embedded", "removed", marks=pytest.mark.soak),
        ("kafka", "kept"),
        pytest.param("kafka", "removed", marks=pytest.mark.soak),
    ],
)
def test_every_result_goes_on_to_equal_a_recomputation(tmp_path, topics, state):
    sent = unpack(topics, tmp_path)
    if state == "removed":
        shutil.rmtree(tmp_path / "data" / "state")
    with ExitStack() as running:
        brokers = running.enter_context(broker_in(tmp_path)).address if topics == "kafka" else ""
        node = running.enter_context(Node(tmp_path, SETTINGS | {"bootstrap.servers": brokers}))
        await_results(node, running_results(Shop(sent)))

        # What was paused or stopped still is, five rounds in.
        early = Shop(m for m in sent if m.time < START + 5 * ROUND_MS)
        held = {
            "SELECT sum(total) FROM streams.paused": [(sum(c.ms for c in early.clicks),)],
            "SELECT n FROM shop.buys": [(b.n,) for b in early.buys if b.amount <= 255],
        }
        await_results(node, held)
        node.sql(RESUME)

        sent += send(node, round_of(NEXT_ROUND))
        sent += send(node, closing_round(CLOSING_TIME))
        shop = Shop(sent)
        await_results(node, closed_results(shop, before=CLOSING_TIME))
        await_results(node, running_results(shop) | resumed_results(shop) | OVERRIDDEN)
