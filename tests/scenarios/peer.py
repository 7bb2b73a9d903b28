"""The Python program that the scenarios drive. peer.cc and client/go/internal/go_peer do the same.

Each line of input is a command in JSON: an `id`, the name of a method below as `do`, and its
arguments. Each runs on a thread of its own, and prints a line with its `id` and either a `result`,
or an `error`, which is the name of a Python exception, and a `message`. The table is always "t".
A command with `view` goes to the view that `create_view` or `join_view` has given that name.
"""

import base64
import gc
import json
import os
import socket
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np

import replayring
from tests.scenarios.leaves import from_json, to_json

NUMBERS = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"),
]
TEXTS = {"string": str, "bytes": str.encode, "json": json.loads}


def patterns(salt, texts):
    """Two records of every dtype, whose bytes depend on the salt, and 5 MiB more in each."""

    def pattern(dtype, width):
        modulus = 2 if dtype.name == "bool" else 251
        raw = (np.arange(2 * width * dtype.itemsize, dtype=np.int32) * 37 + salt) % modulus
        return raw.astype(np.uint8).view(dtype).reshape(2, width)

    of = {dtype.name: pattern(dtype, 3) for dtype in map(np.dtype, NUMBERS)}
    for name, convert in TEXTS.items():
        of[name] = np.fromiter(map(convert, texts), object).reshape(2, 3)
    return {"größe": pattern(np.dtype("uint8"), 5 << 20), "of": of}


def as_bytes(name, array):
    """As tensor.proto lays a tensor out."""
    if name not in TEXTS:
        return array.tobytes()
    convert = {"string": str.encode, "bytes": bytes, "json": lambda v: json.dumps(v).encode()}[name]
    texts = list(map(convert, array.flat))
    return np.array(list(map(len, texts)), "<u4").tobytes() + b"".join(texts)


def as_handles(pairs):
    return np.array(list(map(tuple, pairs)), [("stream", "<i8"), ("position", "<i8")])


def describe(batch):
    return {
        "streams": batch.streams,
        "starts": batch.starts.tolist(),
        "fresh": batch.fresh.tolist(),
        "handles": batch.handles.ravel().tolist(),
        "values": batch.data["value"].ravel().tolist(),
        "missing": batch.missing_shards,
        "shape": batch.data["value"].shape,
        "lengths": batch.lengths.tolist(),
        "mask": batch.data["collector"]["mask"].ravel().tolist()
        if "collector" in batch.data
        else [],
        "extras": batch.data["extra"].ravel().tolist() if "extra" in batch.data else [],
        "epoch": batch.epoch or 0,
        "ends_epoch": batch.ends_epoch,
        "leaves": to_json(batch.data) if "obs" in batch.data else [],
        "receipt": base64.b64encode(batch.receipt or b"").decode(),
        "deliveries": batch.deliveries.tolist(),
    }


class Peer:
    def __init__(self):
        self.writers, self.stream_counts, self.records_taken = [], [], []
        self.views, self.leased = {}, {}

    def connect(self, address, ca=None, **options):
        self.client = replayring.Client(address, tls=ca and replayring.Tls(ca), **options)

    def table(self):
        self.t = self.views["default"] = self.client.table("t")

    def create_table(self, options, next_of=(), frame_stack=()):
        """Options must be spelt as in table.proto, but for the values of enums and keys.

        Those are as in Python, and a key is one name.
        The entries of the other two are as there too, with lists of names for keys.
        """
        if next_of:
            options["next_of"] = {tuple(e["key"]): tuple(e["of"]) or None for e in next_of}
        if frame_stack:
            options["frame_stack"] = {tuple(e["key"]): (e["count"], e["axis"]) for e in frame_stack}
        self.client.create_table("t", **options)

    def create_view(self, view, options):
        self.views[view] = self.t.view(view, **options)

    def join_view(self, view):
        self.views[view] = self.t.view(view)

    def list_views(self):
        return self.t.views()

    def drop_view(self, view):
        self.t.drop_view(view)

    def alter(self, options, view="default", evict=False):
        """An option that is None goes back to its default."""
        self.views[view].alter(evict=evict, **options)

    def add_key(self, name, value):
        self.t.add_keys({name: np.int64(value)})

    def add_ragged_key(self, name, values):
        self.t.add_keys({name: np.array(values, np.int64)}, ragged=[name])

    def open(self, streams, **options):
        """Returns a number for the writer."""
        if len(streams) == 1:
            self.writers.append(self.t.writer(streams[0], **options))
        else:
            self.writers.append(self.t.vector_writer(streams, **options))
        self.stream_counts.append(len(streams))
        self.records_taken.append(0)
        return len(self.writers) - 1

    def extend(self, writer, first, count, timeout=None, extra=False):
        """Gives each of its streams the values from `first` on, with `extra` under that key too."""
        values, streams = np.arange(first, first + count), self.stream_counts[writer]
        if streams > 1:
            values = np.tile(values, (streams, 1))
        records = {"value": values, "next": {"done": np.zeros(values.shape, bool)}}
        if extra:
            records["extra"] = values
        try:
            self.writers[writer].extend(records, timeout=timeout)
        except replayring.Timeout as error:
            self.records_taken[writer] += error.records_taken
            raise
        self.records_taken[writer] += values.size

    def taken(self, writer):
        return self.records_taken[writer]

    def flush(self, writer, **options):
        self.writers[writer].flush(**options)

    def close(self, writer, **options):
        self.writers[writer].close(**options)

    def sample(self, slices, peek=False, timeout=None, view="default", **options):
        batch = self.views[view].sample(slices, timeout, fresh=not peek, **options)
        described = describe(batch)
        if batch.receipt:
            self.leased[described["receipt"]] = batch
        return described

    def ack(self, receipt, view="default", values=None):
        """A receipt is in base64. `values` patch the key "value" of its batch, from `sample`."""
        if values is None:
            return self.views[view].ack(base64.b64decode(receipt))
        batch = self.leased[receipt]
        return batch.ack({"value": np.reshape(values, batch.handles.shape)})

    def release(self, receipt, view="default"):
        self.views[view].release(base64.b64decode(receipt))

    def disconnect(self):
        self.client.close()

    def epoch(self, slices, number=None, view="default", **n_step):
        return [describe(batch) for batch in self.views[view].epoch(slices, number, **n_step)]

    def episodes(self, view="default"):
        listed = self.views[view].episodes(total="value")
        return [[e.stream, e.start, e.length, e.finished, e.total] for e in listed]

    def prioritize(self, handles, values, view="default"):
        return self.views[view].update_priorities(as_handles(handles), values).updated.tolist()

    def prefetch(self, slices, ahead, **n_step):
        self.batches = self.t.batches(slices, ahead, **n_step)

    def next(self):
        return describe(next(self.batches))

    def stop_prefetch(self):
        self.batches.close()

    def can_sample(self, slices, view="default"):
        return self.views[view].can_sample(slices)

    def read(self, stream, start=None, key="value"):
        return self.t.read(stream, start)[key].tolist()

    def handles(self, stream, start=None):
        return self.t.handles(stream, start).tolist()

    def update(self, handles, values, key="value"):
        """Returns which handles were applied."""
        return self.t.update(as_handles(handles), {key: values}).updated.tolist()

    def update_leaves(self, handles, leaves):
        return self.t.update(as_handles(handles), from_json(leaves)).updated.tolist()

    def keys(self):
        """The last name of each key in the schema."""
        return sorted(key if isinstance(key, str) else key[-1] for key in self.t.schema)

    def stats(self, view="default"):
        stats = self.views[view].stats()
        return {
            "size": stats.size,
            "queued": stats.fresh_queued,
            "epoch": stats.epoch or 0,
            "missing": stats.missing_shards,
            "units": [stats.leased, stats.finished, stats.given_up, stats.stale_dropped],
        }

    def clear(self):
        self.t.clear()

    def drop_stream(self, stream):
        self.t.drop_stream(stream)

    def drop_table(self):
        self.client.drop_table("t")

    def drain(self, shard):
        self.client.drain(shard)

    def shards(self):
        shards = self.client.shards()
        return [{"address": s.address, "up": s.up, "draining": s.draining} for s in shards]

    def write_patterns(self, stream, salt, texts):
        with self.t.writer(stream) as writer:
            writer.extend(patterns(salt, texts))

    def write_leaves(self, stream, leaves):
        """leaves.py has their form."""
        with self.t.writer(stream) as writer:
            writer.extend(from_json(leaves))

    def read_leaves(self, stream):
        return to_json(self.t.read(stream))

    def save_sample(self, slices, folder):
        """Writes a file for each leaf, and returns the slices' streams."""
        batch = self.t.sample(slices, fresh=False)
        for name, leaf in (batch.data["of"] | {"größe": batch.data["größe"]}).items():
            Path(folder, name).write_bytes(as_bytes(name, leaf))
        return batch.streams

    def collect_garbage(self):
        gc.collect()


def serve():
    peer, printing = Peer(), threading.Lock()

    def run(id, do, **arguments):
        try:
            reply = {"result": getattr(peer, do)(**arguments)}
        except Exception as error:
            public = [kind for kind in type(error).__mro__ if kind in vars(replayring).values()]
            reply = {"error": [*public, type(error)][0].__name__, "message": str(error)}
        with printing:
            print(json.dumps(reply | {"id": id}), flush=True)

    for line in sys.stdin:
        threading.Thread(target=run, kwargs=json.loads(line)).start()
    # Commands may still be waiting, and writers are not to flush.
    os._exit(0)


def fork_on_request():
    """Imports take a second, so each peer is a fork. A request brings its standard streams."""
    requests = socket.socket(fileno=0)
    while files := socket.recv_fds(requests, 1, 3)[1]:
        if (pid := os.fork()) == 0:
            for number, file in enumerate(files):
                os.dup2(file, number)
            serve()
        for file in files:
            os.close(file)
        requests.send(str(pid).encode())


if __name__ == "__main__":
    fork_on_request()
