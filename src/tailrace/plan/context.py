"""All that planning may look at. It reads these and changes none of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tailrace import formats, functions
from tailrace.config.language import LanguageSettings
from tailrace.errors import Rejected
from tailrace.log import Record
from tailrace.log.interface import Topic
from tailrace.plan.binding import Binder, Scope
from tailrace.plan.catalog import Catalog


class Topics(Protocol):
    def topic(self, name: str) -> Topic | None: ...
    def retention_ms(self, name: str) -> int | None: ...


@dataclass(frozen=True)
class Context:
    catalog: Catalog
    topics: Topics
    schemas: formats.Registry
    functions: functions.Registry
    settings: LanguageSettings = field(default_factory=LanguageSettings)
    overrides: Mapping[str, object] = field(default_factory=dict)
    """What the session has SET. It wins over `settings`."""
    sample: Callable[[str, bool], Sequence[Record]] = field(default=lambda topic, wait: ())
    """A topic's newest records, perhaps after waiting a little for its first."""

    @property
    def properties(self) -> dict[str, object]:
        return {**self.settings.session_defaults(), **self.overrides}

    def text(self, key: str) -> str:
        value = self.properties.get(key)
        return "" if value is None else str(value)

    def flag(self, key: str) -> bool | None:
        text = self.text(key).lower()
        if text not in ("", "true", "false"):
            raise Rejected(f"{key} must be true or false, not '{text}'")
        return text == "true" if text else None

    @property
    def stops_on_bad_timestamp(self) -> bool:
        return bool(self.flag("ksql.timestamp.throw.on.invalid"))

    def binder(self, scope: Scope) -> Binder:
        return Binder(self.functions, scope, self.properties, self.catalog.types)
