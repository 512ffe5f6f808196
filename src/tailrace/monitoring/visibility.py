"""What a user who may read only some tables is shown of the catalog and of dead letters."""

from dataclasses import replace

from tailrace.plan.catalog import Catalog as StreamCatalog
from tailrace.plan.changes import Query
from tailrace.rights import STREAMS, Rights
from tailrace.warehouse.catalog.snapshot import Catalog


def visible_streams(catalog: StreamCatalog, rights: Rights) -> StreamCatalog:
    """A query's errors and letters quote its input, so it needs the right to all that it reads."""
    if not rights.limited:
        return catalog
    return replace(
        catalog,
        sources={n: source for n, source in catalog.sources.items() if rights.reads(STREAMS, n)},
        views={name: text for name, text in catalog.views.items() if rights.reads(STREAMS, name)},
        queries={id: query for id, query in catalog.queries.items() if _sees(query, rights)},
    )


def readable_topics(catalog: StreamCatalog, rights: Rights) -> set[str]:
    """A message holds the columns of all streams and tables over its topic, so it needs each."""
    return _all_allowed([(s.topic, rights.reads(STREAMS, n)) for n, s in catalog.sources.items()])


def writable_topics(catalog: StreamCatalog, rights: Rights) -> set[str]:
    return _all_allowed([(s.topic, rights.writes(STREAMS, n)) for n, s in catalog.sources.items()])


def letter_sources(streams: StreamCatalog, catalog: Catalog, rights: Rights) -> set[str]:
    """The queries, streams and feeds whose dead letters may be read."""
    return _all_allowed(
        [
            *((name, rights.reads(STREAMS, name)) for name in streams.sources),
            *((id, _sees(query, rights)) for id, query in streams.queries.items()),
            *_feeds(catalog, rights),
        ]
    )


def _sees(query: Query, rights: Rights) -> bool:
    return all(rights.reads(STREAMS, source.name) for source in (query.sink, *query.sources))


def _feeds(catalog: Catalog, rights: Rights) -> list[tuple[str, bool]]:
    """A view over a stream reports on whole records, so it needs the right to the stream too."""
    return [
        *((str(table.name), rights.reads(*table.name)) for table in catalog.kafka_tables),
        *(
            (str(view.name), rights.reads(*view.name) and rights.reads(STREAMS, view.stream.name))
            for view in catalog.views.values()
            if view.stream
        ),
    ]


def _all_allowed(verdicts: list[tuple[str, bool]]) -> set[str]:
    return {name for name, _ in verdicts} - {name for name, allowed in verdicts if not allowed}
