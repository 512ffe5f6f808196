"""The streaming workloads in Quix Streams: quix.py WORKLOAD BROKERS PREFIX NUMBER COMMIT_MS."""

import sys

from quixstreams import Application
from quixstreams.dataframe.windows import Count, Sum


def main(workload: str, brokers: str, prefix: str, number: str, commit_ms: str) -> None:
    app = Application(
        brokers,
        consumer_group=f"{prefix}-quix",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=int(commit_ms) / 1000,
        state_dir=f"state{number}",
        producer_extra_config={"compression.type": "lz4"},
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(f"{prefix}-events"))
    if workload == "filter":
        results = events.filter(lambda e: e["size"] >= 50_000).apply(
            lambda e: {"USER_ID": e["user_id"], "SERVICE": e["service"], "SIZE": e["size"]}
        )
        results.to_topic(app.topic(f"{prefix}-out"))
    else:
        sizes = events.apply(lambda e: {"user_id": e["user_id"], "size": e["size"]})
        windows = sizes.group_by("user_id").tumbling_window(60_000, grace_ms=3_600_000)
        totals = windows.agg(n=Count(), total=Sum("size")).current()
        results = totals.apply(
            lambda w, key, *_: {"WHO": key, "SINCE": w["start"], "N": w["n"], "TOTAL": w["total"]},
            metadata=True,
        )
        results.to_topic(app.topic(f"{prefix}-out", key_serializer="json"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
