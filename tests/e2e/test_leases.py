"""A unit of a leased view is held for its client until it is acknowledged, or comes back."""

import copy
import logging
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replayring
from tests.support.processes import eventually, paused, script
from tests.support.proxy import Proxy
from tests.support.queues import BRIEF, LEASED, QUEUE, counts, units
from tests.support.records import episodes, slices_of, steps, stored, write
from tests.support.stub import Stub
from tests.support.views import SPREAD, firsts, spread, spread_values, stranger


@pytest.mark.both_transports
@pytest.mark.parametrize("length", [1, 2])
def test_units_are_held_until_they_are_acknowledged(make_anywhere, length):
    table = spread(make_anywhere(slice_len=length, **LEASED), 4, 2, 6)
    expected = spread_values(4, 2, 6, step=length)
    first, rest = table.sample(4), table.sample(len(expected) - 4)
    assert units(first, rest) == expected
    assert first.deliveries.tolist() == [1] * 4
    assert counts(table) == {"leased": len(expected)}
    assert not table.can_sample(1)
    assert first.ack() is True
    assert first.ack() is True
    first.release()
    rest.release()
    assert counts(table) == {"finished": 4, "fresh_queued": len(rest)}
    assert rest.ack() is False
    again = table.sample(99, at_least=1)
    assert (units(again), again.deliveries.tolist()) == (units(rest), [2] * len(rest))
    assert again.ack()
    assert counts(table) == {"finished": len(expected)}
    assert table.stats().redelivered == len(rest)


def test_released_units_go_to_the_front(make_table):
    table = write(make_table(episodes=True, **LEASED), episodes(2, 1, 3, 1))
    first, second = table.sample(1), table.sample(1)
    second.release()
    first.release()
    batch = table.sample(3)
    assert slices_of(batch) == [(0, 1), (2,), (3, 4, 5)]
    assert batch.deliveries.tolist() == [2, 2, 1]


def test_deliveries_stay_with_their_slices_over_shards(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 3, 3, 3)
    (early := table.sample(4)).release()
    batch = table.sample(9)
    assert batch.deliveries.tolist() == [1 + (v in firsts(early)) for v in firsts(batch)]


@pytest.mark.both_transports
@pytest.mark.parametrize(
    "cut", [{"slice_len": 2}, {"episodes": True}, {"episodes": True, "pad_output": True}]
)
def test_an_acknowledgement_patches_its_records_once(make_anywhere, cut):
    table = make_anywhere(defaults={"reward": -1}, **cut, **LEASED)
    for stream in SPREAD:
        write(table, episodes(2, 4), stream)
    (lost := table.sample(99, at_least=1)).release()
    assert not lost.ack({"reward": lost.data["value"] + 50})
    assert [table.read(stream)["reward"].tolist() for stream in SPREAD] == [[-1] * 6] * 3
    batch = table.sample(len(lost))
    assert batch.ack({"reward": batch.data["value"] + 10})
    assert batch.ack({"reward": batch.data["value"] + 90})
    for stream in SPREAD:
        assert table.read(stream)["reward"].tolist() == list(range(10, 16))


def test_a_patch_may_be_ragged(make_anywhere):
    table = make_anywhere(ragged=["logp"], defaults={"logp": np.zeros(0, np.int64)}, **QUEUE)
    batch = spread(table, 2, 2, 2).sample(6)
    assert batch.ack({"logp": [[[value] * (1 + value % 3)] for value in firsts(batch)]})
    for records in map(table.read, SPREAD):
        expected = [[value] * (1 + value % 3) for value in records["value"].tolist()]
        assert [row.tolist() for row in records["logp"]] == expected


def test_a_patch_that_is_refused_finishes_nothing(make_anywhere):
    table = make_anywhere(episodes=True, defaults={"reward": -1}, **LEASED)
    batch = write(table, episodes(2)).sample(1)
    for patch, complaint in (
        ({"unknown": [1, 2]}, "unknown"),
        ({"reward": [1, 2, 3]}, "reward"),
        ({"next": {"done": np.zeros((2, 1), bool)}}, "done"),
    ):
        with pytest.raises(replayring.InvalidArgument, match=complaint):
            batch.ack(patch)
    with pytest.raises(replayring.InvalidArgument, match="handles"):
        table.ack(batch.receipt, {"reward": [1, 2]})
    assert counts(table) == {"leased": 1}
    stranger(table).add_keys({"late": 0})
    assert table.ack(batch.receipt, {"late": [1, 2]}, batch.handles)
    assert table.read("env")["late"].tolist() == [1, 2]


def test_any_process_may_use_a_receipt_any_number_of_times(make_anywhere):
    table = make_anywhere()
    view = spread(table, 2, 2, 2).view("queue", **QUEUE)
    receipts = [view.sample(2).receipt for _ in range(3)]
    stranger(view).release(receipts.pop())
    joined = b"".join(receipts)
    with script(table, f"print(table.view('queue').ack({joined!r}))") as other:
        assert other.communicate(timeout=60)[0] == "True\n"
    assert all(map(view.ack, [*receipts, joined, bytearray(joined + joined)]))
    assert counts(view) == {"finished": 4, "fresh_queued": 2}


def test_a_copy_of_a_batch_has_its_receipt_and_no_client(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 1, 1, 1)
    batch = table.sample(3)
    for twin in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)):
        assert (twin.receipt, twin.deliveries.tolist()) == (batch.receipt, [1, 1, 1])
        with pytest.raises(replayring.InvalidArgument, match=r"view\.ack\(batch\.receipt\)"):
            twin.ack()


def test_a_batch_without_a_lease_has_nothing_to_acknowledge(make_table):
    batch = write(make_table(slice_len=1, fallback="none"), steps(2)).sample(2)
    assert (batch.receipt, batch.deliveries.tolist()) == (None, [1, 1])
    for call in (batch.ack, batch.release):
        with pytest.raises(replayring.InvalidArgument, match="no lease"):
            call()


@pytest.mark.both_transports
def test_leases_are_renewed_while_anything_could_acknowledge_them(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fallback="none", lease=BRIEF), 5, 5, 5)
    batch, receipt = table.sample(3), table.sample(3).receipt
    filled = table.sample(3, out={"value": np.zeros((3, 1), np.int64)})
    forgotten = units(table.sample(3))
    with table.batches(3, prefetch=1) as batches:
        eventually(lambda: "fresh_queued" not in counts(table))
        again = table.sample(3)
        assert (units(again), again.deliveries.tolist()) == (forgotten, [2, 2, 2])
        assert [batch.ack(), table.ack(receipt), filled.ack(), again.ack()] == [True] * 4
        assert next(batches).ack()
    assert counts(table) == {"finished": 15}


def test_a_lease_that_is_made_shorter_is_renewed_in_time(make_table):
    table = write(make_table(**QUEUE), steps(2))
    old = table.sample(1)
    stranger(table).alter(lease=BRIEF)
    new = table.sample(1)
    time.sleep(1.5 * BRIEF)
    assert [old.ack(), new.ack()] == [True, True]


def test_a_renewal_that_shortens_a_lease_ends_it_in_time(server, make_table):
    table = write(make_table(**QUEUE | {"lease": 600}), steps(1))
    with Stub(server.address) as stub:
        receipt = stub.Sample(table=table.name, slices=1, accepts_lease=True).slices.receipt
        table.alter(lease=BRIEF)
        stub.Renew(table=table.name, receipt=receipt)
    eventually(lambda: table.stats().leased == 0)
    assert table.sample(1).deliveries.tolist() == [2]


def test_a_wait_for_episodes_that_never_end_names_their_keys(make_table):
    table = write(make_table(episodes=True, fallback="none"), {"next": {"done": [False] * 3}})
    with pytest.raises(replayring.Timeout, match=r"3 records, all in .* unfinished .*done"):
        table.sample(1, timeout=0)


def test_closing_a_client_releases_its_units_and_ends_its_threads(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 1, 1, 1)
    before = set(threading.enumerate())
    own = stranger(table)
    batch = own.sample(3)
    renewers = [t for t in set(threading.enumerate()) - before if t.name == "replayring-leases"]
    own.client.close()
    assert counts(table) == {"fresh_queued": 3}
    assert renewers
    eventually(lambda: not any(thread.is_alive() for thread in renewers))
    assert not batch.ack()


def test_a_process_that_ends_releases_its_units(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 2, 2, 2)
    code = """
        import time
        batch, batches = table.sample(3), table.batches(3, prefetch=1)
        while not batches._has_one():
            time.sleep(0.01)
    """
    with script(table, code) as learner:
        assert learner.wait(60) == 0
    assert counts(table) == {"fresh_queued": 6}


def test_the_units_of_a_frozen_process_go_to_another(make_anywhere):
    table = spread(make_anywhere(slice_len=1, fallback="none", lease=BRIEF), 1, 1, 1)
    with script(table, "batch = table.sample(3); print(); input(); print(batch.ack())") as learner:
        learner.stdout.readline()
        with paused(learner):
            batch = table.sample(3)
        assert learner.communicate("\n", timeout=60)[0] == "False\n"
    assert batch.deliveries.tolist() == [2, 2, 2]
    assert batch.ack()


@pytest.mark.both_transports
@pytest.mark.parametrize("is_closed", [True, False], ids=["closed", "dropped"])
def test_a_discarded_prefetch_goes_back(make_anywhere, is_closed):
    table = spread(make_anywhere(**QUEUE), 3, 3, 3)
    batches = table.batches(2, prefetch=2)
    taken = next(batches)
    eventually(lambda: len(batches._source._ready) == 2)
    if is_closed:
        batches.close()
    else:
        del batches
        eventually(lambda: counts(table)["leased"] == 2)
    assert counts(table) == {"leased": 2, "fresh_queued": 7}
    assert units(taken, table.sample(7)) == spread_values(3, 3, 3)
    assert taken.ack()


@pytest.mark.both_transports
def test_a_prefetcher_goes_on_when_its_view_gets_a_lease(make_table):
    table = write(make_table(slice_len=1, fallback="none"), steps(1))
    with table.batches(1) as batches:
        assert next(batches).receipt is None
        stranger(table).alter(lease=600)
        write(table, steps(3, 1), resume=True)
        taken = [next(batches) for _ in range(3)]
        assert units(*taken) == [1, 2, 3]
        assert all(batch.ack() for batch in taken)


def test_a_batch_that_does_not_fit_into_out_goes_back(make_table):
    table = write(make_table(episodes=True, **LEASED), episodes(3))
    with pytest.raises(replayring.InvalidArgument, match="does not fit"):
        table.sample(1, out={"value": np.zeros(2, np.int64)})
    assert slices_of(table.sample(1)) == [(0, 1, 2)]


def test_lost_replies_lose_no_unit(server, make_table):
    table = write(make_table(slice_len=1, fallback="none", lease=BRIEF), steps(2))
    with (
        Proxy(server.address) as proxy,
        replayring.Client(proxy.address, shared_memory=False, timeout=20) as client,
        ThreadPoolExecutor(1) as pool,
    ):

        def lose_reply(call, has_happened):
            proxy.loses_replies = True
            outcome = pool.submit(call)
            eventually(has_happened)
            proxy.cut()
            return outcome.result()

        far = client.table(table.name)
        batch = lose_reply(lambda: far.sample(2), lambda: table.stats().fresh_served)
        assert (firsts(batch), batch.deliveries.tolist()) == ([0, 1], [2, 2])
        assert lose_reply(batch.ack, lambda: table.stats().finished) is True
    assert counts(table) == {"finished": 2}


def test_a_unit_that_keeps_coming_back_is_given_up(caplog):
    caplog.set_level(logging.INFO)
    with replayring.LocalServer() as server, replayring.Client(server.address) as client:
        table = client.create_table("t", stream_capacity=9, max_deliveries=2, **QUEUE)
        train = write(table, steps(2)).view("train", after="default", **QUEUE)
        for tries in (1, 2):
            batch = table.sample(1)
            assert (firsts(batch), batch.deliveries.tolist()) == ([0], [tries])
            batch.release()
        assert counts(table) == {"given_up": 1, "fresh_queued": 1}
        assert counts(train) == {"fresh_dropped": 1, "awaited": 1}
        assert firsts(table.sample(1)) == [1]
        eventually(lambda: "given up 1 of its units after 2 deliveries" in caplog.text)


def test_eviction_is_counted_and_fails_the_acknowledgement(make_table):
    table = write(make_table(4, **QUEUE), steps(4))
    done, late = table.sample(1), table.sample(2)
    assert done.ack()
    write(table, steps(2, 4), resume=True)
    assert stored(table) == [2, 3, 4, 5]
    assert [done.ack(), late.ack()] == [True, False]
    assert counts(table) == {"finished": 2, "fresh_dropped": 1, "fresh_queued": 3}


def test_learners_that_compete_over_shards_finish_each_unit_once(three_shards):
    table = three_shards.client().create_table(
        "contested", stream_capacity=99, max_deliveries=1, **QUEUE
    )

    def learn(own):
        with own.client:
            batches = [own.sample(5) for _ in range(4)]
            assert all(batch.ack() and (batch.deliveries == 1).all() for batch in batches)
            return batches

    with ThreadPoolExecutor(3) as pool:
        learners = [pool.submit(learn, stranger(table)) for _ in range(3)]
        for first in range(0, 20, 2):
            spread(table, 2, 2, 2, first=first)
        assert units(*(b for one in learners for b in one.result())) == spread_values(20, 20, 20)
    assert counts(table) == {"finished": 60}
