"""A program for a released client: it fills tables, and leaves pickles and exports in a folder.

Usage: keepsakes.py ADDRESS TOKEN FOLDER, where the folder has the client's TLS files.
"""

import inspect
import pickle
import sys
from pathlib import Path

import ml_dtypes
import names
import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import PrioritizedSampler
from torchrl.envs import RenameTransform

import replayring
from replayring.torchrl import RemoteReplayBuffer

# Between them, they have every option.
OPTIONS = {
    "padded": {"slice_len": 3, "strict_length": False, "pad_output": True, "span": (0, 1)},
    "flat": {"slice_len": 3, "strict_length": False, "end_keys": [("next", "done")]},
    "compressed": {"compression": {"frame": "lz4", "half": "zstd"}, "max_bytes": 1 << 20},
    "marked": {"slice_len": 2, "end_key": ("next", "done"), "truncated_key": None, "seed": 1},
    "crossing": {"slice_len": 2, "cross_episodes": True, "init_key": None, "fresh": False},
    "paced": {"samples_per_insert": 1, "ratio_tolerance": 99, "min_size": 2, "max_records": 99},
    "prioritized": {
        "slice_len": 2,
        "traj_key": "note",
        "fallback": "priority",
        "priority_alpha": 1,
        "priority_beta": 1,
        "priority_key": "value",
    },
}


def records(first, count):
    values = np.arange(first, first + count)
    return {
        "value": values,
        "frame": np.repeat(values, 64).reshape(count, 8, 8).astype(np.uint8),
        "half": (values[:, None] / [2, 4]).astype(ml_dtypes.bfloat16),
        "a/b.c": np.full((count, 2), np.nan),
        "next": {"done": values[:, None] % 5 == 1},
        "note": ["é表"] * count,
        "raw": [b"\xff\0" * value for value in values.tolist()],
        "info": np.fromiter(({"lives": [value]} for value in values.tolist()), object),
    }


def filled(client, name, options):
    table = client.create_table(name, stream_capacity=6, **options)
    for stream, first, count in (("a", 0, 4), ("a", 4, 3), ("b/é", 10, 5)):
        with table.writer(stream) as writer:
            writer.extend(records(first, count))
    return table


def attributes(thing):
    """The public ones that are data."""
    return {
        name: value
        for name, value in inspect.getmembers(thing)
        if not name.startswith("_") and not callable(value) and hasattr(thing, name)
    }


def buffer(client):
    made = RemoteReplayBuffer(
        client,
        "buffer",
        capacity=9,
        batch_size=2,
        prefetch=1,
        sampler=PrioritizedSampler(9, alpha=1, beta=1),
        transform=RenameTransform(["value"], ["renamed"]),
    )
    made.extend(TensorDict({"value": torch.full([3], 7)}, [3]))
    made.flush()
    return made


def main(address, token, folder):
    tls = replayring.Tls(folder / "ca.pem", folder / "client.pem", folder / "client.key")
    client = replayring.Client(address, token, timeout=33, tls=tls)
    tables = {name: filled(client, name, options) for name, options in OPTIONS.items()}
    batches = {name: table.sample(6) for name, table in tables.items()}
    handles = batches["prioritized"].handles
    modules = names.public_modules()
    public = names.public_objects(modules)
    errors = [
        kind("what happened", "REASON")
        for kind in public.values()
        if isinstance(kind, type) and issubclass(kind, replayring.Error)
    ]
    next(error for error in errors if type(error) is replayring.Timeout).records_taken = 3
    values = [
        tls,
        tables["flat"].stats(),
        tables["flat"].streams()[0],
        client.shards()[0],
        tables["prioritized"].update_priorities(handles, 2.0),
        *batches.values(),
        *errors,
    ]
    keepsakes = {
        "source": replayring.__file__,
        "names": (modules, names.public_names(modules)),
        "public": public,
        "client": client,
        "tables": [(table, table.options, table.read("a")) for table in tables.values()],
        "batches": [(b, b.to_tensordict().batch_size) for b in batches.values()],
        "handles": handles,
        "values": [(value, type(value).__name__, attributes(value)) for value in values],
        "buffer": buffer(client),
    }
    for name, value in keepsakes.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    tables["compressed"].export_memmap(folder / "export", progress=False)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
