"""The processes of a GRPO-like pipeline. Each notes what it does in one journal."""

import contextlib
import itertools
import json
import os
import random
import time

import numpy as np

import replayring

STORAGE = {
    "ragged": ["tokens"],
    "json": ["info"],
    "defaults": {"reward": -1},
    "next_of": {"next_obs": "obs"},
    "frame_stack": {"obs": 2},
}


def _stack(first):
    return [[first] * 4, [first + 1] * 4]


def group(number):
    """From one to four completions, with the reward that the scorer gives each."""
    size = 1 + number % 4
    return {
        "group": [number] * size,
        "tokens": [[number + i] * (1 + (number + i) % 7) for i in range(size)],
        "info": [{str(i): number} for i in range(size)],
        "obs": [_stack(number + i) for i in range(size)],
        "next_obs": [_stack(number + i + 1) for i in range(size)],
        "last": [i == size - 1 for i in range(size)],
        "reward": [number + i for i in range(size)],
    }


def _note(journal, *entry):
    """One write to a file that is open for appending, so lines are whole and in true order."""
    os.write(journal, json.dumps(entry).encode() + b"\n")


def _work():
    time.sleep(random.uniform(0, 0.03))


def _generate(table, journal, stream, first):
    writer = table.writer(stream)
    for number in itertools.count(first):
        _note(journal, "begun", None, [number])
        records = {key: leaf for key, leaf in group(number).items() if key != "reward"}
        writer.extend({key: leaf[:1] for key, leaf in records.items()})
        writer.flush(durable=True)
        _note(journal, "opened", None, [number])
        # A kill here cuts the group off.
        _work()
        if len(records["group"]) > 1:
            writer.extend({key: leaf[1:] for key, leaf in records.items()})
        writer.flush(durable=True)
        _note(journal, "written", None, [number])
        _work()


def _columns(batch):
    """Its groups' numbers, and what it should hold."""
    numbers = batch.data["group"][np.cumsum(batch.lengths) - 1].tolist()
    groups = [group(number) for number in numbers]
    return numbers, {key: [value for one in groups for value in one[key]] for key in groups[0]}


def _holds(batch, columns):
    return all([np.asarray(row).tolist() for row in batch.data[k]] == columns[k] for k in columns)


def _consume(view, journal, name):
    for call in itertools.count():
        call_id = f"{os.getpid()} {call}"
        _note(journal, "asking", name, [], call_id)
        batch = view.sample(3, at_least=1)
        numbers, expected = _columns(batch)
        patch = {"reward": expected.pop("reward")} if name == "default" else None
        is_sound = _holds(batch, expected)
        _note(journal, "served" if is_sound else "unsound", name, numbers, call_id)
        _work()
        if batch.ack(patch):
            _note(journal, "acknowledged", name, numbers)


def _change(table, journal, first):
    """It starts with the change that the one before it was killed in, and so finishes that."""
    for number in itertools.count(first):
        table.alter(stream_capacity=16 + min(number, 16), lease=0.3 + number % 2 / 10)
        table.add_keys({f"added-{number % 50}": number % 50})
        view = table.view("passing", episodes=True, fallback="epoch")
        with contextlib.suppress(replayring.Timeout, replayring.Unavailable):
            batch = view.sample(3, timeout=1)
            columns = _columns(batch)[1]
            added = {f"added-{number % 50}": [number % 50] * len(columns.pop("reward"))}
            if not _holds(batch, columns | added):
                _note(journal, "unsound", "passing", [number])
        # A drop whose reply was lost is sent again.
        with contextlib.suppress(replayring.NotFound):
            table.drop_view("passing")
        _note(journal, "changed", None, [number])
        _work()


def run(address, path, role, name, serial):
    """`name` is a generator's stream, or the view of a scorer or trainer."""
    journal = os.open(path, os.O_WRONLY | os.O_APPEND)
    random.seed(serial)
    client = replayring.Client(address, timeout=3600, shared_memory=serial % 2 == 0)
    table = client.table("rollouts")
    if role == "generator":
        _generate(table, journal, name, serial * 1_000_000)
    elif role == "changer":
        _change(table, journal, path.read_bytes().count(b'"changed"'))
    else:
        _consume(table.view(name), journal, name)
