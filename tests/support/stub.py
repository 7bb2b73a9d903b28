"""What a program has with only gRPC and the generated messages. Keys are written "next.done"."""

import contextlib
import queue

import grpc
import numpy as np

from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2

_METHODS = pb.DESCRIPTOR.services_by_name["ReplayService"].methods_by_name
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


class Refusal(Exception):
    """Its text is "CODE REASON: MESSAGE"."""

    def __init__(self, error):
        self.code, self.message = error.code().name, error.details()
        self.reason = dict(error.trailing_metadata() or ()).get("replayring-reason")
        super().__init__(f"{self.code} {self.reason}: {self.message}")


class Stub(contextlib.AbstractContextManager):
    """`stub.Sample(table="t", slices=2)` makes a call and returns its reply."""

    def __init__(self, address, token=None):
        self.address, self.channel = address, grpc.insecure_channel(address, _OPTIONS)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def _callable(self, kind, method):
        reply = _METHODS[method].output_type._concrete_class
        path = f"/replayring.v1.ReplayService/{method}"
        return kind(path, lambda request: request.SerializeToString(), reply.FromString)

    def start(self, method, deadline=60, **fields):
        """Returns a future."""
        request = _METHODS[method].input_type._concrete_class(**fields)
        call = self._callable(self.channel.unary_unary, method)
        return call.future(request, deadline, self.metadata)

    def __getattr__(self, method):
        call = self._callable(self.channel.unary_unary, method)

        def run(deadline=60, **fields):
            try:
                request = _METHODS[method].input_type._concrete_class(**fields)
                return call(request, deadline, self.metadata)
            except grpc.RpcError as error:
                raise Refusal(error) from None

        return run

    def insert(self, stream, records, table="t", **fields):
        data = Data()
        layout = data.layout(records)
        return self.Insert(table=table, stream=stream, records=layout, data=bytes(data), **fields)

    def column(self, stream, key="value"):
        reply = self.Read(table="t", stream=stream)
        return arrays(reply.records, reply.data)[key].tolist()

    def stats(self):
        return self.Stats(table="t").tables[0]

    def write(self, *streams, writer_id=7, **fields):
        call = self._callable(self.channel.stream_stream, "Write")
        opening = {"table": "t", "streams": streams, "writer_id": writer_id} | fields
        return WriteCall(lambda requests: call(requests, 60, self.metadata), opening)

    def __exit__(self, *exception):
        self.channel.close()


class WriteCall(contextlib.AbstractContextManager):
    def __init__(self, start, opening):
        self._requests = queue.SimpleQueue()
        self._responses = start(iter(self._requests.get, None))
        self.send(open=opening)
        try:
            self.opened = self.receive().opened
        except Refusal:
            self.__exit__()
            raise

    def send(self, **fields):
        self._requests.put(pb.WriteRequest(**fields))

    def receive(self):
        """None once the call has ended well."""
        try:
            return next(self._responses, None)
        except grpc.RpcError as error:
            raise Refusal(error) from None

    def store(self, sequence, records, run_lengths=None):
        """Returns once the chunk is accepted. Its runs are one for each stream."""
        data = Data()
        data.layout(records)
        lengths = run_lengths or [len(records["value"])]
        runs = {"run_streams": range(len(lengths)), "run_lengths": lengths}
        self.send(schema=schema_of(records))
        self.send(chunk={"sequence": sequence, **runs}, data=bytes(data))
        while self.receive().accepted < sequence:
            pass

    def close(self):
        self.send(close={})
        while self.receive() is not None:
            pass

    def __exit__(self, *exception):
        self._requests.put(None)
        self._responses.cancel()


class Data(bytearray):
    """The field `data` of a request. Its methods add to it, and return what describes that."""

    def tensor(self, values):
        """A list of arrays becomes a ragged tensor."""
        if isinstance(values, list) and values and isinstance(values[0], np.ndarray):
            raw = np.array([row.nbytes for row in values], "<u4").tobytes()
            raw += np.concatenate(values).tobytes()
            ragged = {"dtype": _dtype(values[0])}
            tensor = {"dtype": "D_TYPE_BYTES", "shape": [len(values)], "ragged": ragged}
        else:
            array = np.asarray(values)
            raw, tensor = array.tobytes(), {"dtype": _dtype(array), "shape": array.shape}
        self.extend(raw)
        return tensor | {"offset": len(self) - len(raw), "size": len(raw)}

    def layout(self, records):
        leaves = [{"key": key(name), "tensor": self.tensor(v)} for name, v in records.items()]
        return {"leaves": leaves}


def _dtype(array):
    return f"D_TYPE_{array.dtype.name.upper()}"


def key(name):
    return {"path": name.split(".")}


def schema_of(records):
    layout = Data().layout(records)
    for leaf in layout["leaves"]:
        leaf["tensor"] |= {"shape": leaf["tensor"]["shape"][1:], "offset": 0, "size": 0}
    return layout


def array(tensor, data):
    """A ragged tensor becomes a list of lists."""
    raw, count = memoryview(data)[tensor.offset :][: tensor.size], int(np.prod(tensor.shape))
    number = tensor.ragged.dtype or tensor.dtype
    dtype = np.dtype(tensor_pb2.DType.Name(number).removeprefix("D_TYPE_").lower())
    if not tensor.HasField("ragged"):
        return np.frombuffer(raw, dtype).reshape(tensor.shape)
    ends = np.cumsum(np.frombuffer(raw, "<u4", count)) // dtype.itemsize
    return [row.tolist() for row in np.split(np.frombuffer(raw[4 * count :], dtype), ends[:-1])]


def arrays(layout, data):
    return {".".join(leaf.key.path): array(leaf.tensor, data) for leaf in layout.leaves}


def batch_of(reply):
    return arrays(reply.batch, reply.data)


def handles_of(reply):
    """Of each slice's first record."""
    slices = reply.slices
    ids = np.array(slices.stream_ids, np.uint64).view(np.int64)
    return np.stack([ids[list(slices.streams)], slices.starts], axis=1)
