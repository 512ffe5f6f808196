"""The brokers and librdkafka options of a HaKafka table, and which of them are secret."""

import json
import re
from collections.abc import Mapping

from tailrace.errors import Denied, Rejected, did_you_mean
from tailrace.warehouse.store import SettingValue

OPTION_SETTINGS = {
    "kafka_client_id": "client.id",
    "kafka_security_protocol": "security.protocol",
    "kafka_sasl_mechanism": "sasl.mechanism",
    "kafka_sasl_username": "sasl.username",
    "kafka_sasl_password": "sasl.password",
}
"""ClickHouse's own settings that stand for librdkafka options."""

_HIDDEN = "[HIDDEN]"
_EXTRA = "extra_librdkafka_config"
_SECRET = re.compile(
    r"password|passphrase|secret|jaas|token|oauthbearer|\.pem|ssl[._]key(?!.*location)",
    re.IGNORECASE,
)
_BROKER = re.compile(r"(?:[A-Za-z_]+://)?(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")
_REFUSED = {
    r"plugin\..*|ssl\.engine.*|ssl\.providers|interceptors|.*_cb|on_commit|logger|opaque"
    r"|default[._]topic.*|test\..*|ut_.*": "it loads code",
    # The others are pasted into the shell command that gets a ticket.
    r"sasl\.kerberos\..*": "it runs a command; put it in a named connection (kafka_cluster)",
    r"sasl\.oauthbearer\.assertion\..*file": "it sends a file of the server's elsewhere",
    r"enable\.auto\..*|auto\.commit\..*|offset\.store\..*|isolation\.level|transactional\.id"
    r"|enable\.partition\.eof|partition\.assignment\.strategy"
    r"|group\.(instance\.id|protocol.*|remote\.assignor)": "it would break exactly-once delivery",
    r"group\.id": "use kafka_group_name",
    r"auto\.offset\.reset": "use kafka_auto_offset_reset",
    r"bootstrap\.servers|metadata\.broker\.list": "use kafka_broker_list",
}
_ALREADY_SO = {
    "enable.auto.commit": "false",
    "enable.auto.offset.store": "false",
    "isolation.level": "read_committed",
}


def broker_list(text: str) -> str:
    brokers = [broker.strip() for broker in text.split(",") if broker.strip()]
    for broker in brokers:
        if not (found := _BROKER.fullmatch(broker)) or int(found[1] or 0) > 65535:
            raise Rejected(f"kafka_broker_list: {broker[:300]!r} is not host:port")
    return ",".join(brokers)


def named(name: str, configured: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The brokers and the options of a connection in the server's configuration."""
    prefix = f"{name}."
    options = {
        key.removeprefix(prefix): v for key, v in configured.items() if key.startswith(prefix)
    }
    if not (brokers := options.pop("bootstrap.servers", "")):
        others = {key.partition(".")[0] for key in configured} - {name}
        raise Rejected(
            f"kafka_cluster: the server has no connection called {name}",
            hint=did_you_mean(name, others) or f"set kafka_cluster.{name}.bootstrap.servers",
        )
    return brokers, options


def keep_secret_at_home(named: Mapping[str, str], extra: Mapping[str, str]) -> None:
    """A statement must not have a named connection's OAuth secret sent to a host of its choice."""
    if any(option.startswith("sasl.oauthbearer.") for option in named):
        for option in extra:
            if re.search(r"oauthbearer\.token\.endpoint|https\.ca\.", option.lower()):
                raise Denied(f"{_EXTRA} cannot set {option}: the named connection has set up OAuth")


def extra_options(text: str) -> dict[str, str]:
    options = {}
    for name, value in _parsed(text).items():
        if not isinstance(value, str | int | float):
            raise Rejected(f"{_EXTRA}: the value of {name} must be a string, a number or a boolean")
        written = value if isinstance(value, str) else json.dumps(value)
        if _ALREADY_SO.get(name) == written.lower():
            continue
        for pattern, why in _REFUSED.items():
            # librdkafka takes a topic's options with or without this prefix.
            if re.fullmatch(rf"(topic\.)?({pattern})", name.strip().lower(), re.DOTALL):
                raise Denied(f"{_EXTRA} cannot set {name}: {why}")
        if not name.isprintable():
            raise Rejected(f"{_EXTRA}: {name!r} is not the name of an option")
        options[name] = written
    return options


def masked(settings: Mapping[str, SettingValue]) -> dict[str, SettingValue]:
    return {name: _masked(name, value) for name, value in settings.items()}


def _masked(name: str, value: SettingValue) -> SettingValue:
    if name.endswith("_url"):
        return re.sub(r"(?<=://)[^,]*@", f"{_HIDDEN}@", str(value))
    if name != _EXTRA:
        return _HIDDEN if _SECRET.search(name) else value
    try:
        options = _parsed(str(value))
    except Rejected:
        return _HIDDEN
    secrets = {option: _HIDDEN for option in options if _SECRET.search(option)}
    return json.dumps(options | secrets) if secrets else value


def _parsed(text: str) -> dict[str, object]:
    try:
        options = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise Rejected(f"{_EXTRA} is not JSON: {error}") from None
    if not isinstance(options, dict):
        raise Rejected(f'{_EXTRA} must be a JSON object, such as {{"fetch.min.bytes": 1000}}')
    return options
