"""A scenario as one line of JSON spells it."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tailrace.errors import Rejected
from tailrace.formats.logical import loads

MAX_SCENARIO_BYTES = 256 * 1024 * 1024

T = TypeVar("T")
_Time = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Window(Struct, forbid_unknown_fields=True):
    start: _Time
    end: _Time
    type: Literal["time", "session"] = "time"


class Header(Struct, rename="upper", forbid_unknown_fields=True):
    key: str
    value: bytes | None = None


class Input(Struct, forbid_unknown_fields=True):
    topic: str
    key: Any = None
    value: Any = None
    timestamp: _Time = 0
    partition: Annotated[int, Meta(ge=0)] | None = None
    window: Window | None = None
    headers: list[Header] = []


class GivenTopic(Struct):
    name: str
    partitions: Annotated[int, Meta(ge=1)] = 4


class Scenario(Struct):
    statements: list[str]
    properties: dict[str, Any] = {}
    topics: list[dict[str, Any]] = []
    """Each has a `GivenTopic`'s fields, and perhaps schemas."""
    inputs: list[Input] = []

    @property
    def given_topics(self) -> list[GivenTopic]:
        return _converted(self.topics, list[GivenTopic])


class _Identified(Struct):
    id: Any = None


def read_scenario(line: bytes) -> Scenario:
    try:
        document = loads(line)
    except (ValueError, RecursionError) as error:
        raise Rejected(f"the scenario is not JSON: {error}") from None
    return _converted(document, Scenario)


def read_id(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line, type=_Identified).id
    except (ValueError, RecursionError):
        return None


def _converted(document: object, wanted: type[T]) -> T:
    try:
        return msgspec.convert(document, wanted)
    except msgspec.ValidationError as error:
        raise Rejected(f"the scenario is not valid: {error}") from None
