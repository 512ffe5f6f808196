"""Reads a request into a statement, its data and its options."""

import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.parser import BytesParser
from email.policy import HTTP
from itertools import chain
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.types import Scope

from tailrace.config import Config
from tailrace.errors import LimitExceeded, Rejected
from tailrace.server.clickhouse.compression import decompressed, unpacked
from tailrace.warehouse.names import decode, encode
from tailrace.warehouse.session import Request, is_on
from tailrace.warehouse.syntax.lexer import data_start

_NOT_SETTINGS = frozenset(
    """query database default_format query_id user password quota_key stacktrace session_id
    session_timeout session_check close_session compress decompress buffer_size wait_end_of_query
    client_protocol_version enable_http_compression http_wait_end_of_query""".split()  # noqa: SIM905
)
_FROM_HEADERS = {
    "x-clickhouse-database": "database",
    "x-clickhouse-format": "default_format",
    "x-clickhouse-query-id": "query_id",
}
_OF_EXTERNAL_TABLES = ("_format", "_structure", "_types")
_NO_CHECKSUMS = "http_native_compression_disable_checksumming_on_decompress"
_QUERY_ID = re.compile(r"[ -~]{1,256}")
_GLANCE_BYTES = 1 << 14


class ExternalTable(NamedTuple):
    """A file of a multipart request, which the statement reads as a temporary table."""

    name: str
    structure: str
    format: str
    data: bytes


@dataclass(frozen=True)
class Call:
    sql: str
    request: Request
    options: Mapping[str, str]
    external: tuple[ExternalTable, ...]

    def flag(self, name: str) -> bool:
        return is_on(self.options.get(name, 0))


def headers_of(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): decode(value) for name, value in scope["headers"]}


def options_of(scope: Scope) -> dict[str, str]:
    """The URL's parameters, with a query id that is safe to send back in a header."""
    headers = headers_of(scope)
    options = {name: headers[header] for header, name in _FROM_HEADERS.items() if header in headers}
    text = decode(scope["query_string"])
    options |= parse_qsl(text, keep_blank_values=True, errors="surrogateescape")
    options["query_id"] = options.get("query_id") or str(uuid.uuid4())
    if not _QUERY_ID.fullmatch(options["query_id"]):
        raise Rejected("a query_id is up to 256 printable ASCII characters")
    return options


def read_call(scope: Scope, options: dict[str, str], raw: Iterator[bytes], config: Config) -> Call:
    headers = headers_of(scope)
    body = decompressed(raw, headers.get("content-encoding", "").strip().lower())
    if is_on(options.get("decompress", 0)):
        body = unpacked(body, verify=not is_on(options.get(_NO_CHECKSUMS, 0)))
    external: tuple[ExternalTable, ...] = ()
    if headers.get("content-type", "").startswith("multipart/form-data"):
        fields, files = _form(headers["content-type"], body, config.server.max_request_bytes)
        options = fields | options
        external = tuple(_external(name, data, options) for name, data in files.items())
    sql, data = _split(options.get("query", ""), body, config.warehouse.max_query_size)
    described = {table.name + suffix for table in external for suffix in _OF_EXTERNAL_TABLES}
    chosen = {n: v for n, v in options.items() if n not in _NOT_SETTINGS and n not in described}
    request = Request(
        query_id=options["query_id"],
        default_format=options.get("default_format") or "TabSeparated",
        native_revision=_revision(options.get("client_protocol_version") or "0"),
        database=options.get("database"),
        settings={n: v for n, v in chosen.items() if not n.startswith("param_")},
        parameters={
            n.removeprefix("param_"): v for n, v in chosen.items() if n.startswith("param_")
        },
        read_only=scope["method"] != "POST",
        data=data,
    )
    return Call(sql, request, options, external)


def _revision(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise Rejected(f"client_protocol_version must be a number, not {text[:40]!r}")
    return int(text)


def _split(query: str, body: Iterator[bytes], limit: int) -> tuple[str, Iterator[bytes]]:
    """The statement starts in the URL and goes on in the body. An INSERT's data is not held."""
    if data_start(query) == len(query):
        return query, body
    head = bytearray(encode(f"{query}\n") if query else b"")
    for enough in (_GLANCE_BYTES, 4 * limit + _GLANCE_BYTES):
        while len(head) < enough and (chunk := next(body, b"")):
            head += chunk
        text = decode(bytes(head[:enough]))
        start = data_start(text)
        # At the very end, the format's name may have been cut short.
        if start is not None and (start + 2 < len(text) or len(head) < enough):
            sql = text[:start]
            return sql, chain([bytes(head[len(encode(sql)) :])], body)
        if len(head) < enough:
            break
    return text, iter(())


def _form(
    content_type: str, body: Iterator[bytes], limit: int
) -> tuple[dict[str, str], dict[str, bytes]]:
    whole = bytearray(encode(f"Content-Type: {content_type}\r\n\r\n"))
    for chunk in body:
        whole += chunk
        if len(whole) > limit:
            hint = "see http.max_request_bytes"
            raise LimitExceeded(f"a multipart request may have at most {limit} bytes", hint=hint)
    fields, files = {}, {}
    for part in BytesParser(policy=HTTP).parsebytes(bytes(whole)).iter_parts():
        name, data = (
            part.get_param("name", header="content-disposition"),
            part.get_payload(decode=True),
        )
        if not isinstance(name, str) or not isinstance(data, bytes):
            raise Rejected("each part of a multipart request needs a name and a body")
        if part.get_filename() is None:
            fields[name] = decode(data)
        else:
            files[name] = data
    return fields, files


def _external(name: str, data: bytes, options: Mapping[str, str]) -> ExternalTable:
    structure = options.get(f"{name}_structure")
    if not structure and (types := options.get(f"{name}_types")):
        structure = ", ".join(f"_{at} {type}" for at, type in enumerate(types.split(","), 1))
    if not structure:
        raise Rejected(f"the external table {name} needs the parameter {name}_structure")
    return ExternalTable(name, structure, options.get(f"{name}_format", "TabSeparated"), data)
