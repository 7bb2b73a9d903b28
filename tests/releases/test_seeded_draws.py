"""A seed gives the batches that it gave in the first release.

`python -m tests.releases.test_seeded_draws`, with that release's daemon in REPLAYRING_DAEMON,
prints the digests.
"""

import hashlib
import random

import numpy as np
import pytest

import replayring

PRIORITY = {"fallback": "priority"}
CASES = {
    "transitions": ({}, "9af376d8128d7bab"),
    "trajectory": ({"slice_len": 4, "span": 2, "strict_length": False}, "ba8d778ac37b7d2a"),
    "window": ({"slice_len": 4, "fallback": "window", "max_records": 700}, "d5bebe9a310bc889"),
    "priority": ({"slice_len": 3, "max_records": 900} | PRIORITY, "e1d10c721480b39e"),
    "prioritized transitions": ({"priority_key": "value"} | PRIORITY, "f16516a59364d4fe"),
}


def digest_of_draws(client, options):
    """Through growth, eviction, gaps, updates, a dropped stream, a clear, and large batches."""
    table = client.create_table("seeded", stream_capacity=500, seed=7, **options)
    dice, digest = random.Random(1), hashlib.sha256()
    for step in range(40):
        count = dice.choice([9, 30, 100, 700])
        done = [dice.random() < 0.1 for _ in range(count)]
        with table.writer(dice.choice("abcd"), resume=dice.random() < 0.7) as writer:
            writer.extend({"value": np.arange(count) % 17, "next": {"done": done}})
        batch = table.sample(dice.choice([5, 50, 5000]))
        digest.update(
            repr(batch.streams).encode() + batch.starts.tobytes() + batch.lengths.tobytes()
        )
        if options.get("fallback") == "priority":
            digest.update(batch.weights.tobytes())
            table.update_priorities(
                batch.handles.ravel()[:5], [dice.random() * 9 for _ in range(5)]
            )
        if step == 15:
            table.drop_stream(batch.streams[0])
        if step == 25:
            table.clear()
    client.drop_table("seeded")
    return digest.hexdigest()[:16]


@pytest.mark.parametrize(("options", "digest"), CASES.values(), ids=CASES)
def test_a_seed_draws_as_it_did(client, options, digest):
    assert digest_of_draws(client, options) == digest


if __name__ == "__main__":
    with replayring.LocalServer() as server:
        for name, (options, _) in CASES.items():
            print(name, digest_of_draws(replayring.Client(server.address), options))
