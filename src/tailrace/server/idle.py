"""Closes connections that carry nothing. Granian never does for HTTP/2, so we ask the kernel."""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import Collection
from contextlib import suppress

_GRACE_SECONDS = 2
"""Lets an idle stream end first, with an error that says why."""
_SILENCE = struct.Struct("44xI4xI")
"""From Linux's `tcp_info`: milliseconds since data was last sent, and last received."""


async def close_idle_connections(ports: Collection[int], idle_seconds: int) -> None:
    """Runs until it is cancelled."""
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
