"""For tests of views, on one daemon or three shards."""

import pickle

from tests.support.records import steps, write

# On three shards, these go to shards 0, 1 and 2.
SPREAD = ["env-2", "env-6", "env-0"]


def spread(table, *counts, first=0):
    """Writes a stream on each shard. The values of stream i count from 1000 i + `first`."""
    for number, count in enumerate(counts):
        if count:
            write(table, steps(count, 1000 * number + first), SPREAD[number], resume=True)
    return table


def spread_values(*counts, step=1):
    return [1000 * i + value for i, count in enumerate(counts) for value in range(0, count, step)]


def firsts(*batches):
    """The value of each slice's first record, where all slices are equally long."""
    return [v for b in batches for v in b.data["value"].reshape(len(b), -1)[:, 0].tolist()]


def stranger(thing):
    """A table or view as another process has it, with a client of its own."""
    return pickle.loads(pickle.dumps(thing))
