"""JSON keys, and records and parameters that are not just dicts."""

import collections
import dataclasses
import json
import pickle
import types
import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from tensordict import NonTensorData, TensorDict, tensorclass

from replayring import AlreadyExists, InvalidArgument
from replayring.v1 import service_pb2 as pb
from tests.support.cluster import alone
from tests.support.records import assert_same_bits, write


class Point(NamedTuple):
    x: Any
    y: Any


class Empty(NamedTuple):
    pass


@dataclasses.dataclass(frozen=True)
class State:
    point: Any
    step: Any
    apply: Any = dataclasses.field(default=None, metadata={"pytree_node": False})


@tensorclass
class Layer:
    weight: torch.Tensor
    name: str
    inner: Any = None


def test_a_json_key_holds_one_document_whatever_its_keys(make_anywhere):
    table = make_anywhere(json=["info"], defaults={"info": {}})
    with table.writer("env") as writer:
        writer.append({"x": 0, "info": {"a": np.float32(0.5), "b": {"c": np.eye(2, dtype=int)}}})
        writer.append({"x": 1})
        writer.extend({"x": [2, 3], "info": [[1, 2], (torch.ones(1), "é")]})
        for bad in ({"a": b"raw"}, {1: 2}, {"a": object()}):
            with pytest.raises(InvalidArgument, match="key 'info'"):
                writer.append({"x": 9, "info": bad})
        with pytest.raises(InvalidArgument, match=r"key 'info': expected json\[2\]"):
            writer.extend({"x": [9, 9], "info": {"a": [1, 2]}})
        writer.append(TensorDict(x=4, info={"t": torch.tensor([1, 2])}))
    table.update(table.handles("env", 1, 2), {"info": [{"new": None}]})
    table.add_keys({"tags": {"seen": []}}, json=["tags"])
    back = table.read("env")
    assert back["info"].tolist() == [
        {"a": 0.5, "b": {"c": [[1, 0], [0, 1]]}},
        {"new": None},
        [1, 2],
        [[1.0], "é"],
        {"t": [1, 2]},
    ]
    assert back["tags"].tolist() == [{"seen": []}] * 5
    assert table.client.create_table(table.name, **table.options).schema["tags"].dtype == "json"


def test_a_named_tuple_in_the_schema_joins_a_table_that_stores_it_as_an_array(client):
    client.create_table("t", stream_capacity=9, schema={"point": np.zeros(2, np.float32)})
    point = Point(np.float32(1), np.float32(2))
    table = client.create_table("t", stream_capacity=9, schema={"point": point})
    with table.writer("env") as writer:
        writer.append({"point": point})
    assert table.read("env")["point"].tolist() == [[1, 2]]
    for other in (Point(1, 2), Point(np.zeros(2), np.zeros(3))):
        with pytest.raises(AlreadyExists, match="point"):
            client.create_table("t", stream_capacity=9, schema={"point": other})


def test_named_tuples_dataclasses_integer_keys_and_uneven_tuples_are_nodes(make_table):
    def record(*leading):
        def ones(*shape):
            return np.ones(leading + shape, np.float32)

        return State(Point(ones(), ones()), {7: (ones(2), ones(3))}, apply=print)

    ones = np.ones((3, 3), np.float32)
    expected = {
        "point": {"x": ones[0], "y": ones[0]},
        "step": {"7": {"0": ones[:, :2], "1": ones}},
    }
    for schema in (None, record()):
        table = make_table(schema=schema)
        with table.writer("env") as writer:
            writer.append(record())
            writer.extend(record(2))
        assert_same_bits(table.read("env"), expected)
        assert_same_bits(write(make_table(), record(3)).read("env"), expected)
    table.update(table.handles("env"), {"point": Point([1, 2, 3], [4, 5, 6])})
    assert table.read("env")["point"]["y"].tolist() == [4, 5, 6]


def test_where_it_could_be_either_the_schema_decides(make_table):
    def stored(value, schema=None):
        table = make_table(schema=schema and {"p": schema})
        with table.writer("env") as writer:
            writer.append({"p": value})
        return table.read("env")["p"]

    array, node = np.array([[1, 2]]), {"0": np.array([1]), "1": np.array([2])}
    np.testing.assert_array_equal(stored((1, 2)), array)
    np.testing.assert_array_equal(stored(Point(1, 2), schema=[0, 0]), array)
    assert_same_bits(stored((1, 2), schema={0: 0, 1: 0}), node)
    assert_same_bits(stored([1, 2], schema={0: 0, 1: 0}), node)


def test_a_list_of_records_is_not_stored_transposed(make_table):
    for schema in (None, {"p": {0: 0, 1: np.zeros(2)}}, {"p": {0: 0, 1: 0}}):
        with pytest.raises(InvalidArgument, match="key"):
            write(make_table(schema=schema), {"p": [(1, np.zeros(2)), (2, np.zeros(2))]})
    with pytest.raises(InvalidArgument, match="either the parts or the 2 records"):
        write(make_table(schema={"p": {0: 0, 1: 0}}), {"p": [(1, 2), (3, 4)]})


def blackjack(table, streams, change=lambda observation: observation):
    """Writes one observation twice. Returns it, and the warnings."""
    observation, _ = gym.make_vec("Blackjack-v1", streams).reset(seed=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with table.vector_writer([str(number) for number in range(streams)]) as writer:
            for _ in range(2):
                writer.append({"observation": change(observation)})
    return observation, caught


@pytest.mark.parametrize(
    ("streams", "schema", "change"),
    [
        (4, None, tuple),
        (3, {"observation": {0: 0, 1: 0, 2: 0}}, tuple),
        (3, None, lambda observation: dict(enumerate(observation))),
    ],
)
def test_each_stream_gets_its_own_parts_of_a_tuple_space(make_table, streams, schema, change):
    table = make_table(schema=schema)
    observation, caught = blackjack(table, streams, change)
    assert not caught
    for stream in range(streams):
        expected = {str(n): part[[stream, stream]] for n, part in enumerate(observation)}
        assert_same_bits(table.read(str(stream))["observation"], expected)


def test_a_tuple_that_reads_both_ways_stays_an_array_with_one_warning(make_table):
    table = make_table()
    observation, [warning] = blackjack(table, 3)
    assert "dict(enumerate(value))" in str(warning.message)
    assert warning.filename == __file__
    assert table.read("0")["observation"][0].tolist() == observation[0].tolist()
    assert not blackjack(table, 3, np.stack)[1]


def test_parameters_keep_their_lists_tuples_and_integer_keys(client):
    sent = {
        "layers": [np.full(2, number) for number in range(12)],
        "pair": (np.ones(2), [b"raw", {3: ()}]),
        "config": [{"betas": (0.9, (1, [2])), "": []}],
        "by number": {0: "a", -1: "b", "2": "c"},
    }
    for tree in (sent, (sent, 1), [1, 2]):
        client.publish("pytree", tree)
        back = client.fetch("pytree")[1]
        np.testing.assert_equal(back, tree)
        assert type(back) is type(tree)
    client.publish("pytree", sent)
    back = client.fetch("pytree")[1]
    assert (type(back["layers"]), type(back["pair"])) == (list, tuple)
    assert (back["config"], back["pair"][1]) == (sent["config"], sent["pair"][1])
    assert set(client.fetch("pytree", as_tensordict=True)[1].keys()) == sent.keys()
    for bad, message in [({0: 1, "0": 2}, "twice"), ({"replayring.types": 1}, "reserved")]:
        with pytest.raises(InvalidArgument, match=message):
            client.publish("pytree", bad)


def test_parameters_are_not_pickled(client, server):
    weights = np.array([1, 2], np.int8)
    client.publish("plain", State(Point(weights, [weights + 2]), 7, apply=print))
    reply = pb.FetchResponse.FromString(
        alone(server.address, "Fetch", pb.FetchRequest(name="plain"))
    )
    layout = reply.parameters
    arrays = [("point", "x"), ("point", "y", "0")]
    assert [tuple(leaf.key.path) for leaf in layout.leaves] == arrays
    assert reply.data.replace(b"\0", b"") == bytes([1, 2, 3, 4])
    assert {tuple(entry.key.path): json.loads(entry.json) for entry in layout.non_tensors} == {
        ("step",): 7,
        ("replayring.types",): [[["point", "y"], "list"]],
    }

    # Pickle could carry each of these.
    for value in (print, {1, 2}, np.array([range(2), None], object), NonTensorData(range(2))):
        with pytest.raises(InvalidArgument, match="key 'odd'"):
            client.publish("plain", {"odd": value})
    sent = {"blob": pickle.dumps(Point(1, 2))}
    client.publish("plain", sent)
    for options in ({}, {"like": {"blob": b""}}):
        assert client.fetch("plain", **options)[1] == sent


def test_like_gives_the_types_of_a_train_state(client):
    def state(value, apply):
        weights = types.MappingProxyType({("dense", "kernel"): jnp.full(2, value, jnp.bfloat16)})
        moments = collections.OrderedDict(b=torch.full([1], value), a=np.float32(value))
        return State((Point(weights, moments), Empty(), None), value, apply)

    client.publish("state", state(2, print))
    like = state(0, len)
    back = client.fetch("state", like=like)[1]
    assert (type(back), back.step, back.apply, like.step) == (State, 2, len, 0)
    assert list(map(type, back.point)) == [Point, Empty, type(None)]
    weights, moments = back.point[0]
    kernel = weights["dense", "kernel"]
    assert (type(weights), type(moments)) == (types.MappingProxyType, collections.OrderedDict)
    assert isinstance(kernel, jax.Array)
    assert (kernel.dtype, kernel.tolist()) == (jnp.bfloat16, [2, 2])
    assert [(type(v), v.item()) for v in moments.values()] == [(torch.Tensor, 2), (np.float32, 2)]
    for other, message in [
        ({"point": None}, "'step' was published, but is not in like"),
        ({"point": None, "step": 0, "more": 0}, "'more' is in like, but was not published"),
        ({"point": np.zeros(1), "step": 0}, "'point' is an array in like"),
        ({"point": None, "step": [0]}, "'step' has parts in like"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            client.fetch("state", like=other)


def test_a_new_torch_optimizer_goes_on_where_the_published_one_was(client):
    def step(optimizer):
        optimizer.zero_grad()
        [weights] = optimizer.param_groups[0]["params"]
        (weights**3).sum().backward()
        optimizer.step()
        return weights.detach().clone()

    first = torch.optim.Adam([torch.ones(3, requires_grad=True)], lr=0.1, betas=(0.5, 0.6))
    second = torch.optim.Adam([step(first).requires_grad_()])
    client.publish("optimizer", first.state_dict())
    second.load_state_dict(client.fetch("optimizer", like=second.state_dict())[1])
    assert second.param_groups[0]["betas"] == (0.5, 0.6)
    assert torch.equal(step(first), step(second))


def test_like_gives_a_tensorclass(client):
    def layer(value, name):
        inner = Layer(torch.full([2], value), name, batch_size=[2])
        return Layer(torch.full([2, 3], value), name, inner, batch_size=[2])

    client.publish("layer", {"layer": layer(1.0, "new"), "plain": TensorDict(a=NonTensorData(1))})
    like = {"layer": layer(0.0, "old"), "plain": TensorDict(a=NonTensorData(0))}
    back = client.fetch("layer", like=like)[1]
    assert (type(back["layer"]), type(back["layer"].inner)) == (Layer, Layer)
    assert (back["layer"].batch_size, back["layer"].inner.name) == ((2,), "new")
    assert back["layer"].inner.weight.tolist() == [1, 1]
    assert (back["plain"]["a"], like["layer"].weight.sum()) == (1, 0)


def test_actors_go_on_writing_documents_after_an_import(make_table, tmp_path):
    write(make_table(json=["info"]), {"info": [{"a": 1}]}).export_memmap(tmp_path / "out")
    table = make_table()
    table.import_memmap(tmp_path / "out")
    with table.writer("actor") as writer:
        writer.append({"info": {"lives": np.int64(3)}})
        writer.append({"info": {}})
    assert table.read("actor")["info"].tolist() == [{"lives": 3}, {}]


def test_an_empty_tuple_is_written_by_any_writer(make_table):
    step = collections.namedtuple("Step", "action extras", defaults=[()])
    table = make_table(schema=step(0))
    with table.vector_writer(["a", "b"]) as writer:
        writer.append(step(np.array([1, 2])))
        writer.extend(step(np.array([[3], [4]])))
    records = table.read("b")
    assert (records["action"].tolist(), records["extras"].shape) == ([2, 4], (2, 0))


@jax.tree_util.register_pytree_node_class
class Variable:
    """Like one of Flax NNX, it acts as an array and is a pytree."""

    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.value, dtype)

    def tree_flatten(self):
        return [self.value], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_like_gives_the_boxes_around_arrays(client):
    client.publish("boxed", {"kernel": Variable(jnp.ones(2))})
    _, state = client.fetch("boxed", like={"kernel": Variable(jnp.zeros(2))})
    assert isinstance(state["kernel"].value, jax.Array)
    assert state["kernel"].value.tolist() == [1, 1]
