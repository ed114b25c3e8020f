"""A place on the loopback interface for Paddle's ranks to swap addresses.

Paddle's own `TCPStore` server listens on every interface, and has no setting against that. So all ranks are
clients of this one, which speaks the same commands. No tensor passes through it.
"""

from __future__ import annotations

import socketserver
import struct
import threading

from qconform.adapters.drivers.ranks import LOOPBACK, PATIENCE_SECONDS

_ADD, _GET, _CHECK, _SET, _WAIT = range(5)
_STOP_WAIT, _READY, _NOT_READY = 1, 2, 3


class Meeting(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Guest)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Guest(socketserver.StreamRequestHandler):
    server: Meeting

    def handle(self) -> None:
        try:
            while True:
                self.wfile.write(self._answer(self._number("i"), self._text()))
        except (struct.error, ConnectionError):  # the rank has ended
            return

    def _number(self, kind: str) -> int:
        return int(struct.unpack(kind, self.rfile.read(struct.calcsize(kind)))[0])

    def _text(self) -> bytes:
        return self.rfile.read(self._number("N"))

    def _answer(self, command: int, key: bytes) -> bytes:
        values, changed = self.server.values, self.server.changed
        with changed:
            changed.notify_all()  # waiters wake once the lock is free
            if command == _ADD:
                total = int(values.get(key, 0)) + self._number("q")
                values[key] = str(total).encode()
                return struct.pack("q", total)
            if command == _SET:
                values[key] = self._text()
                return b""
            if command == _GET:
                return struct.pack("N", len(values[key])) + values[key]
            if command == _CHECK:
                return struct.pack("i", _READY if key in values else _NOT_READY)
            if command == _WAIT and changed.wait_for(lambda: key in values, PATIENCE_SECONDS):
                return struct.pack("i", _STOP_WAIT)
        raise RuntimeError(f"store command {command} on {key!r} is not known, or timed out")
