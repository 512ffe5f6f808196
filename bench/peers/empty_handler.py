"""The ceiling for lookups: Tailrace's HTTP server with a handler that only reads the request."""

import asyncio

from starlette.types import Receive, Scope, Send

from tailrace.config.server import ServerSettings
from tailrace.server.ports import Port


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"[]\n"})


async def main() -> None:
    port = Port(ServerSettings(), 0, "")
    await port.serve(app)
    print(port.url, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
