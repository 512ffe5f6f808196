"""`tailrace replay`: runs scenarios through the server's planner, formats and operators.

It needs no broker and no clock, so the same scenario always gives the same records.
"""

import logging
import sys
from typing import Any, BinaryIO

from tailrace import functions
from tailrace.config.language import LanguageSettings
from tailrace.errors import LimitExceeded, TailraceError
from tailrace.formats.logical import dumps
from tailrace.tools.replay.runner import failure, run
from tailrace.tools.replay.scenario import MAX_SCENARIO_BYTES, read_id, read_scenario

logger = logging.getLogger(__name__)


def main(settings: LanguageSettings | None = None) -> None:
    """Answers each line of standard input with one line."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # A user's function may print.
    try:
        replay(sys.stdin.buffer, answers, settings or LanguageSettings())
    finally:
        sys.stdout = sys.__stdout__


def replay(scenarios: BinaryIO, answers: BinaryIO, settings: LanguageSettings) -> None:
    registry = functions.load_registry(settings.functions_module)
    while line := scenarios.readline(MAX_SCENARIO_BYTES + 1):
        if len(line) > MAX_SCENARIO_BYTES:
            while line and not line.endswith(b"\n"):
                line = scenarios.readline(MAX_SCENARIO_BYTES)
            too_long = LimitExceeded(f"a scenario may take {MAX_SCENARIO_BYTES} bytes")
            answer = {"id": None, **failure(too_long)}
        elif line.strip():
            answer = _answer(line, settings, registry)
        else:
            continue
        answers.write(dumps(answer) + b"\n")
        answers.flush()


def _answer(
    line: bytes, settings: LanguageSettings, registry: functions.Registry
) -> dict[str, Any]:
    try:
        result = run(read_scenario(line), settings, registry)
    except TailraceError as error:
        result = failure(error)
    except Exception as error:
        logger.exception("a scenario failed on a fault in Tailrace")
        result = failure(error)
    return {"id": read_id(line), **result}
