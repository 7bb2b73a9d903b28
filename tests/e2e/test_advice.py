"""A newcomer's ordinary mistakes are refused with what to do instead."""

import numpy as np
import pytest

from replayring import InvalidArgument
from tests.support.records import write


@pytest.mark.parametrize(
    ("option", "advice"),
    [("alpha", "did you mean priority_alpha"), ("n_step", "it is an argument of sample")],
)
def test_an_option_that_belongs_elsewhere(make_table, option, advice):
    with pytest.raises(InvalidArgument, match=f"no option '{option}'; {advice}"):
        make_table(**{option: 3})


def test_lengths_that_vary_need_a_ragged_key(make_table):
    with make_table().writer("env") as writer:
        with pytest.raises(InvalidArgument, match=r"'tokens'.*ragged="):
            writer.extend({"tokens": [[1], [2, 3]]})
        writer.append({"tokens": np.arange(2)})
        with pytest.raises(InvalidArgument, match=r"got int64\[3\]; .*ragged="):
            writer.append({"tokens": np.arange(3)})
        with pytest.raises(InvalidArgument, match=r"got int64\[3, 2\]$"):
            writer.append({"tokens": np.zeros((3, 2), int)})


def test_a_patch_cannot_add_a_key(make_table):
    table = write(make_table(), {"x": [1]})
    with pytest.raises(InvalidArgument, match=r"'reward' is not in the schema.*add_keys"):
        table.update(table.handles("env"), {"reward": [0.5]})


@pytest.mark.parametrize("kind", [np.float32, np.dtype("int8"), float, np.ndarray])
def test_a_type_is_no_value(client, make_table, kind):
    table = write(make_table(), {"x": [1]})
    for use in (
        table.add_keys,
        lambda values: make_table(schema=values),
        lambda values: make_table(defaults=values),
        lambda values: write(make_table(), values),
        lambda values: client.publish("policy", values),
    ):
        with pytest.raises(InvalidArgument, match="key 'a' needs a value, such as"):
            use({"a": kind})
