"""What a gateway remembers of a table never outlasts a change that another caller makes."""

import numpy as np
import pytest

from tests.gateway.tables import LEASED, QUEUE, create, records, refused, sample, values, with_data
from tests.support.gateway import Gateway
from tests.support.stub import Stub, batch_of, handles_of, key
from tests.support.views import SPREAD, spread_values


@pytest.fixture(scope="module")
def other(shared_cluster):
    with Gateway(shared_cluster.listed[2]) as gateway, Stub(gateway.address) as stub:
        yield stub


def test_receipts_and_handles_are_good_at_another(relayed, other):
    create(relayed, 1, 1, 1, **LEASED)
    reply = sample(relayed, 3, accepts_lease=True)
    fields = {"receipt": reply.slices.receipt, "handles": handles_of(reply)}
    assert other.Renew(table="t", receipt=reply.slices.receipt).ended == b""
    assert with_data(other.Acknowledge, {"value": np.full(3, 7)}, **fields).finished
    assert [relayed.column(stream) for stream in SPREAD] == [[7]] * 3


def test_a_write_through_another_is_seen_at_once(relayed, other):
    create(relayed, 1, **QUEUE)
    assert values(sample(relayed, 1)) == [0]
    for number, stream in enumerate(SPREAD):
        other.insert(stream, records(1, number))
        assert values(sample(relayed, 1, timeout_seconds=0)) == [number]


@pytest.mark.parametrize(
    "options",
    [LEASED, {"fallback": "FALLBACK_EPOCH"}, {"episodes": True}, {"slice_len": 2}],
    ids=str,
)
def test_a_table_that_is_made_anew_is_sampled_by_its_new_options(relayed, other, options):
    create(relayed, 1, 1, 1, fallback="FALLBACK_PRIORITY")
    sample(relayed, 3)
    other.DropTable(table="t")
    with refused("NOT_FOUND"):
        sample(relayed, 3)
    create(other, 2, 2, 2, **options)
    reply = sample(relayed, 6 if "fallback" in options else 3, accepts_lease=True)
    assert (values(reply), reply.slices.weights) == (spread_values(2, 2, 2), [])


def test_alterations_show_in_the_next_batch(relayed, other):
    create(relayed, 4, 4, 4, **QUEUE)
    assert batch_of(sample(relayed, 3))["value"].shape == (3, 1)
    default = {"key": key("score"), "dtype": "D_TYPE_INT8", "value": b"\x07"}
    options = {"lease": 600, "defaults": [default]}
    other.Alter(table="t", options=options, changed=list(options))
    with refused("BAD_REQUEST", "lease"):
        sample(relayed, 3)
    reply = sample(relayed, 9, accepts_lease=True)
    assert batch_of(reply)["score"].ravel().tolist() == [7] * 9
    assert other.Acknowledge(table="t", receipt=reply.slices.receipt).finished


@pytest.mark.parametrize("removal", ["ClearTable", "DropTable"])
def test_slices_that_wait_in_a_gateway_go_with_their_table(relayed, other, removal):
    create(relayed, 1, 1, **QUEUE)
    with refused("TIMEOUT"):
        sample(relayed, 3, timeout_seconds=0.05)
    getattr(other, removal)(table="t")
    create(other, **QUEUE)
    other.insert(SPREAD[2], records(3, 2000))
    assert values(sample(relayed, 3)) == [2000, 2001, 2002]


def test_a_sample_that_times_out_leaves_the_queues_to_others(relayed, other):
    create(relayed, 1, 1, **QUEUE)
    with refused("TIMEOUT"):
        sample(relayed, 3, timeout_seconds=0.05)
    assert values(sample(other, 2, timeout_seconds=1)) == [0, 1000]
