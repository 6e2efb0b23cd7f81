"""The workers' event loop."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvloop

_MOST_ACCEPTED = 512  # in one turn. More clears a queue of connections sooner, and holds requests up for longer.


class Loop(uvloop.Loop):
    """uvloop accepts one connection a turn, and this accepts all that wait.

    Under overload a turn is long, so new connections, a health check's among them, would otherwise queue for seconds.
    """

    async def create_server(  # type: ignore[override]
        self, protocol_factory: Callable[[], asyncio.Protocol], *, sock: socket.socket, **options: Any
    ) -> asyncio.AbstractServer:
        opening: set[asyncio.Task[Any]] = set()  # the loop itself does not keep a task alive

        def accept_the_rest() -> None:
            with suppress(OSError):  # none is left, or the socket has closed
                for _ in range(_MOST_ACCEPTED):
                    opening.add(task := self.create_task(open_connection(sock.accept()[0])))
                    task.add_done_callback(opening.discard)

        async def open_connection(accepted: socket.socket) -> None:
            with suppress(OSError):  # its client has gone
                await self.connect_accepted_socket(protocol_factory, accepted)

        def first_protocol() -> asyncio.Protocol:
            self.call_soon(accept_the_rest)
            return protocol_factory()

        sock.setblocking(False)
        return await super().create_server(first_protocol, sock=sock, **options)
