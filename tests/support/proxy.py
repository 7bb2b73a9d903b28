"""A TCP proxy on loopback that can delay or lose traffic, and cut connections."""

import contextlib
import math
import queue
import socket
import threading
import time


class Proxy:
    def __init__(self, target):
        host, port = target.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.loses_replies = False
        # Seconds, in each direction.
        self.delay = 0
        self.bytes_a_second = math.inf
        self._replies = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self.connections += 1
                # Before `cut` can close them, since an error here would end the listening.
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, carries_replies):
        in_flight, sent_at = queue.SimpleQueue(), 0
        threading.Thread(target=self._deliver, args=(in_flight, sink), daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                with self._replies if carries_replies else contextlib.nullcontext():
                    pass
                if not (carries_replies and self.loses_replies):
                    sent_at = max(sent_at, time.monotonic()) + len(data) / self.bytes_a_second
                    in_flight.put((sent_at + self.delay, data))
        in_flight.put(None)

    def _deliver(self, in_flight, sink):
        with contextlib.suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def holding_replies(self):
        return self._replies

    def cut(self):
        sockets, self._sockets = self._sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self.loses_replies = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
