"""The properties that tune ksqlDB's own runtime. Scripts set them, so SET accepts them."""

_KSQL = """
    cast.strings.preserve.nulls create.or.replace.enabled
    functions.substring.legacy.args headers.columns.enabled hidden.topics
    insert.into.values.enabled internal.topic.min.insync.replicas internal.topic.replicas
    json_sr.converter.deserializer.enabled lambdas.enabled
    logging.processing.rows.include metrics.tags.custom nested.error.set.null
    new.query.planner.enabled persistent.prefix transient.prefix readonly.topics
    query.persistent.active.limit query.persistent.max.bytes.buffering.total
    query.transient.max.bytes.buffering.total query.error.max.queue.size
    query.retry.backoff.initial.ms query.retry.backoff.max.ms
    query.status.running.threshold.seconds
    pull.queries.enable query.pull.consistency.token.enabled query.pull.enable.standby.reads
    query.pull.interpreter.enabled query.pull.limit.clause.enabled
    query.pull.max.allowed.offset.lag query.pull.max.concurrent.requests
    query.pull.max.hourly.bandwidth.megabytes query.pull.max.qps query.pull.metrics.enabled
    query.pull.range.scan.enabled query.pull.router.thread.pool.size query.pull.stream.enabled
    query.pull.table.scan.enabled query.pull.thread.pool.size
    query.push.scalable.enabled query.push.v2.alos.enabled query.push.v2.catchup.consumer.msg.window
    query.push.v2.continuation.tokens.enabled query.push.v2.enabled
    query.push.v2.interpreter.enabled query.push.v2.latest.reset.age.ms
    query.push.v2.max.catchup.consumers query.push.v2.max.hourly.bandwidth.megabytes
    query.push.v2.metrics.enabled query.push.v2.new.latest.delay.ms
    query.push.v2.new.node.continuity query.push.v2.registry.installed
    rowpartition.rowoffset.enabled runtime.feature.shared.enabled
    sink.partitions sink.replicas sink.window.change.log.additional.retention
    source.table.materialization.enabled suppress.buffer.size.bytes suppress.enabled
    fail.on.deserialization.error fail.on.production.error
    streams.shutdown.timeout.ms udf.collect.metrics variable.substitution.enable
"""
_STREAMS = """
    __emit.interval.ms.kstreams.windowed.aggregation__
    __emit.interval.ms.kstreams.outer.join.spurious.results.fix__
    acceptable.recovery.lag buffered.records.per.partition cache.max.bytes.buffering
    commit.interval.ms default.deserialization.exception.handler default.dsl.store
    default.production.exception.handler default.timestamp.extractor max.task.idle.ms
    max.warmup.replicas num.standby.replicas num.stream.threads poll.ms
    probing.rebalance.interval.ms processing.guarantee rack.aware.assignment.tags
    repartition.purge.interval.ms replication.factor rocksdb.config.setter state.cleanup.delay.ms
    state.dir statestore.cache.max.bytes task.timeout.ms topology.optimization upgrade.from
    windowstore.changelog.additional.retention.ms
    topic.cleanup.policy topic.compression.type topic.max.message.bytes topic.min.insync.replicas
    topic.retention.bytes topic.retention.ms topic.segment.bytes topic.segment.ms
"""
_CLIENT = """
    client.dns.lookup client.id connections.max.idle.ms interceptor.classes metadata.max.age.ms
    metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms
    receive.buffer.bytes reconnect.backoff.max.ms reconnect.backoff.ms request.timeout.ms
    retry.backoff.max.ms retry.backoff.ms send.buffer.bytes
    socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
"""
_CONSUMER = """
    allow.auto.create.topics auto.commit.interval.ms check.crcs client.rack default.api.timeout.ms
    enable.auto.commit exclude.internal.topics fetch.max.bytes fetch.max.wait.ms fetch.min.bytes
    group.instance.id heartbeat.interval.ms isolation.level max.partition.fetch.bytes
    max.poll.interval.ms max.poll.records partition.assignment.strategy session.timeout.ms
"""
_PRODUCER = """
    acks batch.size buffer.memory compression.gzip.level compression.lz4.level compression.type
    compression.zstd.level delivery.timeout.ms enable.idempotence linger.ms max.block.ms
    max.in.flight.requests.per.connection max.request.size metadata.max.idle.ms retries
    transaction.timeout.ms
"""


def _prefixed(names: str, *prefixes: str) -> set[str]:
    return {prefix + name for prefix in prefixes for name in names.split()}


_OF_KAFKA = (
    _prefixed(_STREAMS, "")
    | _prefixed(_CLIENT + _CONSUMER, "", "consumer.", "main.consumer.", "restore.consumer.")
    | _prefixed(_CLIENT + _PRODUCER, "", "producer.")
)
TUNING = frozenset(
    _prefixed(_KSQL, "ksql.") | _OF_KAFKA | {f"ksql.streams.{name}" for name in _OF_KAFKA}
)
