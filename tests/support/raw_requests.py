"""Messages for the table "t", whose records have one int64, `value`."""

import numpy as np

from replayring.v1 import service_pb2 as pb
from replayring.v1 import tensor_pb2
from tests.support.raw_channel import frame


def _layout(*shape, size=0):
    tensor = {"dtype": tensor_pb2.D_TYPE_INT64, "shape": shape, "size": size}
    return tensor_pb2.Layout(leaves=[{"key": {"path": ["value"]}, "tensor": tensor}])


def opening(stream="env"):
    return [
        pb.WriteRequest(open={"table": "t", "streams": [stream], "writer_id": 7}),
        pb.WriteRequest(schema=_layout()),
    ]


def start_write(connection, stream="env"):
    first, schema = opening(stream)
    assert pb.WriteResponse.FromString(connection.call("Write", first).body).opened.epoch > 0
    connection.sendall(frame("Write", schema))
    return connection


def chunk(sequence, values, quiet=False):
    runs = {"run_streams": [0], "run_lengths": [len(values)]}
    data = np.array(values, np.int64).tobytes()
    return pb.WriteRequest(chunk={"sequence": sequence, "quiet": quiet, **runs}, data=data)


def insert(values, stream="env"):
    data = np.array(values, np.int64).tobytes()
    records = _layout(len(values), size=len(data))
    return pb.InsertRequest(table="t", stream=stream, records=records, data=data)


def sample(slices, **fields):
    return pb.SampleRequest(table="t", slices=slices, **fields)
