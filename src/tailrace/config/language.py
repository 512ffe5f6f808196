"""Settings of the ksqlDB dialect."""

from dataclasses import dataclass, fields

from tailrace.config.setting import family, setting

_NODE_ONLY = (
    "schema_registry_url",
    "schema_registry_user_info",
    "schema_registry_bearer",
    "connect_url",
    "functions_module",
)


@dataclass(frozen=True)
class LanguageSettings:
    schema_registry_url: str = setting(
        "ksql.schema.registry.url",
        "",
        "Schema Registry. Empty keeps schemas in the node's own topics.",
        secret=True,
    )
    schema_registry_user_info: str = setting(
        "ksql.schema.registry.basic.auth.user.info",
        "",
        "`user:password` for Schema Registry.",
        secret=True,
    )
    schema_registry_bearer: dict[str, str] = family(
        "ksql.schema.registry.bearer.auth",
        "OAuth for Schema Registry: `issuer.endpoint.url`, `client.id`, `client.secret` and more.",
        secret=True,
    )
    connect_url: str = setting(
        "ksql.connect.url",
        "",
        "Kafka Connect, for connector statements. It may hold `user:password@`.",
        secret=True,
    )
    functions_module: str = setting(
        "ksql.functions.module", "", "A Python module, or a .py file, of user-defined functions."
    )
    key_format: str = setting(
        "ksql.persistence.default.format.key", "KAFKA", "The key format when WITH names none."
    )
    value_format: str = setting(
        "ksql.persistence.default.format.value", "", "The value format when WITH names none."
    )
    wrap_single_values: str = setting(
        "ksql.persistence.wrap.single.values",
        "",
        "`true` or `false`: the default of WRAP_SINGLE_VALUE. Empty leaves it to the format.",
    )
    output_topic_prefix: str = setting(
        "ksql.output.topic.name.prefix", "", "Put before a sink's name to make its default topic."
    )
    stop_on_bad_timestamp: bool = setting(
        "ksql.timestamp.throw.on.invalid",
        False,
        "Whether an unreadable TIMESTAMP column stops a query. Otherwise it is a dead letter.",
    )
    collect_list_limit: int = setting(
        "ksql.functions.collect_list.limit",
        -1,
        "Most items in a COLLECT_LIST. -1 is no limit.",
        minimum=-1,
    )
    collect_set_limit: int = setting(
        "ksql.functions.collect_set.limit",
        -1,
        "Most items in a COLLECT_SET. -1 is no limit.",
        minimum=-1,
    )

    def session_defaults(self) -> dict[str, object]:
        """The settings that SET can override, by key."""
        settable = [each for each in fields(self) if each.name not in _NODE_ONLY]
        return {each.metadata["key"]: getattr(self, each.name) for each in settable}
