"""A DNS server on loopback, with a table of names that a test can change."""

import contextlib
import socket
import struct
import threading


class Dns(contextlib.AbstractContextManager):
    def __init__(self, names):
        self.names = names
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        threading.Thread(target=self._serve, daemon=True).start()

    def target(self, name, port):
        return f"dns://127.0.0.1:{self._socket.getsockname()[1]}/{name}:{port}"

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                query, asker = self._socket.recvfrom(512)
                self._socket.sendto(self._answer(query), asker)

    def _answer(self, query):
        labels, end = [], 12
        while size := query[end]:
            labels.append(query[end + 1 : end + 1 + size].decode().lower())
            end += 1 + size
        address = self.names.get(".".join(labels))
        wants_ipv4 = query[end + 1 : end + 3] == b"\0\1"
        records = []
        if address and wants_ipv4:
            records.append(struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address))
        header = struct.pack(">HHHHH", 0x8180 if address else 0x8183, 1, len(records), 0, 0)
        return b"".join([query[:2], header, query[12 : end + 5], *records])

    def __exit__(self, *exception):
        self._socket.close()
