"""A client of the local channel that is made from docs/protocol.md alone, and can misbehave."""

import contextlib
import fcntl
import mmap
import os
import socket
import struct
from typing import NamedTuple

import grpc

from replayring._transport.memfd import F_ADD_SEALS, F_SEAL_SHRINK, create_memfd
from replayring.v1 import service_pb2 as pb

CODES = {code.value[0]: code.name for code in grpc.StatusCode}


class Reply(NamedTuple):
    code: str
    body: bytes
    is_last: bool = False

    @property
    def reason(self):
        return self.body.partition(b"\n")[0].decode()


def serialized(body):
    return body if isinstance(body, bytes) else body.SerializeToString()


def frame(name, body=b"", is_lent=0):
    body = serialized(body)
    return struct.pack("<IHH", len(body), len(name), is_lent) + name.encode() + body


def lent_frame(name, buffer, offset, size):
    return frame(name, struct.pack("<QQQ", buffer, offset, size), 1)


class RawConnection(socket.socket):
    def __init__(self, name):
        super().__init__(socket.AF_UNIX)
        self.connect(f"\0replayring-{name}")
        self.settimeout(30)

    def _read(self, size):
        received = bytearray()
        with contextlib.suppress(ConnectionResetError):
            while len(received) < size and (more := self.recv(size - len(received))):
                received += more
        return bytes(received)

    def reply(self):
        """None at the end of the connection."""
        if not (header := self._read(8)):
            return None
        size, code, is_last = struct.unpack("<IHH", header)
        return Reply(CODES[code], self._read(size), bool(is_last))

    def call(self, name, body=b""):
        self.sendall(frame(name, body))
        return self.reply()

    def finish(self):
        """Half-closes, and returns the replies that are left."""
        self.shutdown(socket.SHUT_WR)
        return list(iter(self.reply, None))

    def flood(self, frames):
        """Sends them again and again, without reading, until the daemon takes no more."""
        self.settimeout(0.5)
        with contextlib.suppress(TimeoutError):
            for _ in range((64 << 20) // len(frames)):
                self.sendall(frames)
            raise AssertionError("the daemon buffers without a bound")
        self.settimeout(30)


class RawChannel(contextlib.ExitStack):
    """Closes the connections and buffers that it has made."""

    def __init__(self, address, token=None):
        super().__init__()
        self.address = address
        answer = self.over_grpc("OpenLocalChannel", [b""], token)
        self.invitation = pb.OpenLocalChannelResponse.FromString(answer[0].body)

    def over_grpc(self, name, requests, token=None, shard=None):
        """The replies, and an error as the channel would put it."""
        headers = {"authorization": token and f"Bearer {token}", "replayring-shard": shard}
        replies = []
        with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
            call = channel.stream_stream(f"/replayring.v1.ReplayService/{name}")
            try:
                given = [header for header in headers.items() if header[1]]
                for body in call(map(serialized, requests), 30, given):
                    replies.append(Reply("OK", body))
            except grpc.RpcError as error:
                reason = dict(error.trailing_metadata()).get("replayring-reason", "")
                replies.append(Reply(error.code().name, f"{reason}\n{error.details()}".encode()))
        return replies

    def stranger(self):
        return self.enter_context(RawConnection(self.invitation.socket))

    def connect(self, token=None):
        connection = self.stranger()
        assert connection.call("Hello", self.invitation.ticket) == Reply(
            "OK", self.invitation.proof
        )
        if token:
            connection.sendall(frame("Token", f"Bearer {token}".encode()))
        return connection

    def lend(self, size):
        """Returns the buffer's id and its memory."""
        lender = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        lender.connect(f"\0replayring-{self.invitation.buffers.socket}")
        with open(create_memfd("raw-channel"), "rb") as file:
            os.posix_fallocate(file.fileno(), 0, size)
            memory = self.enter_context(mmap.mmap(file.fileno(), size))
            fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK)
            socket.send_fds(lender, [self.invitation.buffers.secret], [file.fileno()])
        return int.from_bytes(lender.recv(8), "little"), memory
