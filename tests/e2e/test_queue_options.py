"""Options that would lose units, or could deadlock, are refused and change nothing."""

import math

import pytest

import replayring
from tests.support.queues import QUEUE, counts, units
from tests.support.records import steps, write
from tests.support.views import spread, spread_values


def refused(complaint):
    return pytest.raises(replayring.InvalidArgument, match=complaint)


def test_the_options_come_back_as_given(make_anywhere):
    options = {"after": "default", "when_full": "block", "max_deliveries": 3, **QUEUE}
    table = make_anywhere(**QUEUE)
    view = table.view("train", version_key="value", **options)
    assert view.options.items() >= options.items()
    assert table.view("train", **view.options).options == view.options


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"lease": 1}, 'lease needs fallback="none"'),
        ({"after": "default"}, 'after needs fallback="none"'),
        ({"when_full": "block"}, 'needs fallback="none"'),
        ({"version_key": "value"}, 'version_key needs fallback="none"'),
        *((QUEUE | {"lease": bad}, "lease") for bad in (0, -1, math.nan, math.inf, "1")),
        ({"fallback": "none", "max_deliveries": 2}, "max_deliveries needs lease"),
        (QUEUE | {"samples_per_insert": 1}, "pacing"),
        (QUEUE | {"max_deliveries": 0}, "max_deliveries"),
        (QUEUE | {"when_full": "wait"}, "when_full must be one of"),
        (QUEUE | {"version_key": "missing"}, "missing"),
        (QUEUE | {"after": "missing"}, "no such view"),
        (QUEUE | {"after": 1}, "view name"),
        (QUEUE | {"after": "new"}, "after itself"),
        (QUEUE | {"after": "replay"}, 'therefore needs fallback="none"'),
        (QUEUE | {"after": "default", "slice_len": 2}, "same units"),
        (QUEUE | {"after": "default", "slice_len": None, "episodes": True}, "same units"),
        (QUEUE | {"when_full": "block", "min_size": 101}, "min_size of 101"),
        (QUEUE | {"when_full": "block", "after": "patient"}, "min_size of 200"),
    ],
)
def test_a_bad_view_is_refused(make_table, options, complaint):
    table = write(make_table(100, **QUEUE), steps(1))
    table.view("replay", slice_len=1)
    table.view("patient", min_size=200, **QUEUE)
    with refused(complaint):
        table.view("new", **{"slice_len": 1} | options)
    assert "new" not in table.views()


def test_a_chain_cannot_be_broken_or_bent(make_anywhere):
    table = make_anywhere(slice_len=1, fallback="none")
    score = table.view("score", **QUEUE)
    train = table.view("train", after="score", when_full="block", min_size=3, **QUEUE)
    spread(table, 3, 3, 3)
    for change, complaint in (
        (lambda: table.drop_view("score"), "while view .train. comes after it"),
        (lambda: score.alter(after="train"), "after can only be removed"),
        (lambda: train.alter(after="default"), "after can only be removed"),
        (lambda: score.alter(slice_len=2), "same units"),
        (lambda: train.alter(slice_len=2), "same units"),
        (lambda: score.alter(fallback="window", lease=None), 'needs fallback="none"'),
        (lambda: table.alter(stream_capacity=2, evict=True), "min_size"),
        (lambda: table.alter(max_bytes=1 << 20), "min_size"),
    ):
        with refused(complaint):
            change()
    assert counts(train) == {"awaited": 9}
    train.alter(after=None)
    table.drop_view("score")
    assert units(train.sample(9)) == spread_values(3, 3, 3)


@pytest.mark.parametrize("change", [{"slice_len": 2}, {"fallback": "window", "lease": None}])
def test_a_queue_changes_its_units_only_once_all_are_finished(make_anywhere, change):
    table = spread(make_anywhere(**QUEUE), 0, 0, 2)
    batch = table.sample(2)
    with refused("not finished"):
        table.alter(**change)
    assert batch.ack()
    table.alter(**change)
    assert table.stats().fresh_queued == 0
    assert spread(table, 0, 0, 2, first=2).sample(1).starts.tolist() == [2]


def test_open_leases_outlast_the_option(make_anywhere):
    table = spread(make_anywhere(**QUEUE), 1, 1, 1)
    kept, returned = table.sample(1), table.sample(2)
    table.alter(lease=None)
    returned.release()
    assert kept.ack()
    assert table.sample(2).receipt is None
    assert counts(table) == {"finished": 3}
