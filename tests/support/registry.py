"""A small Schema Registry on loopback, which speaks enough of the REST API for real clients."""

import json
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec

from tailrace.formats import MemoryRegistry, Schema
from tailrace.formats.protobuf.parser import parse_file
from tailrace.formats.registry.interface import Reference


class RegistryServer:
    """`with RegistryServer() as server:` serves `server.schemas` at `server.url`."""

    def __init__(self, user_info=None, tls=None):
        self.schemas = MemoryRegistry()
        self.failing_with = None
        """An HTTP status to give to every request."""
        self.objections = []
        """Why any change of an existing subject is incompatible."""
        self.requests = 0
        self._authorization = user_info and f"Basic {b64encode(user_info.encode()).decode()}"
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.registry = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, method, target, body, authorization):
        self.requests += 1
        if self.failing_with:
            return _problem(self.failing_with, "failing on purpose")
        if self._authorization and authorization != self._authorization:
            return _problem(401, "Unauthorized")
        url = urlsplit(target)
        serialized = parse_qs(url.query).get("format") == ["serialized"]
        schema = _schema(json.loads(body)) if body else None
        match method, [unquote(step) for step in url.path.strip("/").split("/")]:
            case "GET", ["schemas", "ids", number]:
                found = self.schemas.by_id(int(number))
                return (200, _fields(found, serialized)) if found else _problem(40403, "no schema")
            case "GET", ["subjects", subject, "versions", "latest"]:
                return _version(subject, self.schemas.latest(subject), serialized)
            case "GET", ["subjects", subject, "versions", number]:
                return _version(subject, self.schemas.version(subject, int(number)), serialized)
            case "POST", ["subjects", subject]:
                return _version(subject, self.schemas.find(subject, schema), serialized)
            case "POST", ["subjects", subject, "versions"]:
                return self._register(subject, schema)
            case "POST", ["compatibility", "subjects", subject, "versions", _]:
                if not self.schemas.latest(subject):
                    return _problem(40401, "no subject")
                return 200, {"is_compatible": not self.objections, "messages": self.objections}
            case "DELETE", ["subjects", subject] if self.schemas.latest(subject):
                self.schemas.delete_subject(subject)
                return 200, [1]
            case "DELETE", ["subjects", _]:
                return _problem(40401, "no subject")
        return _problem(404, "no such route")

    def _register(self, subject, schema):
        is_change = self.schemas.latest(subject) and not self.schemas.find(subject, schema)
        if is_change and self.objections:
            return _problem(409, "; ".join(self.objections))
        return 200, {"id": self.schemas.register(subject, schema)}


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
