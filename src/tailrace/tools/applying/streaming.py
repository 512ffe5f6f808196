"""The steps for a file's statements of the ksqlDB dialect."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tailrace.engine.core import Engine
from tailrace.engine.ksql import connectors
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.plan.catalog import Catalog
from tailrace.plan.definitions.views import views_over
from tailrace.schema import quoted
from tailrace.sql import statements as st
from tailrace.sql.parser import parse
from tailrace.sql.printer import to_sql
from tailrace.sql.script import Piece
from tailrace.sql.types import resolve
from tailrace.tools.applying.steps import Step, defined_twice, no_definition

_Replaceable = st.CreateSource | st.CreateAsSelect | st.CreateView


class StreamingPlanner:
    """Variables are filled in here, so no step needs them."""

    def __init__(self, engine: Engine, session: Session) -> None:
        self._catalog = engine.catalog
        self._connect_url = engine.config.language.connect_url
        self._variables = {name.upper(): value for name, value in session.variables.items()}
        self._types = dict(self._catalog.types)
        self._listed_types: set[str] = set()
        self._names: set[str] = set()
        self._inserts: set[str] = set()

    def knows(self, name: str) -> bool:
        return name in self._names or self._catalog.has(name)

    def steps(self, piece: Piece) -> list[Step]:
        match statement := parse(piece.text, self._variables):
            case st.Define(name, value):
                self._variables.pop(name.upper(), None)
                self._variables |= {} if value is None else {name.upper(): value}
                return []
            case st.SetProperty():
                return [Step("set", "a property", to_sql(statement))]
            case st.AssertTopic(topic):
                return [Step("await", f"topic {topic}", to_sql(statement))]
            case st.AssertSchema():
                return [Step("await", "a schema", to_sql(statement))]
            case st.CreateType():
                return [self._of_type(statement)]
            case st.CreateConnector():
                return [self._of_connector(statement)]
            case st.InsertSelect():
                return [self._of_insert(statement)]
            case st.CreateSource() | st.CreateAsSelect() | st.CreateView():
                return [self._of_named(statement)]
        raise no_definition(piece)

    def _of_type(self, statement: st.CreateType) -> Step:
        name, subject = statement.name, f"type {statement.name}"
        if name in self._listed_types:
            raise defined_twice(name)
        self._listed_types.add(name)
        old, self._types[name] = self._types.get(name), resolve(statement.type, self._types)
        if old is None:
            return Step("create", subject, to_sql(statement))
        if old == self._types[name]:
            return Step("keep", subject)
        return Step("replace", subject, f"DROP TYPE {quoted(name)}; {to_sql(statement)}")

    def _of_connector(self, statement: st.CreateConnector) -> Step:
        subject = f"connector {statement.name}"
        changed = connectors.changed_settings(self._connect_url, statement)
        if changed is None:
            return Step("create", subject, to_sql(statement))
        if not changed:
            return Step("keep", subject)
        work = partial(connectors.reconfigure, self._connect_url, statement)
        return Step("replace", subject, work, ", ".join(changed))

    def _of_insert(self, statement: st.InsertSelect) -> Step:
        text, subject = to_sql(statement), _insert_subject(statement.target)
        self._inserts.add(text)
        if any(query.statement == text for query in self._catalog.queries.values()):
            return Step("keep", subject)
        return Step("create", subject, text)

    def _of_named(self, statement: _Replaceable) -> Step:
        name, catalog = statement.name, self._catalog
        if name in self._names:
            raise defined_twice(name)
        self._names.add(name)
        if isinstance(statement, st.CreateView):
            subject, is_same = f"view {name}", catalog.views.get(name) == to_sql(statement.query)
        else:
            subject = f"{statement.kind.lower()} {name}"
            is_same = _stored_text(name, catalog) == _plain_text(statement)
        if isinstance(statement, st.CreateSource) and is_same:
            is_same = not self._has_other_types(statement)
        if is_same:
            return Step("keep", subject)
        if not catalog.has(name):
            return Step("create", subject, _plain_text(statement))
        replacing = replace(statement, or_replace=True, if_not_exists=False)
        return Step("replace", subject, to_sql(replacing))

    def _has_other_types(self, statement: st.CreateSource) -> bool:
        """A source keeps what a type's name meant when it was made."""
        made = {c.name: c.type for c in self._catalog.sources[statement.name].columns}
        return any(resolve(c.type, self._types) != made.get(c.name) for c in statement.columns)

    def refuse_changed_inserts(self, steps: list[Step]) -> None:
        """A query that the file has reworded would otherwise write each row twice."""
        new = {step.subject for step in steps if step.action == "create"}
        for query in self._catalog.queries.values():
            is_unlisted = query.inserts and query.statement not in self._inserts
            if is_unlisted and _insert_subject(query.sink.name) in new:
                raise Rejected(
                    f"the file adds a query into {query.sink.name}, and does not have {query.id}",
                    hint="add that one to the file, TERMINATE it, or give --drop",
                )

    def unlisted_inserts(self) -> Iterator[Step]:
        for query in self._catalog.queries.values():
            if query.inserts and query.statement not in self._inserts:
                yield Step("terminate", f"query {query.id}", f"TERMINATE {quoted(query.id)};")

    def unlisted(self) -> Iterator[Step]:
        """All but inserts, and whatever reads something before what it reads."""
        catalog = self._catalog
        for name in sorted(catalog.views, key=lambda view: len(views_over(view, catalog))):
            if name not in self._names:
                yield Step("drop", f"view {name}", f"DROP VIEW {quoted(name)};")
        for name in sorted(catalog.sources, key=lambda source: _depth_above(source, catalog)):
            if name not in self._names:
                kind = catalog.sources[name].kind
                yield Step("drop", f"{kind.lower()} {name}", f"DROP {kind} {quoted(name)};")
        for name in sorted(catalog.types.keys() - self._listed_types):
            yield Step("drop", f"type {name}", f"DROP TYPE {quoted(name)};")


def _insert_subject(target: str) -> str:
    return f"a query into {target}"


def _depth_above(name: str, catalog: Catalog) -> int:
    made = [query.sink.name for query in catalog.readers(name) if not query.inserts]
    return max((1 + _depth_above(sink, catalog) for sink in made), default=0)


def _plain_text(statement: _Replaceable) -> str:
    return to_sql(replace(statement, or_replace=False, if_not_exists=False))


def _stored_text(name: str, catalog: Catalog) -> str | None:
    source = catalog.sources.get(name)
    stored = parse(source.statement, {}) if source else None
    return _plain_text(stored) if isinstance(stored, _Replaceable) else None
