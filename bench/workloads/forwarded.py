"""`pull-forwarded`: lookups by key on a node that keeps none of the keys, beside its owner."""

import json
from contextlib import closing
from dataclasses import replace
from functools import partial

from bench import data
from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, WrongResult, compare
from bench.node import Node
from bench.processes import Processes
from bench.workloads.pull import QUERY, measure


def pull_forwarded(options: Options) -> dict[str, object]:
    users = list(data.shop(0, options.records // data.RECORDS_A_KEY))
    names = [json.loads(user.value)["name"].encode() for user in users]
    with (
        closing(Topics(options.brokers, "users", partitions=1)) as topics,
        Processes() as first,
        Processes() as second,
    ):
        topics.stage(users)()
        nodes = [
            (own, Node(own, topics, "--replica", n)) for own, n in ((first, "1"), (second, "2"))
        ]
        nodes[0][1].sql(
            f"""CREATE SOURCE TABLE users (u_id INT PRIMARY KEY, name STRING, region STRING)
            WITH (kafka_topic='{topics["users"]}', value_format='JSON'); {QUERY.format(0)}"""
        )
        # A table of one partition has one owner.
        asker, owner = sorted(nodes, key=lambda node: _has_cache(node[0]))
        runs = {
            name: Contender(partial(measure, own, node.url, len(users), names.__getitem__), (1,))
            for name, (own, node) in {TAILRACE: asker, f"{TAILRACE}_on_the_owner": owner}.items()
        }
        figures = compare(runs, replace(options, peers=None))
        if _has_cache(asker[0]):
            raise WrongResult("the asked node answered by itself")
        return figures


def _has_cache(processes: Processes) -> bool:
    return any(processes.folder.glob("data/views/*"))
