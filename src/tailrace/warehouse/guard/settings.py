"""Which settings a user may change, and how far."""

import re
from collections.abc import Callable
from typing import Any

from tailrace.config import Config
from tailrace.errors import did_you_mean
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import allowed, filters
from tailrace.warehouse.guard.allowed import AllowedLocations, denied
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import SIZES
from tailrace.warehouse.syntax.trees import Tree

_TEXT_TYPES = ("String", "URI", "Map")
_ALWAYS_ON = ("enable_analyzer", "allow_experimental_analyzer")
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?)(?:([kKMGT])(i?))?")


class Settings:
    def __init__(self, connection: Connection, config: Config, locations: AllowedLocations) -> None:
        self._locations = locations
        self._limits = {
            "max_execution_time": config.warehouse.max_execution_time,
            "max_memory_usage": config.warehouse.max_memory_usage,
        }
        known = connection.rows("SELECT name, type, tier FROM system.settings")
        self._known = {name for name, _, _ in known}
        self._allowed = {name for name, type, tier in known if _is_harmless(name, type, tier)}
        self._of_tables = dict(connection.rows("SELECT name, type FROM system.merge_tree_settings"))

    @property
    def defaults(self) -> dict[str, SettingValue]:
        """What every user's statement starts from."""
        return {
            **self._limits,
            **SIZES,
            "implicit_select": 0,
            # A redirect could lead to a host that is not allowed.
            "s3_max_redirects": 0,
            "s3_retry_attempts": 5,
            "allow_introspection_functions": 0,
            "allow_python_table_function": 0,
            "input_format_values_interpret_expressions": 0,
            "input_format_values_deduce_templates_of_expressions": 0,
        }

    def checked(self, name: str, value: Any) -> SettingValue:
        """The value to use for a query's setting. A path comes back absolute."""
        if name not in self._known:
            hint = did_you_mean(name, self._allowed)
            raise failure("UNKNOWN_SETTING", f"Unknown setting {name!r}", hint=hint)
        if not isinstance(value, SettingValue):
            raise denied(f"this kind of value for the setting {name}")
        if name == "format_schema":
            file, colon, message = str(value).partition(":")
            return self._locations.path(file if "." in file else f"{file}.proto") + colon + message
        if name == "format_avro_schema_registry_url":
            return self._locations.url(str(value))
        if name in _ALWAYS_ON and str(value).lower() in ("1", "true"):
            return value
        if name not in self._allowed:
            raise denied(f"changing the setting {name}")
        if name == "max_execution_time" and _AMOUNT.fullmatch(str(value)):
            # Clients send their own timeout, or 0 for none, with every statement.
            return value if 0 < _amount(value) <= self._limits[name] else self._limits[name]
        if (limit := self._limits.get(name)) and not 0 < _amount(value) <= limit:
            message = f"Setting {name} must be above 0 and at most {limit}"
            hint = f"an operator can raise clickhouse.{name}"
            raise failure("SETTING_CONSTRAINT_VIOLATION", message, hint=hint)
        return value

    def check_clause(
        self,
        clause: Tree,
        check_filters: Callable[[Any], str] | None = None,
        *,
        of_table: bool = False,
    ) -> None:
        for change in clause.get("changes", []):
            name, field = change["name"], change["value"]
            if name == filters.SETTING and check_filters:
                change["value"] = trees.field(check_filters(field["value"]))
                continue
            if field["field_type"] == "CustomType":
                raise denied(f"an expression as the value of the setting {name}")
            # A table's clause may hold settings of the query too, which ClickHouse moves there.
            if of_table and (name in self._of_tables or name not in self._known):
                is_text = self._of_tables.get(name) in _TEXT_TYPES
                is_default = (name, field["value"]) == ("storage_policy", "default")
                if is_text and not is_default and name not in allowed.TEXT_TABLE_SETTINGS:
                    raise denied(f"changing the setting {name}")
            elif (value := self.checked(name, field["value"])) != field["value"]:
                change["value"] = trees.field(value)
        for name in clause.get("default_settings", []):
            if name in self.defaults and not clause.get("is_standalone"):
                raise denied(f"resetting the setting {name}")


def _is_harmless(name: str, type: str, tier: str) -> bool:
    if type in _TEXT_TYPES:
        return name in allowed.TEXT_SETTINGS
    if name.startswith(allowed.FIXED_SETTINGS):
        return False
    return tier in ("Production", "Beta", "Obsolete") or name.startswith(("allow_", "enable_"))


def _amount(value: SettingValue) -> float:
    if not (match := _AMOUNT.fullmatch(str(value))):
        return 0
    power = " KMGT".index((match[2] or " ").upper())
    return float(match[1]) * float((1024 if match[3] else 1000) ** power)
