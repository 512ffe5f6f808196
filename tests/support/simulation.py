"""Runs a query's tasks in a seeded random order, with commits, crashes and delayed delivery.

It promises only what Kafka does: a task's output shows at its commit, and what one task sends to
one partition stays in order.
"""

import itertools
from collections import defaultdict
from random import Random
from zlib import crc32

from tailrace.log import Batch, Partition
from tailrace.runtime.exchange.ends import QUIET_MS, End
from tailrace.runtime.operators.generations import Notice
from tailrace.runtime.processor import Processor
from tailrace.runtime.state import MemoryDisk, State


class Task:
    def __init__(self, simulation, stage, partition):
        self.simulation, self.stage, self.partition = simulation, stage, partition
        source = simulation.planned.plan.source_of(stage)
        self.source = source and Partition(source.topic, partition)
        self.inbox = defaultdict(list)
        self.changelog = []
        self.committed = {}
        self.notice = None
        self.restart()

    def restart(self):
        self.disk = MemoryDisk()
        for changes in self.changelog:
            self.disk.write(*changes)
        self.state = State(self.disk)
        planned, env = self.simulation.planned, self.simulation.env
        self.processor = Processor(
            planned.plan, self.stage, self.partition, self.state, env, self.simulation.partitions
        )
        if self.notice:
            self.processor.announce(self.notice)
        self.positions = defaultdict(int, self.committed)

    def unread(self):
        logs = dict(self.inbox)
        if self.source:
            logs["source"] = self.simulation.topics[self.source]
        return {name: log for name, log in logs.items() if self.positions[name] < len(log)}

    def read(self, name, count):
        items = self.unread()[name][self.positions[name] :][:count]
        self.positions[name] += len(items)
        if name == "source":
            self.processor.feed_source(Batch.of(items))
        else:
            self.processor.feed_inbox(items)

    def observe(self):
        topics = self.simulation.topics
        wanted = self.processor.awaited or self.processor.watched
        self.processor.observe({p: End(len(topics[p]), self.simulation.quiet_ms) for p in wanted})

    def commit(self, cache_bytes=1 << 20):
        self.processor.flush(not self.unread(), self.positions["source"] if self.source else -1)
        out = self.processor.take()
        self.changelog.append(self.state.take_changes())
        self.disk.write(*self.changelog[-1])
        self.state.trim(cache_bytes)
        self.committed, self.notice = dict(self.positions), None
        for stage, partition, data in out.packs:
            self.simulation.tasks[self.simulation.planned.plan.stages[stage].id, partition].inbox[
                self
            ].append(data)
        self.simulation.output += out.records(self.simulation.planned.sink.topic)
        self.simulation.dead_letters += out.dead_letters
        return out

    def finish(self):
        """Does all that it can, and says whether other tasks have anything new."""
        for name, log in self.unread().items():
            self.read(name, len(log))
        self.observe()
        while self.processor.pending:
            self.processor.work()
            self.observe()
        return bool(self.commit().packs)


class Simulation:
    def __init__(self, planned, seed=0, coalesce=False):
        self.planned, self.random = planned, Random(seed)
        self.env = planned.environment(coalesce)
        self.topics = defaultdict(list)
        self.output, self.dead_letters = [], []
        self.quiet_ms = 0
        self.partitions, self._generations = planned.partitions, itertools.count(1)
        self.tasks = {
            (stage.id, partition): Task(self, stage, partition)
            for stage in planned.plan.stages
            for partition in range(stage.partitions)
        }

    def send(self, name, key, row, time, number=None):
        """Each topic is partitioned in a way of its own."""
        source = self.planned.catalog.sources[name.upper()]
        if number is None:
            number = crc32(f"{name}{key}".encode()) % source.partitions
        log = self.topics[Partition(source.topic, number)]
        log.append(self.planned.record(name, key, row, time, len(log), number))

    def create_again(self, name, count):
        """Replaces a source's topic with an empty one, at which every task starts again."""
        for task in self.tasks.values():
            # In an inbox, what was committed before comes first, whoever sent it.
            for sender, log in task.unread().items() if not task.source else ():
                task.read(sender, len(log))
        for task in [task for task in self.tasks.values() if not task.source]:
            task.commit()
        topic, generation = (
            self.planned.catalog.sources[name.upper()].topic,
            next(self._generations),
        )
        new = [Partition(topic, number) for number in range(count)]
        self.partitions = [p for p in self.partitions if p.topic != topic] + new
        self.topics.update({p: [] for p in self.topics if p.topic == topic})
        self.tasks = {
            k: t for k, t in self.tasks.items() if not t.source or t.source.topic != topic
        }
        for stage in self.planned.plan.stages:
            source = self.planned.plan.source_of(stage)
            for number in range(count) if source and source.topic == topic else ():
                task = self.tasks[stage.id, number] = Task(self, stage, number)
                task.notice = Notice(number, generation, count, generation)
        for task in self.tasks.values():
            task.restart()

    def stumble(self, steps):
        random, tasks = self.random, list(self.tasks.values())
        for _ in range(steps):
            task, luck = random.choice(tasks), random.random()
            if luck < 0.5 and (unread := task.unread()):
                task.read(random.choice(list(unread)), random.choice((1, 1, 2, 7)))
            elif luck < 0.7:
                task.observe()
                task.processor.work()
            elif luck < 0.98:
                task.commit(random.choice((0, 1 << 20)))
            else:
                task.restart()

    def settle(self, quiet=False):
        """With `quiet`, it then goes on as if nothing more had been written for a while."""
        for self.quiet_ms in (0, QUIET_MS) if quiet else (0,):
            while sum(task.finish() for task in self.tasks.values()):
                pass
        self.quiet_ms = 0
        return self.planned.changes(self.output)
