"""Finds settings among environment variables, in our spelling and in ksqlDB's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tailrace.config.declared import declared
from tailrace.errors import ConfigError, did_you_mean

_CLIENT_VARIABLES = {"TAILRACE_URL", "TAILRACE_USER", "TAILRACE_PASSWORD", "TAILRACE_CA_FILE"}
_JVM_ONLY = re.compile(r"KSQL_(\w*OPTS|JMX_\w+|LOG4J\w*|CLASSPATH|LOG_DIR|JAVA_\w+)")
_JAAS_OPTIONS = {
    "username": "username",
    "password": "password",
    "clientId": "oauthbearer.client.id",
    "clientSecret": "oauthbearer.client.secret",
    "scope": "oauthbearer.scope",
}
_SEPARATORS = {"_": ".", "__": "_", "___": "-"}


@dataclass
class Environment:
    settings: list[tuple[str, str, str]] = field(default_factory=list)
    """The key, the value and the variable. Later ones win."""
    notices: list[str] = field(default_factory=list)


def read_environment(variables: Mapping[str, str]) -> Environment:
    """Unknown variables only get a notice, since a platform may set them for its own ends."""
    found = Environment()
    jvm, unknown = [], []
    # "KSQL_" sorts first, so our own spelling wins.
    for name in sorted(variables):
        if not name.startswith(("KSQL_", "TAILRACE_")) or name in _CLIENT_VARIABLES:
            continue
        if settings := list(_settings(name, variables[name])):
            found.settings += [(key, value, name) for key, value in settings]
        elif _JVM_ONLY.fullmatch(name):
            jvm.append(name)
        else:
            unknown.append(_with_nearest(name))
    if jvm:
        found.notices.append(f"ignoring {', '.join(jvm)}: Tailrace runs no JVM")
    if unknown:
        found.notices.append(f"ignoring {', '.join(unknown)}: Tailrace has no such setting")
    return found


def _spelled(key: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", key.upper())


def _settings(name: str, value: str) -> Iterator[tuple[str, str]]:
    if key := _key(name.partition("_")[2]):
        yield key, value
    elif name == "KSQL_LISTENERS":
        yield from _listener(value)
    elif name == "KSQL_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL":
        yield "kafka.sasl.oauthbearer.method", "oidc"
        yield "kafka.sasl.oauthbearer.token.endpoint.url", value
    elif name in ("KSQL_SECURITY_PROTOCOL", "KSQL_SASL_MECHANISM"):
        yield "kafka." + _dotted(name.removeprefix("KSQL_")), value
    elif name == "KSQL_SASL_JAAS_CONFIG":
        yield from _jaas(value)


def _jaas(text: str) -> Iterator[tuple[str, str]]:
    extensions = []
    for option, _, value in re.findall(r"(\w+)\s*=\s*([\"'])(.*?)\2", text):
        if option in _JAAS_OPTIONS:
            yield f"kafka.sasl.{_JAAS_OPTIONS[option]}", value
        elif option.startswith("extension_"):
            extensions.append(f"{option.removeprefix('extension_')}={value}")
    if extensions:
        yield "kafka.sasl.oauthbearer.extensions", ",".join(extensions)


def _key(spelled: str) -> str | None:
    for setting in declared().values():
        if not setting.is_family and _spelled(setting.key) == _spelled(spelled):
            return setting.key
    for setting in sorted(declared().values(), key=lambda setting: -len(setting.key)):
        prefix = _spelled(setting.key) + "_"
        if setting.is_family and spelled.startswith(prefix):
            return f"{setting.key}.{_dotted(spelled.removeprefix(prefix))}"
    return None


def _dotted(spelled: str) -> str:
    """Confluent's images spell `.` as `_`, `_` as `__` and `-` as `___`."""
    return re.sub("_{1,3}", lambda run: _SEPARATORS[run[0]], spelled.lower())


def _listener(value: str) -> Iterator[tuple[str, str]]:
    try:
        url = urlsplit(value.strip())
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if "," in value or not host or port is None:
        raise ConfigError(f"KSQL_LISTENERS must be one URL with a port, not {value!r}")
    yield "host", host
    yield "ksql.port", str(port)


def _with_nearest(name: str) -> str:
    prefix, _, spelled = name.partition("_")
    hint = did_you_mean(spelled, map(_spelled, declared()))
    return f"{name} ({hint.replace('mean ', f'mean {prefix}_')})" if hint else name
