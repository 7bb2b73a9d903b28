"""Writers that are replaced, or whose streams and tables are dropped."""

import pytest

from tests.scenarios.driver import fails
from tests.support.processes import eventually
from tests.support.records import steps, stored, write

BOTH_TRANSPORTS = True


def test_a_new_writer_fences_the_old_one_and_resumes_only_after_a_close(peer, server, client):
    table = client.create_table("t", stream_capacity=99, slice_len=4, fallback="none")
    peer.connect(server.address).writer("env").extend(0, 2).close()
    old = peer.writer("env", resume=True).extend(2, 4)
    # They are sent without a flush.
    eventually(lambda: table.stats().size == 6)
    newer = peer.writer("env", resume=True)
    with fails("Fenced", '"env".*newer writer'):
        old.store(-1, 1)
    newer.extend(6, 4).close()
    with fails("InvalidArgument", "closed"):
        newer.extend(-1, 1)
    peer.writer("env").extend(10, 1).close()
    assert peer.sample(slices=2).values == [0, 1, 2, 3, 6, 7, 8, 9]
    assert stored(table) == list(range(11))
    assert table.streams()[0].gaps == (6, 10)


def test_a_writer_that_dies_leaves_a_gap_even_for_resume(peer, server, client):
    table = client.create_table("t", stream_capacity=99, slice_len=4)
    peer.connect(server.address).writer("env").store(0, 6)
    peer.kill()
    batch = write(table, steps(4, 6), resume=True).sample(300)
    assert batch.starts[batch.fresh].tolist() == [0, 6]
    assert set(batch.starts) == {0, 1, 2, 6}
    assert not table.read("env")["next"]["done"].any()


def test_a_frozen_writer_wakes_up_fenced(peer, server, client):
    table = client.create_table("t", stream_capacity=9)
    writer = peer.connect(server.address).writer("env").store(0, 2)
    with peer.frozen():
        write(table, steps(2, 2))
    with fails("Fenced", "opened by a newer writer"):
        writer.store(-1, 1)
    assert stored(table) == [0, 1, 2, 3]


def test_clearing_keeps_positions_and_writers(peer, server, client):
    table = client.create_table("t", stream_capacity=9, slice_len=2)
    writer = peer.connect(server.address).writer("env").store(0, 3)
    peer.clear()
    writer.store(3, 2)
    assert peer.sample(slices=1).starts == [3]
    assert (table.stats().inserted, table.stats().fresh_dropped) == (2, 0)


@pytest.mark.parametrize("dropped", ["stream", "table"])
def test_a_writer_goes_on_after_a_drop_but_only_in_the_same_table(peer, server, client, dropped):
    table = client.create_table("t", stream_capacity=9)
    writer = peer.connect(server.address).writer("env").store(0, 1)
    peer.drop_stream(stream="env") if dropped == "stream" else peer.drop_table()
    client.create_table("t", stream_capacity=9)
    writer.store(1, 1)
    assert stored(table) == [1]
    assert "writing goes on after a gap" in peer.log()

    peer.drop_table()
    client.create_table("t", stream_capacity=10)
    with fails("NotFound", "other options"):
        writer.extend(2, 1).close()
    assert table.stats().size == 0


def test_dropping_a_stream_does_not_let_its_fenced_writer_back_in(peer, server, client):
    table = client.create_table("t", stream_capacity=9)
    old = peer.connect(server.address).writer("env").store(0, 1)
    write(table, steps(1, 1))
    peer.drop_stream(stream="env")
    with fails("Fenced", "env"):
        old.store(-1, 1)
    assert table.stats().size == 0
