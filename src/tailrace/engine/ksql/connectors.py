"""Runs the statements about connectors, through Kafka Connect's REST API."""

import re
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote

import httpx

from tailrace.engine.ksql import descriptions
from tailrace.engine.results import Answer
from tailrace.engine.services import Services
from tailrace.engine.session import Session
from tailrace.errors import ConfigError, NotFound, Rejected, Unavailable
from tailrace.monitoring.pipeline import Connector
from tailrace.sql import statements as st
from tailrace.sql.passwords import SECRET_NAME

_HIDDEN = "[hidden]"
_TIMEOUT_SECONDS = 60.0
_SECRET_PART = re.compile(
    r"""://[^/:@\s]*:([^\s]+)@ | :(?:thin|oci):[^/@\s]+/(\S+)@
      | (?:password|pwd|secret|token|key|sig)\s*=\s*(?:"([^"]+)"|'([^']+)'|([^&;\s]+))""",
    re.I | re.X,
)


def answer(services: Services, statement: st.ConnectorStatement, session: Session) -> Answer:
    if isinstance(statement, st.CreateConnector | st.DropConnector):
        session.require_admin("change connectors")
    with closing(_Connect(services.config.language.connect_url)) as connect:
        match statement:
            case st.CreateConnector():
                return _create(connect, statement)
            case st.DropConnector(name, if_exists):
                return _drop(connect, name, if_exists)
            case st.DescribeConnector(name):
                return _describe(connect, name, services)
            case st.ShowConnectors(kind):
                return _list(connect, kind)
            case st.ShowConnectorPlugins():
                return _plugins(connect)


def connectors_at(url: str) -> list[Connector]:
    """For the pipeline page. Each has the first line of its failure, if a part of it has failed."""
    if not url:
        return []
    found = []
    with closing(_Connect(url)) as connect:
        for name, about in connect.call("GET", "connectors?expand=status&expand=info").items():
            if not (info := about.get("info")) or not (status := about.get("status")):
                continue
            parts = status["connector"], *status["tasks"]
            trace = next((p.get("trace", "") for p in parts if p["state"] == "FAILED"), None)
            state = status["connector"]["state"].lower() if trace is None else "error"
            error = trace and _scrubbed(trace, _secrets(info["config"])).splitlines()[0]
            found.append(
                Connector(name, info["type"] == "source", state, error, _topics(connect, name))
            )
    return found


class _Connect:
    def __init__(self, text: str) -> None:
        if not text:
            raise Rejected(
                "connectors run in Kafka Connect, and this node knows of none",
                hint="start the node with --set ksql.connect.url=http://host:8083",
            )
        try:
            url = httpx.URL(text)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ConfigError("ksql.connect.url must look like http://host:8083")
        self._client = httpx.Client(
            base_url=url.copy_with(username=None, password=None, userinfo=b""),
            auth=(url.username, url.password) if url.username else None,
            timeout=_TIMEOUT_SECONDS,
        )

    def call(self, method: str, path: str, body: Any = None, secrets: Iterable[str] = ()) -> Any:
        where = f"Kafka Connect at {self._client.base_url}"
        try:
            response = self._client.request(method, path, json=body)
            reply = response.json() if response.content else None
        except httpx.HTTPError as error:
            raise Unavailable(f"cannot reach {where}: {error}") from None
        except ValueError:
            raise Unavailable(f"{where} answered {response.status_code}, with no JSON") from None
        if response.is_success:
            return reply
        said = reply.get("message") if isinstance(reply, dict) else None
        message = f"{where} says: {_scrubbed(str(said or response.status_code), secrets)}"
        kind = {400: Rejected, 404: NotFound}.get(response.status_code, Unavailable)
        raise kind(message)

    def close(self) -> None:
        self._client.close()


def _path(name: str) -> str:
    # A name of dots alone would be a step in the path.
    return "connectors/" + quote(name, safe="").replace(".", "%2E")


def _secrets(config: Mapping[str, str | None]) -> list[str]:
    """The longest first. Some are a part of a setting, such as of a URL."""
    values = {name: value for name, value in config.items() if value}
    found = {value for name, value in values.items() if SECRET_NAME.search(name)}
    for value in values.values():
        found.update(part for parts in _SECRET_PART.findall(value) for part in parts if part)
    return sorted(found, key=len, reverse=True)


def _scrubbed(text: str, secrets: Iterable[str]) -> str:
    pattern = "|".join(map(re.escape, secrets))
    return re.sub(pattern, _HIDDEN, text) if pattern else text


def _warning(message: str) -> Answer:
    return Answer("warning_entity", {"message": message}, message)


def changed_settings(url: str, statement: st.CreateConnector) -> list[str] | None:
    """The names of those in which the running connector differs. None if there is none."""
    wanted = _config(statement) | {"name": statement.name}
    with closing(_Connect(url)) as connect:
        try:
            found = connect.call("GET", f"{_path(statement.name)}/config")
        except NotFound:
            return None
    return sorted(key for key in found.keys() | wanted.keys() if found.get(key) != wanted.get(key))


def reconfigure(url: str, statement: st.CreateConnector) -> None:
    """The connector keeps its offsets."""
    config = _config(statement) | {"name": statement.name}
    with closing(_Connect(url)) as connect:
        connect.call("PUT", f"{_path(statement.name)}/config", config, _secrets(config))


def _config(statement: st.CreateConnector) -> dict[str, str | None]:
    config = dict[str, str | None]()
    for each in statement.config:
        if each.name in config:
            raise Rejected(f"{each.name} is given twice", position=each.position)
        value = each.value.value
        config[each.name] = (
            None if value is None else str(value).lower() if type(value) is bool else str(value)
        )
    return config


def _create(connect: _Connect, statement: st.CreateConnector) -> Answer:
    name, config = statement.name, _config(statement)
    if not (plugin := config.get("connector.class")):
        raise Rejected("the connector needs a 'connector.class'", hint="SHOW CONNECTOR PLUGINS")
    if name in connect.call("GET", "connectors"):
        if statement.if_not_exists:
            return _warning(f"Connector {name} already exists")
        raise Rejected(f"a connector named {name} already exists", hint="DROP CONNECTOR it first")
    for known in connect.call("GET", "connector-plugins"):
        if known["class"] == plugin and (kind := known["type"].upper()) != statement.kind:
            raise Rejected(f"{plugin} is a {kind} connector", hint=f"use CREATE {kind} CONNECTOR")
    body = {"name": name, "config": config | {"name": name}}
    info = connect.call("POST", "connectors", body, _secrets(config))
    info["config"] = {
        key: _HIDDEN if _secrets({key: value}) else value for key, value in info["config"].items()
    }
    return Answer("connector_info", {"info": info}, f"Created connector {name}")


def _drop(connect: _Connect, name: str, if_exists: bool) -> Answer:
    try:
        connect.call("DELETE", _path(name))
    except NotFound:
        if if_exists:
            return _warning(f"Connector '{name}' does not exist.")
        raise
    return Answer("drop_connector", {"connectorName": name}, f"Dropped connector {name}")


def _list(connect: _Connect, kind: st.ConnectorKind | None) -> Answer:
    listed = []
    for name, about in sorted(connect.call("GET", "connectors?expand=status&expand=info").items()):
        info = about.get("info") or {}
        if kind in (None, (its_kind := info.get("type", "unknown")).upper()):
            plugin, state = info.get("config", {}).get("connector.class"), about.get("status")
            listed.append(
                {"name": name, "type": its_kind, "className": plugin, "state": _state(state)}
            )
    return Answer(
        "connector_list",
        {"connectors": listed},
        headings=("Connector Name", "Type", "Class", "Status"),
        rows=[list(each.values()) for each in listed],
    )


def _state(status: Any) -> str:
    if not status:
        return "UNASSIGNED"
    if (state := str(status["connector"]["state"])) != "RUNNING":
        return state
    tasks = [task["state"] for task in status["tasks"]]
    running = tasks.count("RUNNING")
    return f"{'WARNING' if tasks and not running else state} ({running}/{len(tasks)} tasks RUNNING)"


def _topics(connect: _Connect, name: str) -> list[str]:
    try:
        return sorted(connect.call("GET", f"{_path(name)}/topics")[name]["topics"])
    except (NotFound, Unavailable):  # A worker may be set not to track them.
        return []


def _describe(connect: _Connect, name: str, services: Services) -> Answer:
    info = connect.call("GET", _path(name))
    secrets, plugin = _secrets(info["config"]), info["config"].get("connector.class")
    try:
        status = connect.call("GET", f"{_path(name)}/status", secrets=secrets)
    except NotFound:  # It was only just created.
        status = {
            "name": name,
            "connector": {"state": "UNASSIGNED"},
            "tasks": [],
            "type": info["type"],
        }
    topics = _topics(connect, name)
    parts = {"Connector": status["connector"]} | {f"Task {t['id']}": t for t in status["tasks"]}
    rows: list[tuple[str, object]] = [("Name", name), ("Class", plugin), ("Type", info["type"])]
    for label, part in parts.items():
        rows.append((label, part["state"]))
        if part.get("trace"):
            part["trace"] = _scrubbed(part["trace"], secrets)
            rows.append((f"{label} trace", part["trace"]))
    sources = [
        source
        for _, source in sorted(services.catalog.sources.items())
        if (source.envelope.topic if source.envelope else source.topic) in topics
    ]
    rows += [("Topic", topic) for topic in topics]
    rows += [(source.kind.capitalize(), source.name) for source in sources]
    described = descriptions.describe_sources(services, sources, False).fields["sourceDescriptions"]
    fields = {"connectorClass": plugin, "status": status, "sources": described, "topics": topics}
    return Answer("connector_description", fields, headings=("Property", "Value"), rows=rows)


def _plugins(connect: _Connect) -> Answer:
    plugins = [
        {"className": each["class"], "type": each["type"], "version": each.get("version")}
        for each in connect.call("GET", "connector-plugins")
    ]
    return Answer(
        "connector_plugins_list",
        {"connectorsPlugins": plugins},
        headings=("Class", "Type", "Version"),
        rows=[list(each.values()) for each in plugins],
    )
