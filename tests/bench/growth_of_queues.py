"""Whether the daemon's work grows faster than the views, episodes, tokens and leases.

It goes by the daemon's CPU time, which leaves out the client and the disk.
"""

import contextlib
import ctypes
import tempfile
import time

import numpy as np

import replayring
from tests.support.processes import resident_bytes
from tests.support.stub import Stub

USUAL = {"views": 6, "episodes": 20_000, "tokens": 100, "leases": 200}
STREAMS, PIECES = 10, 20
QUEUE = {"episodes": True, "fallback": "none", "lease": 600}
KINDS = [QUEUE | {"after": "default"}, {"episodes": True, "fallback": "epoch"}, {"slice_len": 2}]
# A step that is exactly linear comes out on either side of 10.
MOST = 15


def _cpu_seconds(server):
    """Of all its threads. /proc counts in steps of 10 ms."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


class _Job:
    """Episodes of two records go through a leased queue, in `leases` batches."""

    def __init__(self, views, episodes, tokens, leases):
        self.views, self.episodes, self.tokens, self.leases = views, episodes, tokens, leases
        self.costs = {}
        with tempfile.TemporaryDirectory() as folder:
            with self._daemon(folder) as client:
                idle = resident_bytes(self.server.process.pid)
                self._consume(self._fill(client))
                self.costs["memory"] = resident_bytes(self.server.process.pid, "VmHWM") - idle
                self.server.process.kill()
            with self._daemon(folder) as client:
                self._inspect(self._recovered(client, "recovery from the log"))
            with self._daemon(folder) as client:
                self._recovered(client, "from a checkpoint")

    @contextlib.contextmanager
    def _daemon(self, folder):
        with (
            replayring.LocalServer("--data-dir", folder) as self.server,
            replayring.Client(self.server.address) as client,
        ):
            yield client

    def _recovered(self, client, step):
        table = client.table("t")
        assert table.stats().finished == self.episodes
        self.costs[step] = _cpu_seconds(self.server)
        return table

    @contextlib.contextmanager
    def _step(self, name):
        before = _cpu_seconds(self.server)
        yield
        self.costs[name] = _cpu_seconds(self.server) - before

    def _fill(self, client):
        shape = (STREAMS, 2 * self.episodes // STREAMS // PIECES)
        offsets = np.arange(np.prod(shape) + 1) * self.tokens
        piece = {
            "tokens": replayring.Ragged(np.ones(offsets[-1], np.int32), offsets, shape),
            "next": {"done": np.resize([False, True], shape), "reward": np.ones(shape)},
        }
        table = client.create_table(
            "t", stream_capacity=shape[1] * PIECES, ragged=["tokens"], **QUEUE
        )
        for number in range(1, self.views):
            table.view(str(number), **KINDS[number % len(KINDS)])
        with self._step("writes"), table.vector_writer(list(map(str, range(STREAMS)))) as writer:
            for _ in range(PIECES):
                writer.extend(piece)
        return table

    def _consume(self, table):
        """With a stub, since a client would renew the leases when it likes."""
        fields = {"table": "t", "accepts_lease": True, "accepts_ragged": True}
        size = self.episodes // self.leases
        with Stub(self.server.address) as stub:

            def lease_all():
                return [
                    stub.Sample(slices=size, **fields).slices.receipt for _ in range(self.leases)
                ]

            with self._step("samples"):
                receipts = b"".join(lease_all())
            with self._step("renewals"):
                for _ in range(20):
                    assert not stub.Renew(table="t", receipt=receipts).ended
            table.alter(lease=0.001)
            with self._step("expiry"):
                stub.Renew(table="t", receipt=receipts)
                time.sleep(0.02)
                assert stub.Renew(table="t", receipt=receipts).ended == receipts
            table.alter(lease=600)
            receipts = lease_all()
            with self._step("acks"):
                for first in range(0, self.leases, 10):
                    assert table.ack(b"".join(receipts[first : first + 10]))

    def _inspect(self, table):
        with self._step("`episodes()`"):
            assert len(table.episodes(total=("next", "reward"))) == self.episodes
        with self._step("stats"):
            for _ in range(100):
                table.stats()
        with self._step("checkpoint"):
            table.client.checkpoint()


def growth(report, *_):
    usual = _Job(**USUAL).costs
    for name, count in USUAL.items():
        more = _Job(**USUAL | {name: 10 * count}).costs
        row = f"{10 * count:,} {name} against {count:,}"
        for step, cost in more.items():
            ratio = cost / usual[step]
            report.cell(row, step, f"{ratio:.1f}x", None if ratio <= MOST else f"≤ {MOST}", False)
