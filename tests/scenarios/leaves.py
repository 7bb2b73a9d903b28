"""Whole records of numbers as JSON, for a peer's commands and results.

That is a list of leaves, each with its `key`, `dtype`, `shape`, and `data` in base64. A batch's
description has them only if there is the key "obs", since other tests' batches can be large.
A ragged leaf is its values, with `offsets`. Here it is a list of arrays. It must not come first.
"""

import base64
import itertools

import numpy as np

from tests.support.records import leaves


def describe_leaf(leaf):
    if isinstance(leaf, list):
        offsets = [0, *itertools.accumulate(map(len, leaf))]
        return describe_leaf(np.concatenate(leaf)) | {"offsets": offsets}
    if hasattr(leaf, "offsets"):
        return describe_leaf(leaf.values) | {"offsets": leaf.offsets.tolist()}
    data = base64.b64encode(leaf.tobytes()).decode()
    return {"dtype": leaf.dtype.name, "shape": leaf.shape, "data": data}


def to_json(records):
    return [{"key": key} | describe_leaf(leaf) for key, leaf in leaves(records).items()]


def from_json(listed):
    records = {}
    for leaf in listed:
        node = records
        for name in leaf["key"][:-1]:
            node = node.setdefault(name, {})
        values = np.frombuffer(base64.b64decode(leaf["data"]), leaf["dtype"])
        values = values.reshape(leaf["shape"])
        if "offsets" in leaf:
            values = [values[start:stop] for start, stop in itertools.pairwise(leaf["offsets"])]
        node[leaf["key"][-1]] = values
    return records
