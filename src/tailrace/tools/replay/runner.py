"""Runs one scenario: its statements, then its inputs, then its SELECTs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tailrace import functions
from tailrace.config import Config
from tailrace.config.language import LanguageSettings
from tailrace.engine.ksql.properties import define, set_property
from tailrace.engine.session import Session
from tailrace.errors import Rejected, TailraceError, Unsupported
from tailrace.plan.inserts import plan_delete
from tailrace.plan.transient import Query, plan_select
from tailrace.schema import Source
from tailrace.sql import statements as st
from tailrace.sql.parser import parse
from tailrace.sql.script import split
from tailrace.sql.tree import Select
from tailrace.tools.replay.sandbox import Sandbox
from tailrace.tools.replay.scenario import Scenario
from tailrace.tools.replay.selects import answers, queries_over

Answer = dict[str, Any]


class _StatementFailed(Exception):
    def __init__(self, cause: TailraceError, number: int) -> None:
        self.cause = cause
        self.number = number


def run(scenario: Scenario, settings: LanguageSettings, registry: functions.Registry) -> Answer:
    sandbox = Sandbox(scenario, settings, registry)
    script = _Script(sandbox)
    try:
        for number, text in enumerate(scenario.statements):
            with _blaming(number, text):
                for piece in split(text):
                    script.run(parse(piece.text, script.session.variables, piece.origin))
    except _StatementFailed as failed:
        return failure(failed.cause, failed.number)
    sandbox.feed(scenario.inputs)
    return {
        "responses": script.responses + answers(script.selects, sandbox),
        "outputs": sandbox.outputs,
        "sources": [_described(source) for source in sandbox.catalog.sources.values()],
        "deadLetters": [
            {
                "query": each.source,
                "topic": each.topic,
                "offset": each.offset,
                "reason": each.reason,
            }
            for each in sandbox.dead_letters
        ],
    }


def failure(error: Exception, statement: int | None = None) -> Answer:
    kind = "rejected" if isinstance(error, TailraceError) else "internal"
    kind = "unsupported" if isinstance(error, Unsupported) else kind
    where = {} if statement is None else {"statement": statement}
    return {"error": {"kind": kind, "message": str(error) or repr(error), **where}}


class _Script:
    """Runs statements as they come, but only plans SELECTs: they run once all is written."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.session = Session(properties=sandbox.properties)
        self.responses: list[Answer] = []
        self.selects: list[Query] = []

    def run(self, statement: st.Statement) -> None:
        if isinstance(statement, Select):
            self.selects.append(plan_select(statement, self._sandbox.context()))
        elif isinstance(statement, st.InsertValues):
            self._sandbox.insert(statement)
        elif isinstance(statement, st.Delete):
            target, pull = plan_delete(statement, self._sandbox.context())
            with queries_over(self._sandbox) as queries:
                self._sandbox.delete_rows(target, list(queries.pull(pull)))
        else:
            self._administer(statement)
            self.responses.append({"admin": {"@type": "currentStatus"}})

    def _administer(self, statement: st.Statement) -> None:
        if isinstance(statement, st.Definition):
            self._sandbox.define(statement)
        elif isinstance(statement, st.SetProperty):
            set_property(statement, Config(), self.session)
        elif isinstance(statement, st.Define):
            define(statement, self.session)
        else:
            raise Rejected(
                "a scenario has only definitions, INSERT, DELETE, SELECT, SET and DEFINE",
                hint="run this statement on a node, with `tailrace sql`",
                position=statement.position,
            )


@contextmanager
def _blaming(number: int, text: str) -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        error.sql = text
        raise _StatementFailed(error, number) from None


def _described(source: Source) -> Answer:
    return {"name": source.name, "type": source.kind, "schema": ", ".join(map(str, source.columns))}
