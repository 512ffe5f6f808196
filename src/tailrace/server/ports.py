"""Claims a port, serves an application on it with Granian, and closes idle connections."""

import asyncio
import errno
import os
import re
import socket
import ssl
import struct
import sys
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from granian.constants import Interfaces, SSLProtocols
from granian.http import HTTP1Settings, HTTP2Settings
from granian.log import LogLevels
from granian.server.embed import Server
from starlette.types import ASGIApp

from tailrace.config.server import ServerSettings
from tailrace.errors import ConfigError

_LOGGING = {"handlers": {}, "loggers": {"_granian": {"propagate": True}}}
_MAX_HEADER_BYTES = 1 << 20
_MAX_STREAMS = 2048
# ksqlDB's Java client ignores flow control, and sends a row a frame. Granian ends a connection
# whose unread frames, at 256 bytes each, fill half its window: here, past 131,072 of them.
_CONNECTION_WINDOW_BYTES, _STREAM_WINDOW_BYTES = 64 << 20, 16 << 20
_PRIVATE_KEY = re.compile(rb"-----BEGIN (\w+ )?PRIVATE KEY-----([^-]*)")
# The object identifiers, in DER, of RSA and of P-256, P-384 and Ed25519.
_RSA = bytes.fromhex("06092a864886f70d010101")
_CURVES = tuple(map(bytes.fromhex, ("06082a8648ce3d030107", "06052b81040022", "06032b6570")))
_RSA_KEY_BYTES = (1205, 1780, 2360)
"""About what keys of 2,048, 3,072 and 4,096 bits take, with or without a PKCS #8 wrapper."""

_GRACE_SECONDS = 2
"""Lets an idle stream end first, with an error that says why."""
_SILENCE = struct.Struct("44xI4xI")
"""From Linux's `tcp_info`: milliseconds since data was last sent, and last received."""


class Port:
    """Holds its address from the start, because Granian would silently share a taken one."""

    def __init__(self, settings: ServerSettings, number: int, flag: str) -> None:
        self._settings = settings
        self._claim = _claim(settings.host, number, flag)
        self._address, self.number = self._claim.getsockname()[:2]

    @property
    def url(self) -> str:
        scheme = "https" if self._settings.tls_certificate else "http"
        host = self._settings.host
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self.number}"

    async def serve(self, app: ASGIApp) -> None:
        """Returns once connections are accepted."""
        self._server = self._granian(app)
        self.close()
        self._serving = asyncio.create_task(self._server.serve())
        while not await self._accepts():
            if self._serving.done():
                raise ConfigError(f"cannot listen at {self.url}: {self._serving.exception()}")
            await asyncio.sleep(0.005)

    def stop(self) -> None:
        """Stops accepting connections. Requests under way go on."""
        self._server.stop()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self._claim.close()

    async def _accepts(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(self._address, self.number)
        except OSError:
            return False
        writer.close()
        return True

    def _granian(self, app: ASGIApp) -> Server:
        settings = self._settings
        return Server(
            app,
            address=self._address,
            port=self.number,
            interface=Interfaces.ASGINL,
            backlog=4096,
            backpressure=settings.max_connections,
            http1_settings=HTTP1Settings(
                # Granian also applies this one to a connection between two requests.
                header_read_timeout=settings.idle_timeout_seconds * 1000,
                max_buffer_size=_MAX_HEADER_BYTES,
            ),
            http2_settings=HTTP2Settings(
                max_concurrent_streams=_MAX_STREAMS,
                max_headers_size=_MAX_HEADER_BYTES,
                initial_connection_window_size=_CONNECTION_WINDOW_BYTES,
                initial_stream_window_size=_STREAM_WINDOW_BYTES,
            ),
            log_level=LogLevels.error,
            log_dictconfig={**_LOGGING},
            ssl_cert=settings.tls_certificate,
            ssl_key=settings.tls_key,
            ssl_protocol_min=SSLProtocols.tls12,
        )


def check_tls(settings: ServerSettings) -> None:
    certificate, key = settings.tls_certificate, settings.tls_key
    if certificate is None and key is None:
        return
    if certificate is None or key is None:
        raise ConfigError("TLS needs both tls.certificate and tls.key")

    def refuse_encrypted() -> str:
        # Granian aborts the process on the ciphers that it does not know.
        raise ConfigError(f"{key} is encrypted", hint="decrypt it with `openssl pkey`")

    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key, refuse_encrypted)
    except ssl.SSLError as error:
        cause = error.reason or "they are not PEM files"
        raise ConfigError(f"cannot use {certificate} with {key} for TLS: {cause}") from None
    except OSError as error:
        raise ConfigError(f"cannot read {certificate} or {key}: {error.strerror}") from None
    if not _is_usable(key):
        hint = "use RSA of 2,048, 3,072 or 4,096 bits, P-256, P-384 or Ed25519"
        raise ConfigError(f"{key} is a kind of key that TLS cannot use here", hint=hint)


def _is_usable(key: Path) -> bool:
    """Granian panics on a key that OpenSSL takes and rustls does not."""
    found = _PRIVATE_KEY.search(key.read_bytes())
    encoded = b64decode(found[2]) if found else b""
    if found and (found[1] == b"RSA " or _RSA in encoded[:32]):
        return any(abs(len(encoded) - size) < 40 for size in _RSA_KEY_BYTES)
    return any(name in encoded for name in _CURVES)


def _claim(host: str, number: int, flag: str) -> socket.socket:
    claim = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        # Reuse lets a restart past its old connections. Turning it off again keeps others out.
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, number != 0)
        claim.bind((host, number))
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
    except (OSError, OverflowError) as error:
        claim.close()
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise PortTaken(
                f"port {number} is already in use; choose another with {flag}"
            ) from None
        cause = error.strerror if isinstance(error, OSError) else "a port is at most 65535"
        raise ConfigError(f"cannot listen on {host} port {number}: {cause}") from None
    return claim


class PortTaken(ConfigError):
    """Something else is listening there."""


async def close_idle_connections(ports: Collection[int], idle_seconds: int) -> None:
    """Runs until it is cancelled. Granian never closes HTTP/2 ones, so this asks the kernel."""
    while sys.platform == "linux":
        await asyncio.sleep(min(60, idle_seconds / 2))
        await asyncio.to_thread(_sweep, ports, (idle_seconds + _GRACE_SECONDS) * 1000)


def _sweep(ports: Collection[int], limit_ms: int) -> None:
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            # The descriptor is only borrowed. Closing a copy of one could release a file's locks.
            borrowed = socket.socket(fileno=int(name))
            try:
                if _silence_ms(borrowed, ports) > limit_ms:
                    borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()


def _silence_ms(candidate: socket.socket, ports: Collection[int]) -> int:
    """0 for anything but a connection that one of the ports accepted."""
    if candidate.family not in (socket.AF_INET, socket.AF_INET6):
        return 0
    if candidate.getsockname()[1] not in ports:
        return 0
    if candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        return 0
    info = candidate.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SILENCE.size)
    return int(min(_SILENCE.unpack(info)))
