"""Writes the rows of an INSERT into a HaKafka table to its topic, a message a row."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from threading import Lock

from tailrace.config import Config
from tailrace.delivery.consuming import offsets
from tailrace.delivery.definition.settings import Subscription, TableSettings
from tailrace.errors import Denied, Rejected, TailraceError, Unsupported
from tailrace.log import Log
from tailrace.log.limits import Limits
from tailrace.log.names import INTERNAL_PREFIXES
from tailrace.warehouse.catalog.snapshot import KafkaTable
from tailrace.warehouse.external import Message, TableSink
from tailrace.warehouse.names import literal
from tailrace.warehouse.store import SettingValue

_TEXT = re.compile(
    r"json(eachrow|lines|stringseachrow|compacteachrow)|ndjson"
    r"|(csv|tsv|tabseparated)(withnames(andtypes)?)?"
)
_BINARY = ("avro", "rowbinary", "msgpack")
_ONE_COLUMN = ("rawblob", "lineasstring", "jsonasstring")
# As ClickHouse writes them by default, these messages would not be read back as they were.
_LOSSLESS: dict[str, SettingValue] = {
    "output_format_json_quote_denormals": 1,
    "date_time_output_format": "iso",
    "output_format_avro_codec": "deflate",
}


class TableProducer:
    def __init__(self, config: Config, log: Log) -> None:
        self._config = config
        self._log = log
        node = config.node
        self._transactional_id = node.internal(f"table-inserts-{node.shard}-{node.replica}")
        self._lock = Lock()

    def sink(self, table: KafkaTable) -> TableSink:
        settings = TableSettings(table.settings, self._config)
        subscription, encoding = settings.subscription(), settings.encoding()
        topic, *others = subscription.topics
        if others:
            raise Rejected(f"{table.name} has several topics, so an INSERT cannot choose one")
        if topic.startswith(INTERNAL_PREFIXES):
            raise Denied(f"'{topic}' is an internal topic")
        format = encoding.format.lower()
        if not _TEXT.fullmatch(format) and format not in (*_BINARY, *_ONE_COLUMN):
            hint = "declare a stream on the topic, and insert into streams.<name>"
            raise Unsupported(f"an INSERT cannot write the format {encoding.format}", hint=hint)
        if "withnames" in format and encoding.row_delimiter not in ("", "\n"):
            raise Unsupported("an INSERT cannot write a header with this kafka_row_delimiter")
        write = partial(self._write, subscription)
        return TableSink(partial(_expression, format), {**_LOSSLESS, **encoding.settings}, write)

    def _write(self, subscription: Subscription, messages: Sequence[Message]) -> None:
        [topic] = subscription.topics
        with offsets.source_log(subscription, self._log) as log:
            offsets.require(offsets.look_up(log, subscription))
            if not messages:
                return
            keys, values = zip(*messages, strict=True)
            options = Limits.of(log.settings(topic)).producer_options
            with self._lock, closing(log.producer(self._transactional_id, options=options)) as to:
                try:
                    to.begin()
                    to.send(topic, values, keys)
                    to.commit()
                except BaseException:
                    # Left open, the transaction would hide later messages until it timed out.
                    with suppress(TailraceError):
                        to.abort()
                    raise


def _expression(format: str, columns: Sequence[str]) -> str:
    if format in _ONE_COLUMN:
        return columns[0]
    function = "formatRow" if format in _BINARY else "formatRowNoNewline"
    return f"{function}({literal(format)}, {', '.join(columns)})"
