"""Under random options, data and calls, storing each frame once changes no byte."""

import random
import signal

import numpy as np
import pytest

from tests.support.processes import IS_LONG
from tests.support.records import assert_same_bits
from tests.support.stacks import Camera, assert_same_records, stacked
from tests.support.views import SPREAD

SEEDS = range(300 if IS_LONG else 8)
CALLS = 60


class Twins:
    """Two tables get the same calls. Only the second stores each frame once."""

    def __init__(self, client, seed, daemon=None):
        self.random = choose = random.Random(seed)
        self.daemon, self.is_sharded = daemon, len(client.shards()) > 1
        shape = choose.choice([(1, 6, 5), (5, 4, 1), (3, 4, 2), (24,), (2,), (40, 33)])
        self.look = {
            "shape": shape,
            "dtype": choose.choice(["uint8", "int16", "float32", "float64"]),
            "count": choose.choice([1, 2, 3, 4, 4, 9]),
            "axis": choose.randrange(-len(shape), len(shape)),
            "ends": choose.choice([0, 0.1, 0.5]),
            "noise": choose.choice([0, 0.1, 1]),
            "stills": choose.choice([0, 0.5]),
            "next_key": choose.choice(["next", "next", "next_obs"]),
        }
        self.cameras = [Camera([seed, number], **self.look) for number in range(len(SPREAD))]
        self.length = choose.choice([None, None, 1, 3])
        options = {
            "stream_capacity": choose.choice([3, 5, 16, 70]),
            "max_records": choose.choice([None, None, 9, 40]),
            "compression": choose.choice([None, {"obs": "lz4"}, {"obs": "zstd"}]),
            "slice_len": self.length,
            "seed": seed,
        }
        self.tables = [
            client.create_table(f"plain-{seed}", **options),
            client.create_table(f"once-{seed}", **options, **self._sharing()),
        ]
        self.views, self.writers = ["default"], []

    def _sharing(self):
        choose, look = self.random, self.look
        is_nested = look["next_key"] == "next"
        twin = ("next", "obs") if is_nested else "next_obs"
        next_of = choose.choice([{twin: "obs"}, True] if is_nested else [{twin: "obs"}])
        # A count of 1 is a wrong one that divides every axis.
        stack = {"obs": (choose.choice([look["count"]] * 4 + [1]), look["axis"])}
        both = {"next_of": next_of, "frame_stack": stack}
        return choose.choice([both, both, both, {"next_of": next_of}, {"frame_stack": stack}])

    def run(self):
        calls = [self.extend] * 6 + [self.append, self.route, self.sample, self.sample, self.read]
        calls += [self.reopen, self.alter, self.view, self.patch, self.forget]
        calls += [self.checkpoint, self.restart] if self.daemon else []
        self.reopen()
        self.extend()
        for _ in range(CALLS):
            self.random.choice(calls)()
            assert_same_records(*reversed(self.tables))
        self.close()

    def _write(self, method, *arguments):
        for writer in self.writers:
            getattr(writer, method)(*arguments)
            writer.flush()

    def _mask(self, *shape):
        """A step that is left out is one that the next does not continue."""
        if self.random.random() < 0.7:
            return None
        return np.random.default_rng(self.random.randrange(1 << 30)).random(shape) < 0.7

    def extend(self):
        count = self.random.choice([1, 2, 5, 11, 90])
        records = stacked([camera.steps(count) for camera in self.cameras])
        self._write("extend", records, self._mask(len(SPREAD), count))

    def append(self):
        self._write("append", stacked([c.step() for c in self.cameras]), self._mask(len(SPREAD)))

    def route(self):
        numbers = self.random.choices(range(len(SPREAD)), k=7)
        self._write("route", stacked([self.cameras[n].step() for n in numbers]), numbers)

    def close(self):
        for writer in self.writers:
            writer.close()

    def reopen(self):
        self.close()
        resume = self.random.random() < 0.5
        self.writers = [table.vector_writer(SPREAD, resume) for table in self.tables]

    def alter(self):
        changes = {"stream_capacity": self.random.choice([3, 4, 20, 100])}
        for table in self.tables:
            table.alter(evict=True, **changes)
            table.add_keys({"later": np.arange(5)})

    def view(self):
        options = self.random.choice(
            [
                {"slice_len": None},
                {"slice_len": 2, "fallback": "window"},
                {"slice_len": 3, "strict_length": False, "pad_output": True},
                {"episodes": True},
            ]
        )
        self.views.append(f"view-{len(self.views)}")
        for table in self.tables:
            table.view(self.views[-1], seed=len(self.views), **options)

    def patch(self):
        stream = self.random.choice(SPREAD)
        for table in self.tables:
            if len(handles := table.handles(stream, -2)):
                table.update(handles, {"action": np.full(len(handles), -1)})

    def forget(self):
        what, stream = self.random.random(), self.random.choice(SPREAD)
        self.close()
        for table in self.tables:
            if what < 0.3:
                table.clear()
            elif what < 0.6:
                table.drop_stream(stream)
            else:
                table.end_streams()
        self.reopen()

    def checkpoint(self):
        self.tables[0].client.checkpoint()

    def restart(self):
        self.close()
        self.daemon.stop(signal.SIGKILL)
        self.daemon.start()
        self.reopen()

    def read(self):
        start, stop = sorted(self.random.sample(range(-12, 0), 2))
        stream, keys = self.random.choice(SPREAD), self._keys()
        if self.tables[0].schema is not None:
            plain, once = (table.read(stream, start, stop, keys=keys) for table in self.tables)
            assert_same_bits(once, plain)

    def _keys(self):
        return self.random.choice([None, None, ["obs"], [self.look["next_key"]]])

    def sample(self):
        name = self.random.choice(self.views)
        views = [table.view(name) for table in self.tables]
        request, options = {"keys": self._keys()}, views[0].options
        if options.get("pad_output"):
            request["pad_value"] = self.random.choice([None, 7])
        is_single = "slice_len" not in options and not options.get("episodes")
        if is_single and self.look["next_key"] == "next":
            request["n_step"] = self.random.choice([None, 2, 5])
        can_plain, can_once = (view.can_sample(9) for view in views)
        assert can_once == can_plain
        if can_plain and self.is_sharded:
            self._check_against_reads(views[1].sample(9, keys=["obs"]))
        elif can_plain:
            plain, once = (view.sample(9, **request) for view in views)
            assert (once.streams, once.starts.tolist()) == (plain.streams, plain.starts.tolist())
            assert_same_bits(once.data, plain.data)

    def _check_against_reads(self, batch):
        """How a batch is split among shards depends on when their offers came."""
        places = zip(batch.streams, batch.starts.tolist(), batch.lengths.tolist(), strict=True)
        expected = [self.tables[0].read(name, at, at + n)["obs"] for name, at, n in places]
        real = batch.data["obs"][batch.handles["position"] >= 0]
        assert real.tobytes() == np.concatenate(expected).tobytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_on_one_daemon(client, seed):
    Twins(client, seed).run()


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_through_checkpoints_and_crashes(daemon, seed):
    Twins(daemon.start(), 1000 + seed, daemon).run()


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_over_shards(three_shards, seed):
    with three_shards.client() as client:
        Twins(client, 2000 + seed).run()
        for name in client.list_tables():
            client.drop_table(name)
