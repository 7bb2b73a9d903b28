"""The processes of a GRPO-like pipeline. Each notes what it does in one journal."""

import itertools
import json
import os
import random
import time

import numpy as np

import replayring


def group(number):
    """From one to four completions, with the reward that the scorer gives each."""
    size = 1 + number % 4
    return {
        "group": [number] * size,
        "tokens": [[number + i] * (1 + (number + i) % 7) for i in range(size)],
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


def _consume(view, journal, name):
    for call in itertools.count():
        call_id = f"{os.getpid()} {call}"
        _note(journal, "asking", name, [], call_id)
        batch = view.sample(3, at_least=1)
        numbers = batch.data["group"][np.cumsum(batch.lengths) - 1].tolist()
        groups = [group(number) for number in numbers]
        expected = {key: [value for one in groups for value in one[key]] for key in groups[0]}
        patch = {"reward": expected.pop("reward")} if name == "default" else None
        is_sound = all([row.tolist() for row in batch.data[k]] == expected[k] for k in expected)
        _note(journal, "served" if is_sound else "unsound", name, numbers, call_id)
        _work()
        if batch.ack(patch):
            _note(journal, "acknowledged", name, numbers)


def run(address, path, role, name, serial):
    """`name` is a generator's stream, or the view of a scorer or trainer."""
    journal = os.open(path, os.O_WRONLY | os.O_APPEND)
    random.seed(serial)
    client = replayring.Client(address, timeout=3600, shared_memory=serial % 2 == 0)
    table = client.table("rollouts")
    if role == "generator":
        _generate(table, journal, name, serial * 1_000_000)
    else:
        _consume(table.view(name), journal, name)
