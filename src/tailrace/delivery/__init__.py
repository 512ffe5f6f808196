"""Carries topics into columnar tables exactly once: HaKafka tables, and views over streams.

`Ingestion` keeps one `Feed` for each. A feed's `Watcher` follows its topics and runs a `Pump` for
each consumer. A pump polls messages into a `Block`, where a `Reader` checks them, and its `Writer`
stages the block and hands the parts and offsets to a `Committer`.
"""
