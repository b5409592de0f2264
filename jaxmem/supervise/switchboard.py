"""The supervisor's end of the socket that every hooked process of a job connects to."""

import contextlib
import dataclasses
import json
import os
import secrets
import selectors
import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ..record.messages import Task

Event = dict[str, Any]


class Peer:
    def __init__(self, connection: socket.socket, pid: int) -> None:
        self.connection, self.pid = connection, pid
        self.pending = b""

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):
            line = json.dumps(message, default=dataclasses.asdict) + "\n"
            self.connection.sendall(line.encode(), socket.MSG_NOSIGNAL)


class Switchboard:
    """The name is abstract: it needs no disk, and goes away with this process."""

    def __init__(
        self, selector: selectors.BaseSelector, task: Task, on_event: Callable[[Event, Peer], None]
    ) -> None:
        self.name = f"jaxmem-{secrets.token_hex(12)}"
        self.peers: list[Peer] = []
        self._selector, self._task, self._on_event = selector, task, on_event
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.name)
        self._listener.listen(128)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def close(self) -> None:
        self._listener.close()
        for peer in self.peers:
            peer.connection.close()

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, user, _ = struct.unpack("3i", credentials)
        if user != os.geteuid():
            connection.close()
            return
        connection.settimeout(1)
        peer = Peer(connection, pid)
        self.peers.append(peer)
        self._selector.register(connection, selectors.EVENT_READ, partial(self._read, peer))
        peer.send(self._task)

    def _read(self, peer: Peer) -> None:
        chunk = b""
        with contextlib.suppress(OSError):
            chunk = peer.connection.recv(1 << 18)
        if not chunk:
            self._selector.unregister(peer.connection)
            self.peers.remove(peer)
            peer.connection.close()
        *lines, peer.pending = (peer.pending + chunk).split(b"\n")
        for line in lines:
            self._on_event(json.loads(line), peer)
