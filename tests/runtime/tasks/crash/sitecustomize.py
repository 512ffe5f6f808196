"""Makes a worker signal itself right after a named step. Tests put this folder on PYTHONPATH.

The file that CRASH_ORDER names holds "<step> <how many times to pass it> <signal>". The worker
takes the order by renaming that file to `<name>.done`, with its process id inside.
While `<name>.inboxes` exists, rows between stages go through Kafka, as between two workers.
"""

import os
import signal
import sys
from pathlib import Path


def after(owner, method, counts=lambda *arguments: True, name=None):
    original, step = getattr(owner, method), name or method

    def wrapped(*arguments):
        result = original(*arguments)
        if counts(*arguments):
            passed(step)
        return result

    setattr(owner, method, wrapped)


def passed(step):
    order = Path(os.environ["CRASH_ORDER"])
    try:
        wanted, times, number = order.read_text().split()
    except (FileNotFoundError, ValueError):
        return
    if wanted != step:
        return
    if times != "1":
        order.write_text(f"{wanted} {int(times) - 1} {number}")
        return
    order.write_text(str(os.getpid()))
    order.rename(order.with_suffix(".done"))
    signal.raise_signal(signal.Signals[number])


def on_the_broker(transaction, *rest):
    """Uncommitted records can only do harm once they have left the process."""
    if transaction.is_open:
        transaction._producer.flush()
    return transaction.is_open


def or_to_inboxes(divert):
    def diverted(local, outputs):
        divert(local, outputs)
        if Path(os.environ["CRASH_ORDER"]).with_suffix(".inboxes").exists():
            outputs.packs += local.give_up()

    return diverted


if "tailrace.runtime.workers" in sys.orig_argv:
    from tailrace.log.kafka.producer import KafkaProducer
    from tailrace.runtime.tasks.changelog import Changelog
    from tailrace.runtime.tasks.local_exchange import LocalExchange
    from tailrace.runtime.tasks.transaction import Transaction

    LocalExchange.divert = or_to_inboxes(LocalExchange.divert)
    after(Transaction, "write_outputs", on_the_broker)
    after(Transaction, "write_changelogs", on_the_broker)
    after(KafkaProducer, "_retrying", lambda _, doing, *rest: "offsets" in doing, "send_offsets")
    after(Transaction, "commit_offsets")
    after(Changelog, "apply", name="write_one_disk")
    after(Transaction, "write_disks")
    after(Changelog, "restore")
