"""Keeps the status of a query in one worker."""

from collections import Counter
from collections.abc import Callable

from tailrace.functions.failures import take_failures
from tailrace.log import Offsets
from tailrace.runtime.tasks.assignment import Assignment
from tailrace.sources.times import wall_clock_ms
from tailrace.status import StageStatus, State, Status, by_stage, sample


class Report:
    def __init__(self, announce: Callable[[], None]) -> None:
        self.status = Status()
        self._announce = announce

    def enter(self, state: State) -> None:
        """A query that failed stays in error until it makes progress, not just a new attempt."""
        if state != self.status.state and (self.status.state != "ERROR" or state == "PAUSED"):
            self._become(state)

    def _become(self, state: State) -> None:
        self.status.state = state
        self._announce()

    def failed(self, message: str) -> None:
        self.status.error, self.status.error_time_ms = message, wall_clock_ms()
        self.status.failures += 1
        self._become("ERROR")

    def committed(self, records_in: int, counts: Counter[str], seconds: float) -> None:
        status = self.status
        status.records_in += records_in
        status.records_out += counts["results"]
        status.dead_letters += counts["dead_letters"]
        status.late_records += counts["late"]
        failures, expressions = take_failures()
        status.expression_failures += failures
        status.failed_expressions = sample([*status.failed_expressions, *expressions])
        status.commits += 1
        status.commit_seconds += seconds
        status.last_commit_ms = wall_clock_ms()
        if status.state == "ERROR" and records_in:
            self._become("RUNNING")

    def measure(self, assignment: Assignment, ends: Offsets) -> None:
        status = self.status
        status.lag_messages, status.lag_seconds = assignment.lag(ends)
        earlier = [(id, StageStatus(each.read, each.rows)) for id, each in status.stages.items()]
        status.stages = by_stage([*earlier, *assignment.take_figures()])
        status.tasks = len(assignment.tasks)
        status.state_bytes = sum(stage.state_bytes for stage in status.stages.values())
        status.watermark_ms, status.watermark_held_by = assignment.watermark
        if (
            status.state == "ERROR"
            and len(ends) == len(assignment.offsets)
            and not status.lag_messages
        ):
            self._become("RUNNING")
