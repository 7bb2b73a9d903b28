"""Python's side of the limit: a bare second process that gathers into shared memory."""

import contextlib
import mmap
import os
import socket
import subprocess

import numpy as np

from replayring._transport.memfd import create_memfd
from tests.support.processes import BIN
from tests.support.records import leaves

_LINE_BYTES = 64


@contextlib.contextmanager
def limit(workload):
    """Yields a contender. Each of its batches overwrites the one before."""
    example = leaves(workload.records(0, 1))
    layout, size = {}, 0
    for key, leaf in example.items():
        layout[key] = (workload.batch_records, *leaf.shape[1:]), leaf.dtype, size
        size += -(-workload.batch_records * leaf.nbytes // _LINE_BYTES) * _LINE_BYTES
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    descriptors = theirs.detach(), create_memfd("batch")
    os.ftruncate(descriptors[1], size)
    memory = mmap.mmap(descriptors[1], size)
    held, episode = workload.records_held, workload.episode_length
    numbers = [*descriptors, held, episode, workload.slices, workload.length]
    numbers += [leaf.nbytes for leaf in example.values()]
    command = [BIN / "bench_limit", *map(str, numbers)]

    def sample():
        ours.send(b"?")
        if not ours.recv(1):
            raise EOFError("bench_limit has ended")
        return {
            key: np.ndarray(shape, dtype, memory, offset)
            for key, (shape, dtype, offset) in layout.items()
        }

    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=descriptors) as process, ours:
        for descriptor in descriptors:
            os.close(descriptor)
        for key in example:
            for part in workload.pieces(held):
                process.stdin.write(leaves(part)[key].data)
        process.stdin.close()
        yield sample, workload.check_leaves
