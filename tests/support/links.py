"""A link from a node to a test's own Kafka or ZooKeeper, which the test can cut."""

import asyncio
from contextlib import closing, suppress
from functools import partial
from threading import Thread

HOST = "127.0.0.1"


class Link:
    """A TCP proxy on loopback. While it is cut it passes nothing, and afterwards all that it held."""

    def __init__(self, server):
        self._loop = asyncio.new_event_loop()
        self._whole = asyncio.Event()
        self._whole.set()
        self._servers = {
            port: self._loop.run_until_complete(
                asyncio.start_server(partial(self._join, port), HOST, 0)
            )
            for port in getattr(server, "ports", [server.port])
        }
        self._ports = {port: s.sockets[0].getsockname()[1] for port, s in self._servers.items()}
        self.address = ",".join(f"{HOST}:{port}" for port in self._ports.values())
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self):
        self._loop.call_soon_threadsafe(self._whole.clear)

    def mend(self):
        self._loop.call_soon_threadsafe(self._whole.set)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _shut(self):
        for server in self._servers.values():
            server.close()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _join(self, port, from_node, to_node):
        with closing(to_node), suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(HOST, port)
            await asyncio.gather(self._pass(from_node, to_server), self._pass(from_server, to_node))

    async def _pass(self, reader, writer):
        """Both protocols put a length before each message."""
        # A broker tells its clients where it listens, which would lead them around the link.
        swaps = [
            [HOST.encode() + port.to_bytes(4) for port in pair] for pair in self._ports.items()
        ]
        with closing(writer):
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    length = await reader.readexactly(4)
                    message = await reader.readexactly(int.from_bytes(length))
                    await self._whole.wait()
                    for direct, through in swaps:
                        message = message.replace(direct, through)
                    writer.write(length + message)
                    await writer.drain()
            await self._whole.wait()
