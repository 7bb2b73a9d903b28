"""A program for a released client: an actor and learner that knows only the table's first form.

Usage: old_actor.py ADDRESS STREAM... For each line of input it writes four records to each stream,
samples, and prints what it got.
"""

import json
import sys

import numpy as np

import replayring


def main(address, streams):
    client = replayring.Client(address, timeout=20)
    record = {"value": 0, "next": {"done": np.zeros(1, bool)}}
    table = client.create_table("t", stream_capacity=8, slice_len=2, schema=record)
    with table.vector_writer(streams, resume=True) as writer:
        for line in sys.stdin:
            for value in range(int(line), int(line) + 4):
                done = np.zeros((len(streams), 1), bool)
                writer.append({"value": np.full(len(streams), value), "next": {"done": done}})
            writer.flush()
            batch = table.sample(50)
            seen = {
                "source": replayring.__file__,
                "shape": batch.data["value"].shape,
                "keys": sorted(batch.data),
                "streams": sorted(set(batch.streams)),
                "updated": table.update(batch.handles, {"value": batch.data["value"]})
                .updated.all()
                .item(),
            }
            print(json.dumps(seen), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
