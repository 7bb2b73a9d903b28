"""Runs a command in a network with only loopback. It needs neither root nor iproute2."""

import fcntl
import os
import socket
import struct
import sys

IN_OWN_NETWORK = ("unshare", "-rn", sys.executable, "-I", "-S", __file__)
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execvp(sys.argv[1], sys.argv[1:])
