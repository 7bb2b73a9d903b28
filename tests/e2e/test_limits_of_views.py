"""The limits of views, queues, frames, defaults and ragged keys, just under and just over."""

import functools

import numpy as np
import pytest

import replayring
from tests.support.capped import GIB, MIB, capped_server
from tests.support.queues import LEASED, QUEUE, counts
from tests.support.records import episodes, steps, write
from tests.support.stub import Data, Refusal, Stub
from tests.support.views import firsts

pytestmark = pytest.mark.timeout(120)
MOST_RECORDS = 1 << 24


@pytest.fixture(scope="module")
def server():
    with capped_server() as running:
        yield running


def too_large(limit):
    return pytest.raises(replayring.InvalidArgument, match=rf"\b{limit}\b")


def names(count):
    return [f"key-{number}" for number in range(count)]


def rewarded(count, width=1):
    return {"next": {"done": np.zeros(count, bool), "reward": np.ones((count, width), np.float32)}}


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        (lambda count: {"frame_stack": {"obs": count}}, 64),
        (lambda count: {"frame_stack": dict.fromkeys(names(count), 2)}, 4096),
        (lambda count: {"next_of": {f"next-{name}": name for name in names(count)}}, 4096),
        (lambda count: {"ragged": names(count)}, 4096),
        (lambda count: {"json": names(count)}, 4096),
        (lambda count: {"defaults": dict.fromkeys(names(count), 0)}, 4096),
        (lambda size: {"defaults": {"x": np.zeros(size - 1, bool), "y": False}}, MIB),
    ],
)
def test_an_option_is_taken_up_to_its_limit_and_no_further(client, make_table, options, limit):
    with too_large(limit):
        make_table(**options(limit + 1))
    assert client.list_tables() == []
    assert make_table(**options(limit)).name in client.list_tables()


@pytest.mark.parametrize(
    ("inside", "outside"), [(0.001, 0.00099), (1e9, 1.01e9), pytest.param(1, 10**400, id="huge")]
)
def test_a_lease_is_from_a_millisecond_to_thirty_years(make_table, inside, outside):
    table = write(make_table(**QUEUE | {"lease": inside}), steps(1))
    with pytest.raises(replayring.InvalidArgument, match="lease"):
        table.alter(lease=outside)
    assert (firsts(table.sample(1)), table.options["lease"]) == ([0], inside)


def test_added_keys_count_with_those_that_the_table_has(make_table):
    table = write(make_table(defaults={"first": np.zeros(MIB - 4094, bool)}), {"x": [7]})
    with too_large(MIB):
        table.add_keys({"wide": np.zeros(4095, bool)})
    table.add_keys(dict.fromkeys(names(4094), True))
    with too_large(4096):
        table.add_keys({"empty": np.zeros(0)})
    assert len(table.sample(1).data) == 4096


def test_a_unit_passes_through_the_longest_chain_of_views(make_table):
    chain = [write(make_table(**QUEUE), steps(1, 7))]
    for before, name in zip(["default", *names(62)], names(63), strict=True):
        chain.append(chain[0].view(name, after=before, **QUEUE))
    with pytest.raises(replayring.ResourceExhausted, match="64 views"):
        chain[0].view("one more", after=name, **QUEUE)
    for view in chain[:-1]:
        assert counts(chain[-1]) == {"awaited": 1}
        assert view.sample(1).ack()
    assert firsts(chain[-1].sample(1)) == [7]


def test_returns_span_4096_steps_and_sum_sixteen_million_records_or_a_gibibyte(make_table):
    table = write(make_table(5000), rewarded(5000))
    data = table.sample(4096, n_step=4096, gamma=1).data
    assert data["next"]["reward"].max() == data["steps_to_next_obs"].max() == 4096
    with too_large(4096):
        table.sample(1, n_step=4097)
    with too_large(MOST_RECORDS):
        table.sample(4097, n_step=4096)
    with too_large(GIB):
        write(make_table(), rewarded(1, 1 << 16)).sample(2, n_step=2049)


@pytest.mark.parametrize("pad_output", [False, True])
def test_a_batch_of_episodes_that_is_too_large_takes_none_of_them(make_table, pad_output):
    """Padding counts."""
    lengths = [1 << 14] + [1] * 1024 if pad_output else [1 << 23, 1 << 23, 1]
    done = np.zeros(sum(lengths), bool)
    done[np.cumsum(lengths) - 1] = True
    table = make_table(len(done), episodes=True, pad_output=pad_output, **LEASED)
    write(table, {"next": {"done": done}})
    with too_large(MOST_RECORDS):
        table.sample(len(lengths))
    assert counts(table) == {"fresh_queued": len(lengths)}
    batch = table.sample(len(lengths) - 1)
    assert (batch.data["next"]["done"].size, set(batch.deliveries)) == (MOST_RECORDS, {1})


def test_a_million_draws_of_a_long_episode_are_refused(make_table):
    table = write(make_table(10**6, episodes=True), episodes(10**6))
    with too_large(MOST_RECORDS):
        table.sample(10**6)
    assert table.sample(1).fresh.tolist() == [True]


def test_at_least_is_no_more_than_the_slices(make_table):
    table = write(make_table(**QUEUE), steps(3))
    for at_least in (0, 4, 2**63):
        with pytest.raises(replayring.InvalidArgument, match="at_least"):
            table.sample(3, at_least=at_least)
    with too_large(1_000_000):
        table.sample(1_000_001, at_least=1)
    assert firsts(table.sample(1_000_000, at_least=3)) == [0, 1, 2]


def test_an_epoch_has_a_number_up_to_two_to_the_53(make_table):
    table = write(make_table(fallback="epoch"), steps(3))
    with too_large(2**53):
        next(table.epoch(3, 2**53 + 1))
    assert [batch.epoch for batch in table.epoch(3, 2**53)] == [2**53]


@pytest.mark.parametrize(
    "options",
    [
        {"ragged": ["x"]},
        {"ragged": ["x"], "compression": {"x": "zstd"}},
        {"frame_stack": {"x": 64}, "compression": {"x": "lz4"}},
    ],
)
def test_a_batch_is_limited_by_its_expanded_size(make_table, options):
    table = write(make_table(**options), {"x": np.ones((1, 16 * MIB), np.uint8)})
    for slices in (65, 1_000_000):
        with too_large(GIB):
            table.sample(slices)
    assert table.sample(1).data["x"][0].sum() == 16 * MIB


def test_a_ragged_record_is_limited_like_any_other(make_table):
    with make_table(ragged=["x"]).writer("env") as writer:
        with too_large(256 * MIB):
            writer.append({"x": np.broadcast_to(np.uint8(1), 256 * MIB + 1)})
        writer.append({"x": np.ones(3, np.uint8)})


def test_ragged_lengths_from_a_stub_cannot_reach_past_their_data(server, make_table):
    table, data = make_table(ragged=["x"]), Data()
    layout = data.layout({"x": [np.arange(2), np.arange(1)]})
    with Stub(server.address) as stub:
        insert = functools.partial(stub.Insert, table=table.name, stream="env", records=layout)
        # The second pair adds up to the true 24 bytes, if the sum wraps round.
        for lengths in ([2**32 - 8, 8], [2**32 - 8, 32], [12, 12]):
            with pytest.raises(Refusal, match="INVALID_ARGUMENT"):
                insert(data=np.array(lengths, "<u4").tobytes() + data[8:])
        insert(data=bytes(data))
    assert table.read("env")["x"].lengths.tolist() == [2, 1]


def test_json_is_nested_only_as_deeply_as_python_can_follow(make_table):
    def nested(depth):
        return functools.reduce(lambda inner, _: [inner], range(depth), 1)

    table = make_table(json=["info"])
    with table.writer("env") as writer:
        with pytest.raises(replayring.InvalidArgument, match=r"info.*nested too deeply"):
            writer.append({"info": nested(100_000)})
        writer.append({"info": nested(100)})
    assert table.read("env")["info"].tolist() == [nested(100)]
