"""Puts the steps of both dialects in order, and runs them."""

from contextlib import nullcontext
from copy import deepcopy

from tailrace.client.protocol import ApplyRequest, ApplyStep
from tailrace.engine.core import Engine
from tailrace.engine.dialects import Chooser
from tailrace.engine.scripts import statements_of
from tailrace.engine.session import Session
from tailrace.errors import Rejected, TailraceError
from tailrace.tools.applying.columnar import ColumnarPlanner
from tailrace.tools.applying.steps import Step
from tailrace.tools.applying.streaming import StreamingPlanner


def apply(engine: Engine, request: ApplyRequest, session: Session) -> list[ApplyStep]:
    """Nothing runs unless the whole file parses, and every step is allowed."""
    session.require_admin("apply definitions")
    engine.services.commands.catch_up()
    steps = _plan(engine, request, session)
    if not request.dry_run:
        changed = dict.fromkeys(step.subject for step in steps if step.action == "replace")
        if changed and not request.replace:
            raise Rejected(
                f"the file changes {', '.join(changed)}, so nothing was done",
                hint="add --replace, which may rebuild tables",
            )
        _run(engine, steps, session)
        if any(step.action in ("alter", "replace", "drop") for step in steps):
            steps += _follow_models(engine, request, session)
    shown = [step for step in steps if step.action != "set"]
    return [ApplyStep(step.action, step.subject, step.note) for step in shown]


def _follow_models(engine: Engine, request: ApplyRequest, session: Session) -> list[Step]:
    """A table that is declared AS another differs only once that one has been altered."""
    allowed = {"set", "alter", "drop", *["replace"] * request.replace}
    steps = _plan(engine, request, session)
    steps = [
        step for step in steps if step.action in allowed and (step.note or step.action == "set")
    ]
    _run(engine, steps, session)
    return steps


def _plan(engine: Engine, request: ApplyRequest, session: Session) -> list[Step]:
    streaming, columnar = StreamingPlanner(engine, session), ColumnarPlanner(engine, session)
    chooser, steps = Chooser(streaming.knows, columnar.knows), list[Step]()
    for piece, dialect in statements_of(request.sql, lambda piece: chooser.choose(piece) or "ksql"):
        try:
            steps += (columnar if dialect == "clickhouse" else streaming).steps(piece)
        except TailraceError as error:
            where = f"the statement at line {piece.origin.line}"
            message = error.message if where in error.message else f"in {where}: {error.message}"
            raise Rejected(message, hint=error.hint) from None
    columnar.refuse_renamed_views()
    # What writes must not run beside its successor, and what is read goes after its readers.
    first = [*streaming.unlisted_inserts(), *columnar.unlisted_feeding_views()]
    last = [*streaming.unlisted(), *columnar.unlisted()]
    if request.drop:
        return first + steps + last
    streaming.refuse_changed_inserts(steps)
    kept = [Step("keep", s.subject, note=f"{s.note} not in the file".strip()) for s in first + last]
    return steps + kept


def _run(engine: Engine, steps: list[Step], session: Session) -> None:
    session = deepcopy(session)
    for step in steps:
        try:
            with engine.columnar.pausing_writes() if step.pauses_writes else nullcontext():
                step.work() if callable(step.work) else list(engine.execute(step.work, session))
        except TailraceError as error:
            message = f"cannot {step.action} {step.subject}: {error.message}"
            raise Rejected(message, hint=error.hint) from None
