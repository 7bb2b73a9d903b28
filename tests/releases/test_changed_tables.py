"""A released client goes on with a table that has views, other options and more keys."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.processes import ROOT
from tests.support.records import stored
from tests.support.views import SPREAD


@contextlib.contextmanager
def old_actor(release, address):
    """Yields a function that has it write the four values from `first`, and then sample."""
    command = [sys.executable, ROOT / "tests/releases/old_actor.py", address, *SPREAD]
    variables = os.environ | {"PYTHONPATH": str(release / "client/python")}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as process:

        def act(first):
            print(first, file=process.stdin, flush=True)
            seen = json.loads(process.stdout.readline())
            assert seen["source"].startswith(str(release))
            assert (seen["streams"], seen["updated"]) == (sorted(SPREAD), True)
            return seen["shape"], seen["keys"]

        yield act
    assert process.returncode == 0


@pytest.mark.parametrize("shards", [1, 3])
def test_it_writes_and_samples_through_every_change(release, start_shards, tmp_path, shards):
    cluster = start_shards(shards, folder=tmp_path)
    with old_actor(release, cluster.listed[0]) as act:
        assert act(0) == ([50, 2], ["next", "value"])
        table = cluster.client().table("t")
        view = table.view("queue", slice_len=4, fallback="none")
        assert act(4) == ([50, 2], ["next", "value"])
        table.alter(stream_capacity=100, slice_len=3)
        assert act(8) == ([50, 3], ["next", "value"])
        table.add_keys({"logp": np.float32(0.5)})
        assert act(12) == ([50, 3], ["logp", "next", "value"])
        # Its writer opens again, with what it was told before the changes.
        cluster.restart(shards - 1)
        assert act(16) == ([50, 3], ["logp", "next", "value"])
    with old_actor(release, cluster.listed[0]) as act:
        assert act(20) == ([50, 3], ["logp", "next", "value"])
    for stream in SPREAD:
        assert stored(table, stream) == list(range(24))
        assert table.read(stream)["logp"].tolist() == [0.5] * 24
    assert sorted(view.sample(18).starts.tolist()) == sorted([0, 4, 8, 12, 16, 20] * 3)
