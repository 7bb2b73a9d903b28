"""A plain socket that sends or takes bytes and does nothing else: the limit of any network path."""

import contextlib
import multiprocessing
import socket
import struct

_REQUEST = struct.Struct("<QQ")


def _receive(connection, buffer, size):
    while size:
        size -= connection.recv_into(buffer, min(size, len(buffer)), socket.MSG_WAITALL)


def _send(connection, buffer, size):
    for sent in range(0, size, len(buffer)):
        connection.sendall(buffer[: size - sent])


def _serve(listener):
    connection, buffer = listener.accept()[0], memoryview(bytearray(b"x") * (16 << 20))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while request := connection.recv(_REQUEST.size, socket.MSG_WAITALL):
        inward, outward = _REQUEST.unpack(request)
        _receive(connection, buffer[: 1 << 20], inward)
        _send(connection, buffer, outward)


@contextlib.contextmanager
def raw_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=[listener])
        process.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def raw_exchange(address):
    """Returns a function that sends some bytes, and then receives some."""
    connection = socket.create_connection(tuple(address.split(":")))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    buffer = memoryview(bytearray(b"x") * (16 << 20))

    def exchange(send, receive):
        connection.sendall(_REQUEST.pack(send, receive))
        _send(connection, buffer[: 1 << 20], send)
        _receive(connection, buffer, receive)

    return exchange
