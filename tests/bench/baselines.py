"""gRPC with nothing behind it, and the measurements that C++ and Go programs make."""

import contextlib
import subprocess
from collections import defaultdict

import grpc

from tests.support.processes import BIN


@contextlib.contextmanager
def bare_server():
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [BIN / "bench_peer", "serve"], stdin=pipe, stdout=pipe, text=True
    ) as peer:
        yield peer.stdout.readline().strip()


def bare_call(address, size):
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_retries", 0),
        ("grpc.enable_http_proxy", 0),
    ]
    get = grpc.insecure_channel(address, options).unary_unary("/bare/Get")
    return lambda: get(str(size).encode())


def peer_times(*arguments, program="bench_peer"):
    output = subprocess.run([BIN / program, *arguments], check=True, stdout=subprocess.PIPE)
    times = defaultdict(list)
    for line in output.stdout.decode().splitlines():
        name, seconds = line.split()
        times[name].append(float(seconds))
    return times
