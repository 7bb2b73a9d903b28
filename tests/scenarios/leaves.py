"""Whole records of numbers as JSON, for a peer's commands and results.

That is a list of leaves, each with its `key`, `dtype`, `shape`, and `data` in base64. A batch's
description has them only if there is the key "obs", since other tests' batches can be large.
"""

import base64

import numpy as np

from tests.support.records import leaves


def to_json(records):
    return [
        {
            "key": key,
            "dtype": array.dtype.name,
            "shape": array.shape,
            "data": base64.b64encode(array.tobytes()).decode(),
        }
        for key, array in leaves(records).items()
    ]


def from_json(listed):
    records = {}
    for leaf in listed:
        node = records
        for name in leaf["key"][:-1]:
            node = node.setdefault(name, {})
        values = np.frombuffer(base64.b64decode(leaf["data"]), leaf["dtype"])
        node[leaf["key"][-1]] = values.reshape(leaf["shape"])
    return records
