"""Leases of a stock stub, from one daemon and from a gateway alike."""

import time

import numpy as np

from tests.gateway.tables import LEASED, QUEUE, create, records, refused, sample, values, with_data
from tests.support.processes import eventually
from tests.support.queues import BRIEF
from tests.support.stub import batch_of, handles_of, key
from tests.support.views import SPREAD, spread_values


def lease(stub, slices, **fields):
    return sample(stub, slices, accepts_lease=True, **fields)


def test_an_acknowledgement_patches_and_hands_over_once(stub):
    create(stub, 1, 2, 3, **LEASED)
    stub.CreateView(table="t", view="next", options=QUEUE | {"after": "default"})
    with refused("BAD_REQUEST", "lease"):
        sample(stub, 6)
    reply = lease(stub, 6)
    assert (reply.slices.deliveries, reply.slices.lease_seconds) == ([1] * 6, 600)
    assert stub.stats().queue.leased == 6
    fields = {"receipt": reply.slices.receipt, "handles": handles_of(reply)}
    for added in (100, 200):
        patch = {"value": batch_of(reply)["value"].ravel() + added}
        assert with_data(stub.Acknowledge, patch, **fields).finished
    assert values(sample(stub, 6, view="next")) == [v + 100 for v in spread_values(1, 2, 3)]


def test_joined_receipts_are_renewed_released_and_served_again(stub):
    create(stub, 1, 2, 3, **LEASED)
    kept, returned = lease(stub, 2), lease(stub, 4)
    both = kept.slices.receipt + returned.slices.receipt
    renewal = stub.Renew(table="t", receipt=both)
    assert (renewal.ended, renewal.lease_seconds) == (b"", 600)
    stub.Release(table="t", receipt=returned.slices.receipt)
    ended = stub.Renew(table="t", receipt=both).ended
    assert sorted(ended) == sorted(returned.slices.receipt)
    assert not stub.Acknowledge(table="t", receipt=both).finished
    again = lease(stub, 4)
    assert (values(again), again.slices.deliveries) == (values(returned), [2] * 4)
    stub.Release(table="t", receipt=again.slices.receipt, unseen=True)
    assert lease(stub, 4).slices.deliveries == [2] * 4
    assert stub.stats().queue.finished == 2


def test_only_the_caller_keeps_a_lease_alive(stub):
    create(stub, 1, 1, 1, **LEASED | {"lease": BRIEF})
    receipt = lease(stub, 3).slices.receipt
    for _ in range(8):
        time.sleep(BRIEF / 6)
        assert stub.Renew(table="t", receipt=receipt).ended == b""
    assert lease(stub, 3).slices.deliveries == [2] * 3
    assert not stub.Acknowledge(table="t", receipt=receipt).finished


def test_a_sample_that_times_out_holds_no_lease(stub):
    create(stub, 1, 1, **LEASED)
    with refused("TIMEOUT"):
        lease(stub, 3, timeout_seconds=0.1)
    eventually(lambda: stub.stats().queue.leased == 0)
    assert lease(stub, 2).slices.deliveries == [1, 1]


def test_stale_units_are_dropped(stub):
    create(stub, version_key=key("value"), **LEASED)
    for number, stream in enumerate(SPREAD):
        stub.insert(stream, records(1, number) | {"other": np.zeros(1)})
    assert values(lease(stub, 2, min_version=1)) == [1, 2]
