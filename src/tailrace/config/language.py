"""Settings of the ksqlDB dialect."""

from dataclasses import dataclass

from tailrace.config.setting import setting


@dataclass(frozen=True)
class LanguageSettings:
    schema_registry_url: str = setting(
        "ksql.schema.registry.url",
        "",
        "Schema Registry. Empty keeps schemas in the node's own topics.",
        secret=True,
    )
    functions_module: str = setting(
        "ksql.functions.module", "", "A Python module, or a .py file, of user-defined functions."
    )
