"""The table "t", through a stub. Its stream i is on shard i, and has values from 1000 i."""

import numpy as np
import pytest

from tests.support.stub import Data, Refusal, batch_of
from tests.support.views import SPREAD

QUEUE = {"slice_len": 1, "fallback": "FALLBACK_NONE"}
LEASED = QUEUE | {"lease": 600}


def records(count, first=0, ends=False):
    done = np.zeros((count, 1), bool)
    done[-1] = ends
    return {"value": np.arange(first, first + count), "next.done": done}


def create(stub, *counts, **options):
    """Each stream gets one finished episode of its count of records."""
    stub.CreateTable(table="t", options={"stream_capacity": 100} | options)
    for number, count in enumerate(counts):
        if count:
            stub.insert(SPREAD[number], records(count, 1000 * number, ends=True))


def sample(stub, slices, **fields):
    return stub.Sample(table="t", slices=slices, **{"timeout_seconds": 20} | fields)


def values(*replies):
    """Sorted, since shards have no common order."""
    served = [batch_of(reply)["value"] for reply in replies if reply.slices.starts]
    return sorted(value for part in served for value in part.ravel().tolist())


def with_data(call, patch=None, table="t", **fields):
    """Makes a call whose arrays, and whose `patch`, go into its `data`."""
    data = Data()
    fields = {k: data.tensor(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}
    if patch is not None:
        fields["patch"] = data.layout(patch)
    return call(table=table, data=bytes(data), **fields)


def refused(reason, words=""):
    """Both are patterns. The first may also be a status code."""
    return pytest.raises(Refusal, match=rf"\b({reason})\b.*({words})")
