"""`filter`, `window` and `fk-join`: from topics to a topic."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from bench import jobs, settling
from bench.broker import Topics
from bench.data import Message
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.jobs import Job, Results
from bench.peers import flink
from bench.processes import Processes

# Quix is slow enough that the whole input would take it many minutes a run.
_QUIX_SHARE = 10
_JOIN_HOPS = 3

Start = Callable[[Job, Processes, Topics, Setup], object]


class Input:
    """A warm-up, the records that are timed, and the result of both."""

    def __init__(self, job: Job, messages: list[Message], timed: int) -> None:
        self.warm_up, self.timed = messages[:-timed], messages[-timed:]
        self.expected = job.recompute(messages)


def run_job(job: Job, options: Options) -> dict[str, object]:
    messages = job.messages(options.records)
    whole = partial(measure, job, options, Input(job, messages, options.records))
    contenders = {
        TAILRACE: Contender(partial(whole, jobs.start_tailrace), threads=(2,)),
        "kafka_streams": Contender(
            partial(whole, jobs.start_kafka_streams, commits=_JOIN_HOPS), commit_ms=jobs.COMMIT_MS
        ),
        "flink": flink_contender(whole),
    }
    if options.release:
        start = partial(jobs.start_tailrace, commit=options.release)
        contenders["release"] = Contender(partial(whole, start), threads=(2,))
    if job is not jobs.FK_JOIN and (options.peers is None or "quix" in options.peers):
        part = Input(job, messages[: len(messages) // _QUIX_SHARE], options.records // _QUIX_SHARE)
        contenders["quix"] = Contender(
            partial(measure, job, options, part, jobs.start_quix, commits=2),
            commit_ms=jobs.COMMIT_MS,
        )
    return compare(contenders, options)


def flink_contender(measure: Callable[..., Run]) -> Contender:
    run = partial(measure, jobs.start_flink)
    return Contender(run, commit_ms=jobs.COMMIT_MS[::-1], backends=flink.BACKENDS)


def measure(
    job: Job, options: Options, given: Input, start: Start, setup: Setup, commits: int = 1
) -> Run:
    """`commits` is how many of them a record may wait for."""
    with closing(Topics(options.brokers, *job.topics, "out")) as topics, Processes() as processes:
        start(job, processes, topics, setup)
        return time_job(job, topics, processes, given, commits * (setup.commit_ms or 0))


def time_job(job: Job, topics: Topics, processes: Processes, given: Input, held_ms: int = 0) -> Run:
    settling.warm_up(topics, processes, given.warm_up, held_ms)
    reveal = topics.stage(given.timed)
    first = settling.sample(topics, processes)
    reveal()
    samples = settling.settle(topics, processes, first, held_ms)
    results: Results = {}
    last = topics.read("out", partial(job.collect, results))
    if (results := job.finish(results)) != given.expected:
        wrong = results.items() ^ given.expected.items()
        raise WrongResult(
            f"{len(wrong):,} rows differ, of {len(given.expected):,} expected: {wrong.pop()}"
        )
    done = next(s for s in samples if all(map(int.__ge__, s.ends, last)))
    rate = len(given.timed) / (done.time - first.time)
    return Run(rate, done.cpu_seconds - first.cpu_seconds, processes.peak_bytes, len(given.timed))
