"""A small Schema Registry on loopback, which speaks enough of the REST API for real clients."""

import json
from base64 import b64encode
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import NAMESPACE_URL, uuid5

import msgspec

from tailrace.formats import MemoryRegistry, Schema
from tailrace.formats.protobuf.parser import parse_file
from tailrace.formats.registry.interface import Reference
from tests.support.stand_in import StandIn


class RegistryServer(StandIn):
    """`with RegistryServer() as server:` serves `server.schemas` at `server.url`."""

    def __init__(self, user_info=None, tls=None):
        self.schemas = MemoryRegistry()
        self.failing_with = None
        """An HTTP status to give to every request."""
        self.failing_next = []
        """HTTP statuses to give to the next requests, one each."""
        self.contexts = {}
        """Other contexts' schemas, by a name such as `.eu`."""
        self.guids = {}
        self.referenced = set()
        """The subjects that cannot be deleted."""
        self.objections = []
        """Why any change of an existing subject is incompatible."""
        self.requests = 0
        self.authorization = user_info and f"Basic {b64encode(user_info.encode()).decode()}"
        super().__init__(_Handler)
        self._http.registry = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"

    def answer(self, method, target, body, authorization):
        self.requests += 1
        if self.failing_with:
            return _problem(self.failing_with, "failing on purpose")
        if self.failing_next:
            return _problem(self.failing_next.pop(0), "failing on purpose")
        if self.authorization and authorization != self.authorization:
            return _problem(401, "Unauthorized")
        url = urlsplit(target)
        serialized = parse_qs(url.query).get("format") == ["serialized"]
        schema = _schema(json.loads(body)) if body else None
        match method, [unquote(step) for step in url.path.strip("/").split("/")]:
            case "GET", ["schemas", "ids", number]:
                [subject] = parse_qs(url.query).get("subject", [""])
                schemas, _, qualified = self._place(subject)
                if found := schemas.by_id(int(number)):
                    return 200, _fields(found, serialized) | {"subject": qualified}
                return _problem(40403, "no schema")
            case "GET", ["schemas", "guids", guid]:
                found = self.guids.get(guid)
                return (200, _fields(found, serialized)) if found else _problem(40403, "no schema")
            case "GET", ["subjects", subject, "versions", "latest"]:
                return _version(subject, self.schemas.latest(subject), serialized)
            case "GET", ["subjects", subject, "versions", number]:
                schemas, name, qualified = self._place(subject, search=False)
                return _version(qualified, schemas.version(name, int(number)), serialized)
            case "POST", ["subjects", subject]:
                return _version(subject, self.schemas.find(subject, schema), serialized)
            case "POST", ["subjects", subject, "versions"]:
                return self._register(subject, schema)
            case "POST", ["compatibility", "subjects", subject, "versions", _]:
                if not self.schemas.latest(subject):
                    return _problem(40401, "no subject")
                return 200, {"is_compatible": not self.objections, "messages": self.objections}
            case "DELETE", ["subjects", subject] if subject in self.referenced:
                return _problem(42206, "One or more references exist to the schema")
            case "DELETE", ["subjects", subject] if self.schemas.latest(subject):
                self.schemas.delete_subject(subject)
                return 200, [1]
            case "DELETE", ["subjects", _]:
                return _problem(40401, "no subject")
        return _problem(404, "no such route")

    def _place(self, subject, search=True):
        """A subject's context, and its plain and qualified names."""
        for context, schemas in self.contexts.items():
            name = subject.removeprefix(f":{context}:")
            if name != subject or (search and schemas.latest(name)):
                return schemas, name, f":{context}:{name}"
        return self.schemas, subject, subject

    def _register(self, subject, schema):
        is_change = self.schemas.latest(subject) and not self.schemas.find(subject, schema)
        if is_change and self.objections:
            return _problem(409, "; ".join(self.objections))
        self.guids[_guid(schema)] = schema
        return 200, {"id": self.schemas.register(subject, schema), "guid": _guid(schema)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization = self.headers.get("Authorization")
        status, answer = self.server.registry.answer(self.command, self.path, body, authorization)
        content = msgspec.json.encode(answer)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        """Stays quiet."""


def _guid(schema):
    return str(uuid5(NAMESPACE_URL, schema.text))


def _problem(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


def _schema(body):
    references = tuple(Reference(**reference) for reference in body.get("references") or ())
    return Schema(body.get("schemaType") or "AVRO", body["schema"], references)


def _fields(schema, serialized):
    text = schema.text
    if serialized and schema.kind == "PROTOBUF" and " " in text:
        text = b64encode(parse_file("default", text)[0].SerializeToString()).decode()
    return {"schema": text, "schemaType": schema.kind, "references": schema.references}


def _version(subject, found, serialized):
    if found is None:
        return _problem(40401, "no subject")
    place = {"subject": subject, "id": found.id, "version": found.version}
    return 200, place | _fields(found.schema, serialized)
