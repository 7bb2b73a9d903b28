"""Calls whose replies and errors leave no freedom are made of a daemon and of a gateway."""

import numpy as np
import pytest

from tests.gateway.tables import LEASED, create, records, with_data
from tests.support.stub import Data, Refusal, arrays, key, schema_of
from tests.support.views import SPREAD

NO_HANDLES = np.zeros((0, 2), np.int64)
HANDLE = np.array([[1, 0]])
T = {"table": "t"}
ABSENT = {"table": "absent"}


def fill(stub):
    create(stub, 2, 4, 6, slice_len=2)
    stub.insert(SPREAD[1], records(1, 1004))
    stub.CreateView(table="t", view="queue", options=LEASED)


def state(stub):
    """All that can be seen of the tables, but for ids, times and memory."""
    seen = []
    for name in stub.ListTables().tables:
        described, stats = stub.DescribeTable(table=name, list_streams=True), stub.Stats(table=name)
        for stream in described.streams:
            stream.ClearField("id")
            read = stub.Read(table=name, stream=stream.name)
            columns = {k: v.tolist() for k, v in arrays(read.records, read.data).items()}
            seen.append((read.start, read.stop, columns))
        for figures in (*stats.tables, *stats.tables[0].views):
            figures.ClearField("sampler_wait_seconds")
        seen += [described, stats.tables[0]]
    return seen


def outcome(stub, method, fields):
    try:
        if method == "Write":
            with stub.write(*fields["streams"], **fields["open"]):
                return "opened"
        if any(isinstance(value, np.ndarray) for value in fields.values()):
            reply = with_data(getattr(stub, method), **fields)
        else:
            reply = getattr(stub, method)(**fields)
    except Refusal as refusal:
        return refusal.code, refusal.reason
    for own in {"stream_id", "offer", "shard"} & set(reply.DESCRIPTOR.fields_by_name):
        reply.ClearField(own)
    return reply


def inserted(own, **fields):
    data = Data()
    return T | {"stream": SPREAD[2], "records": data.layout(own), "data": bytes(data)} | fields


DEFAULT = {"key": key("score"), "dtype": "D_TYPE_INT8", "value": b"\x07"}
SERVED = [
    ("CreateTable", T | {"options": {"stream_capacity": 100, "slice_len": 2}}),
    (
        "CreateTable",
        {"table": "u", "options": {"stream_capacity": 1}, "schema": schema_of(records(1))},
    ),
    ("DescribeTable", T),
    ("DescribeTable", T | {"expected": {"options": {"stream_capacity": 100, "slice_len": 2}}}),
    ("ListTables", {}),
    ("Locate", T | {"streams": [*SPREAD, "new"]}),
    ("Read", T | {"stream": SPREAD[2], "start": -3, "stop": 5, "keys": [key("value")]}),
    ("Read", T | {"stream": SPREAD[1], "positions_only": True}),
    ("ListEpisodes", T),
    ("ListEpisodes", T | {"total": key("value")}),
    ("CanSample", T | {"slices": 13, "view": "queue"}),
    ("CreateView", T | {"view": "v", "options": {"episodes": True}, "check_only": True}),
    ("CreateView", T | {"view": "v", "options": {"episodes": True}}),
    ("DropView", T | {"view": "v"}),
    ("Alter", T | {"options": {"min_size": 1}, "changed": ["min_size"], "check_only": True}),
    ("Alter", T | {"options": {"defaults": [DEFAULT]}, "changed": ["defaults"]}),
    (
        "Alter",
        T | {"options": {"stream_capacity": 3}, "changed": ["stream_capacity"], "evict": True},
    ),
    ("Update", {"handles": NO_HANDLES, "patch": {"value": np.zeros(0, int)}}),
    ("Update", {"handles": HANDLE, "patch": {"value": np.zeros(1, int)}}),
    ("Update", {"handles": HANDLE + np.array([9 << 48, 0]), "patch": {"value": np.zeros(1, int)}}),
    ("EndStreams", T),
    ("Insert", inserted(records(2, 2006))),
    ("DropStream", T | {"stream": SPREAD[1]}),
    ("ClearTable", T),
    ("DropTable", T),
]
NAMING_A_TABLE = "DescribeTable ClearTable DropTable EndStreams Stats ListEpisodes".split()  # noqa: SIM905
REFUSED = [
    *((method, ABSENT) for method in NAMING_A_TABLE),
    *((method, ABSENT | {"slices": 1}) for method in ("Sample", "CanSample")),
    *((method, T | {"slices": 1, "view": "absent"}) for method in ("Sample", "CanSample")),
    *((method, T | {"slices": n}) for method in ("Sample", "CanSample") for n in (0, -1, 10**7)),
    *((method, T | {"stream": "absent"}) for method in ("Read", "DropStream")),
    *(
        (method, T | {"view": "queue", "receipt": receipt})
        for method in ("Acknowledge", "Renew", "Release")
        for receipt in (b"", b"short", bytes(24))
    ),
    ("CreateTable", T | {"options": {"stream_capacity": 7}}),
    ("CreateTable", {"table": "u"}),
    ("CreateTable", {"options": {"stream_capacity": 7}}),
    ("DescribeTable", T | {"expected": {"options": {"stream_capacity": 7}}}),
    ("CreateView", T | {"view": "queue", "options": {"episodes": True}}),
    ("CreateView", T | {"view": "v", "options": {"stream_capacity": 7}}),
    ("DropView", T | {"view": "absent"}),
    ("DropView", T | {"view": "default"}),
    ("Alter", T | {"options": {"stream_capacity": 3}, "changed": ["stream_capacity"]}),
    ("Alter", T | {"changed": ["no_such_option"]}),
    ("ProposeSchema", ABSENT | {"schema": schema_of(records(1))}),
    ("Checkpoint", {}),
    ("Insert", inserted(records(1), table="absent")),
    ("Insert", inserted(records(1), stream="")),
    ("Insert", inserted(records(1), data=b"")),
    ("Insert", inserted({"other": np.zeros(1)})),
    ("Insert", T | {"stream": SPREAD[2]}),
    ("Write", {"streams": [], "open": {}}),
    ("Write", {"streams": ["a", "a"], "open": {}}),
    ("Write", {"streams": ["a"], "open": ABSENT}),
    ("Write", {"streams": ["a"], "open": {"writer_id": 0}}),
    ("Sample", T | {"slices": 1, "keys": [key("absent")]}),
    ("Sample", T | {"slices": 1, "timeout_seconds": -1}),
    ("Sample", T | {"slices": 1, "timeout_seconds": float("nan")}),
    ("Sample", T | {"slices": 1, "n_step": {"n": 2}}),
    ("Sample", T | {"slices": 1, "epoch": 1}),
    ("Sample", T | {"slices": 1, "min_version": 1}),
    ("Sample", T | {"slices": 1, "view": "queue"}),
    ("Sample", T | {"slices": 1, "view": "queue", "accepts_lease": True, "at_least": 2}),
    ("Sample", T | {"slices": 99, "view": "queue", "accepts_lease": True, "timeout_seconds": 0}),
    ("CanSample", T | {"slices": 99, "view": "queue", "timeout_seconds": 0.01}),
    ("Read", T | {"stream": SPREAD[2], "keys": [key("absent")]}),
    ("ListEpisodes", T | {"total": key("absent")}),
    ("ListEpisodes", T | {"view": "absent"}),
    ("Update", ABSENT | {"handles": HANDLE, "patch": {"value": np.zeros(1, int)}}),
    ("Update", {"handles": HANDLE, "patch": {"absent": np.zeros(1, int)}}),
    ("Update", {"handles": NO_HANDLES, "patch": {"absent": np.zeros(0, int)}}),
    ("Update", {"handles": HANDLE, "patch": {"value": np.zeros(2, int)}}),
    ("Update", {"handles": HANDLE.ravel(), "patch": {"value": np.zeros(1, int)}}),
    ("Update", T),
    ("UpdatePriorities", {"handles": HANDLE, "priorities": np.ones(1)}),
    ("UpdatePriorities", T),
    ("Publish", {}),
    ("Fetch", {"name": "absent", "timeout_seconds": 0}),
]


def test_replies_and_what_the_calls_leave(direct, relayed):
    fill(direct), fill(relayed)
    for method, fields in SERVED:
        expected, found = outcome(direct, method, fields), outcome(relayed, method, fields)
        assert not isinstance(expected, tuple), (method, fields)
        if method == "Locate":
            assert found.held == expected.held
        elif method != "Insert":
            assert found == expected, (method, fields)
        assert state(relayed) == state(direct), (method, fields)


def test_errors_and_their_reasons(direct, relayed):
    fill(direct), fill(relayed)
    differences = []
    for method, fields in REFUSED:
        expected, found = outcome(direct, method, fields), outcome(relayed, method, fields)
        assert isinstance(expected, tuple), (method, fields)
        if found != expected:
            differences.append(f"{method} {fields}: {found}, not {expected}")
    assert not differences, "\n".join(differences)
    assert state(relayed) == state(direct)


@pytest.mark.parametrize("method", ["ShareMemory", "OpenLocalChannel"])
def test_nothing_leads_a_caller_past_the_gateway(direct, relayed, method):
    assert getattr(direct, method)().socket
    assert getattr(relayed, method)().ByteSize() == 0
    assert relayed.DescribeShard().addresses == []
    relayed.metadata = [("replayring-shard", "1/3")]
    assert getattr(relayed, method)().ByteSize() == 0
    relayed.metadata = []
