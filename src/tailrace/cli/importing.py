"""`tailrace import`: has the node infer and create an import, then waits for the topic to load."""

import time
from typing import Any

from tailrace.cli.terminal import counted, note, visible, visible_lines
from tailrace.client.http import HttpTransport
from tailrace.errors import Unavailable

_POLL_SECONDS = 0.25
_STALL_SECONDS = 120


def import_topic(
    node: HttpTransport,
    request: dict[str, str],
    table: str | None,
    *,
    dry_run: bool,
    refuse_unknown_fields: bool,
) -> None:
    inference = node.call("import/infer", request)
    spec = inference["spec"] | ({"table": table} if table else {})
    spec["skip_unknown_fields"] = not refuse_unknown_fields
    basis = inference["basis"]
    source = counted(inference["sampled"], "message") if basis == "samples" else f"the {basis}"
    note(f"Inferred {spec['format']} with {counted(len(spec['columns']), 'column')} from {source}.")
    for text in inference["notes"]:
        note(f"note: {text}")
    if not refuse_unknown_fields and spec["format"] == "JSONEachRow":
        note("A field that appears later is ignored, unless you give --refuse-unknown-fields.")
    if dry_run:
        preview = node.call("import/preview", {"spec": spec})
        print(visible_lines("\n\n".join(preview["statements"])))
        if preview["conflict"]:
            note(f"note: {preview['conflict']}")
        return
    created = node.call("import/create", spec)
    columns = (visible(f"  {column['name']} {column['type']}") for column in spec["columns"])
    print(f"Created {spec['table']}:", *columns, sep="\n", flush=True)
    note("Loading. It goes on if you press Ctrl-C.")
    size = inference["size"] if inference["sampled"] else 0
    for query in created["upstream"]:
        _loaded(node, query, size)
    feed = _loaded(node, created["feed"], size)
    dead = sum(share["failed"] for share in feed.get("replicas", ()))
    print(f"Loaded {counted(feed['messages'] - dead, 'message')} into {spec['table']}.")
    if dead:
        note(f"{counted(dead, 'message')} could not be read: see system.dead_letters.")
    note(f"New messages will follow. In `tailrace sql`, try: SELECT * FROM {created['table']};")


def _loaded(node: HttpTransport, id: str, size: int) -> dict[str, Any]:
    """The feed, once it has read as many messages as the topic held, or has no more to read."""
    read, progressed, settled = 0, time.monotonic(), 0
    while True:
        feeds = [each for each in node.call("pipeline")["nodes"] if each["id"] == id]
        if not feeds:
            raise Unavailable("the table was dropped while it was loading")
        feed: dict[str, Any] = feeds[0]
        if feed["messages"] != read:
            read, progressed = feed["messages"], time.monotonic()
        # The figures are gathered at slightly different times, so look until they agree.
        settled = settled + 1 if read >= size or (read and not feed["lag_messages"]) else 0
        if settled > 2:
            return feed
        if time.monotonic() > progressed + _STALL_SECONDS:
            raise Unavailable(
                f"the table was created, but is not loading: {feed.get('error') or feed['state']}",
                hint="it keeps trying; system.kafka_tables shows how it fares",
            )
        time.sleep(_POLL_SECONDS)
