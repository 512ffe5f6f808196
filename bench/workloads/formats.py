"""`filter-formats`: the filter with Avro and with Protobuf, beside itself with JSON."""

from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial

from msgspec.structs import astuple

from bench import data, jobs
from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, Run, Setup, compare
from bench.processes import Processes
from bench.workloads.streaming import Input, measure, time_job
from tailrace import formats
from tailrace.config.loading import load
from tailrace.log import open_log
from tailrace.schema import Format


def filter_formats(options: Options) -> dict[str, object]:
    given = Input(jobs.FILTER, jobs.FILTER.messages(options.records), options.records)
    runs = {
        TAILRACE: partial(measure, jobs.FILTER, options, given, jobs.start_tailrace),
        "tailrace_avro": partial(_measure, "AVRO", options, given),
        "tailrace_protobuf": partial(_measure, "PROTOBUF", options, given),
    }
    return compare({name: Contender(run, threads=(2,)) for name, run in runs.items()}, options)


def _measure(format: str, options: Options, given: Input, setup: Setup) -> Run:
    with closing(Topics(options.brokers, "events", "out")) as topics, Processes() as processes:
        jobs.start_tailrace(jobs.FILTER, processes, topics, setup, format)
        config = load({"bootstrap.servers": topics.brokers, "ksql.service.id": topics.prefix})
        with closing(open_log(config.node)) as log:
            registry = formats.open_registry(config, log)
            events, results = (_codec(topics[name], format, registry) for name in ("events", "out"))

            def collect(found: jobs.Results, key: bytes, value: bytes | None) -> None:
                id = int.from_bytes(key)
                found[id] = "doubled" if id in found else results.decode(value)

            encoded = copy(given)
            encoded.warm_up = _encode(given.warm_up, events)
            encoded.timed = _encode(given.timed, events)
            with closing(registry):
                return time_job(replace(jobs.FILTER, collect=collect), topics, processes, encoded)


def _codec(topic: str, name: str, registry: formats.Registry) -> formats.Codec:
    fields = formats.infer_fields(topic, Format(name), registry, is_key=False)
    return formats.open_codec(formats.Side(topic, Format(name), fields, False), registry)


def _encode(messages: list[data.Message], codec: formats.Codec) -> list[data.Message]:
    values, _ = codec.encode_batch(list(map(astuple, data.decoded_events(messages))))
    return [message._replace(value=value) for message, value in zip(messages, values, strict=True)]
