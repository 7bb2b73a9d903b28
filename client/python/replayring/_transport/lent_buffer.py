"""Memory that this process and a daemon on its host both map."""

from __future__ import annotations

import contextlib
import mmap
import os
import socket
import sys

from replayring._base.fork import is_forked
from replayring._transport.memfd import F_ADD_SEALS, F_SEAL_SHRINK, HAS_MEMFD, create_memfd
from replayring.v1.service_pb2 import ShareMemoryResponse

IS_POSSIBLE = HAS_MEMFD


class LentBuffer:
    """A memfd that the daemon maps too, until the socket that carried it is closed.

    Raises OSError if the daemon is elsewhere, or does not take it within a second.
    """

    def __init__(self, size: int, invitation: ShareMemoryResponse) -> None:
        import fcntl

        self.size, self.serial = size, 0
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(1)
        self.socket.connect(f"\0replayring-{invitation.socket}")
        file = create_memfd("replayring-batch")
        try:
            os.posix_fallocate(file, 0, size)
            self.memory = mmap.mmap(file, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
            fcntl.fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK)
            socket.send_fds(self.socket, [invitation.secret], [file])
        finally:
            os.close(file)
        if len(answer := self.socket.recv(8)) != 8:
            raise ConnectionRefusedError("the daemon did not take the buffer")
        self.id = int.from_bytes(answer, "little")

    def __del__(self) -> None:
        if hasattr(self, "socket") and not sys.is_finalizing():
            # Closing alone would not end a connection that a forked child has too.
            with contextlib.suppress(OSError):
                if not is_forked():
                    self.socket.shutdown(socket.SHUT_RDWR)
            self.socket.close()
