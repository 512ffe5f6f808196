"""Carries topics into columnar tables exactly once: HaKafka tables, and views over streams.

Each of those is a *feed*, and `ingestion` keeps them all in step with the catalogs. `definition/`
says what a feed reads and writes. In `consuming/`, its consumers poll messages into blocks, which
`reading/` checks, and stage each block as parts. `committing/` stores the parts with the offsets,
all or nothing, and makes them visible: the block has then *landed*.
"""
