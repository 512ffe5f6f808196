"""Compares a script of definitions with a node's, and runs what it takes to bring them together."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tailrace.client.protocol import ApplyRequest, ApplyStep
from tailrace.engine.core import Engine
from tailrace.engine.dialects import Chooser
from tailrace.engine.session import Session
from tailrace.errors import Rejected, TailraceError
from tailrace.plan.catalog import Catalog
from tailrace.plan.definitions.views import views_over
from tailrace.schema import quoted
from tailrace.sql import statements as st
from tailrace.sql.parser import parse
from tailrace.sql.printer import to_sql
from tailrace.sql.script import Piece, split

_NAME = r"""(?:\w+|`[^`]+`|"[^"]+")"""
_COLUMNAR = re.compile(
    r"CREATE\s+(?:OR\s+REPLACE\s+)?(?P<kind>DATABASE|TABLE|VIEW|MATERIALIZED\s+VIEW)\s+"
    rf"(?:IF\s+NOT\s+EXISTS\s+)?(?P<path>(?:{_NAME}\.)?(?P<name>{_NAME}))",
    re.IGNORECASE,
)
_Replaceable = st.CreateSource | st.CreateAsSelect | st.CreateView


def apply(engine: Engine, request: ApplyRequest, session: Session) -> list[ApplyStep]:
    """Nothing runs unless the whole file parses, and every step is allowed."""
    session.require_admin("apply definitions")
    engine.services.commands.catch_up()
    steps = _Planner(engine, session).plan(request.sql, request.drop)
    if not request.dry_run:
        changed = [step.subject for step in steps if step.action == "replace"]
        if changed and not request.replace:
            raise Rejected(
                f"the file changes {', '.join(changed)}, so nothing was done",
                hint="add --replace, which may rebuild tables",
            )
        for step in steps:
            _run(engine, step, session)
    return [step for step in steps if step.action != "set"]


def _run(engine: Engine, step: ApplyStep, session: Session) -> None:
    try:
        list(engine.execute(step.sql, session))
    except TailraceError as error:
        message = f"cannot {step.action} {step.subject}: {error.message}"
        raise Rejected(message, hint=error.hint) from None


class _Planner:
    def __init__(self, engine: Engine, session: Session) -> None:
        self._engine = engine
        self._session = session
        self._catalog = engine.catalog
        self._streaming: set[str] = set()
        self._columnar: set[str] = set()
        self._inserts: set[str] = set()

    def plan(self, script: str, drop: bool) -> list[ApplyStep]:
        chooser = Chooser(
            lambda name: name in self._streaming or self._catalog.has(name),
            lambda name: name in self._columnar or self._engine.warehouse.exists(name),
        )
        steps = [
            self._of_columnar(piece)
            if chooser.choose(piece) == "clickhouse"
            else self._of_streaming(piece)
            for piece in split(script)
        ]
        extra = list(self._not_in_file())
        if not drop:
            self._refuse_changed_inserts(steps)
            return steps + [
                ApplyStep("keep", step.subject, note="not in the file") for step in extra
            ]
        # An INSERT whose text has changed must not run beside its successor.
        ended = [step for step in extra if step.action == "terminate"]
        return ended + steps + extra[len(ended) :]

    def _refuse_changed_inserts(self, steps: list[ApplyStep]) -> None:
        """A query that the file has reworded would otherwise write each row twice."""
        new = {step.subject for step in steps if step.action == "create"}
        for query in self._catalog.queries.values():
            is_unlisted = query.inserts and query.statement not in self._inserts
            if is_unlisted and _insert_subject(query.sink.name) in new:
                raise Rejected(
                    f"the file adds a query into {query.sink.name}, and does not have {query.id}",
                    hint="add that one to the file, TERMINATE it, or give --drop",
                )

    def _of_columnar(self, piece: Piece) -> ApplyStep:
        if not (found := _COLUMNAR.match(piece.text)):
            raise _no_definition(piece)
        kind = " ".join(found["kind"].lower().split())
        self._columnar.add(found["name"].strip('`"'))
        exists = f"EXISTS {'DATABASE' if kind == 'database' else 'TABLE'} {found['path']}"
        [(answer,)] = list(self._engine.columnar.run_text(exists, self._session).cursor or [])
        subject = f"{kind} {found['path']}"
        if int(answer):
            return ApplyStep("keep", subject, note="columnar, so not compared")
        return ApplyStep("create", subject, piece.text)

    def _of_streaming(self, piece: Piece) -> ApplyStep:
        try:
            statement = parse(piece.text, {})
        except TailraceError as error:
            raise Rejected(
                f"in the statement at line {piece.origin.line}: {error.message}"
            ) from None
        match statement:
            case st.SetProperty():
                return ApplyStep("set", "a property", piece.text)
            case st.CreateType(name) if name in self._catalog.types:
                return ApplyStep("keep", f"type {name}", note="a type, so not compared")
            case st.CreateType(name):
                return ApplyStep("create", f"type {name}", piece.text)
            case st.InsertSelect():
                return self._of_insert(statement)
            case st.CreateSource() | st.CreateAsSelect() | st.CreateView():
                return self._of_named(statement)
        raise _no_definition(piece)

    def _of_insert(self, statement: st.InsertSelect) -> ApplyStep:
        text, subject = to_sql(statement), _insert_subject(statement.target)
        self._inserts.add(text)
        if any(query.statement == text for query in self._catalog.queries.values()):
            return ApplyStep("keep", subject)
        return ApplyStep("create", subject, text)

    def _of_named(self, statement: _Replaceable) -> ApplyStep:
        name, catalog = statement.name, self._catalog
        if name in self._streaming:
            raise Rejected(f"the file defines {name} twice")
        self._streaming.add(name)
        if isinstance(statement, st.CreateView):
            subject, is_same = f"view {name}", catalog.views.get(name) == to_sql(statement.query)
        else:
            subject = f"{statement.kind.lower()} {name}"
            is_same = _stored_text(name, catalog) == _plain_text(statement)
        if is_same:
            return ApplyStep("keep", subject)
        if not catalog.has(name):
            return ApplyStep("create", subject, _plain_text(statement))
        replacing = replace(statement, or_replace=True, if_not_exists=False)
        return ApplyStep("replace", subject, to_sql(replacing))

    def _not_in_file(self) -> Iterator[ApplyStep]:
        """Inserts first, and then whatever reads something before what it reads."""
        catalog = self._catalog
        for query in catalog.queries.values():
            if query.inserts and query.statement not in self._inserts:
                yield ApplyStep("terminate", f"query {query.id}", f"TERMINATE {quoted(query.id)};")
        for name in sorted(catalog.views, key=lambda view: len(views_over(view, catalog))):
            if name not in self._streaming:
                yield ApplyStep("drop", f"view {name}", f"DROP VIEW {quoted(name)};")
        for name in sorted(catalog.sources, key=lambda source: _depth_above(source, catalog)):
            if name not in self._streaming:
                kind = catalog.sources[name].kind
                yield ApplyStep("drop", f"{kind.lower()} {name}", f"DROP {kind} {quoted(name)};")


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


def _no_definition(piece: Piece) -> Rejected:
    return Rejected(
        f"the statement at line {piece.origin.line} is no definition that can be applied",
        hint="a file has CREATE of streams, tables, views, types and databases, "
        "INSERT INTO ... SELECT over streams, and SET",
    )
