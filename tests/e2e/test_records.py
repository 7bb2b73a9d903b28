"""Every dtype and every form of a record."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack, tensorclass

import replayring
from tests.support.records import assert_same_bits, steps, write

DTYPES = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"),
]
OBS = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
CLEAN = {
    "obs": OBS,
    "next": {"reward": np.float32([[1], [0.5]]), "done": np.array([[False], [True]])},
}


def random_bits(count):
    random = np.random.default_rng(0)
    records = {"bool": random.random((count, 3)) < 0.5}
    for dtype in map(np.dtype, DTYPES):
        records[dtype.name] = {
            str(shape): np.frombuffer(
                random.bytes(count * int(np.prod(shape)) * dtype.itemsize), dtype
            ).reshape(count, *shape)
            for shape in [(), (0,), (2, 0, 3), (5, 40)]
        }
    return records


def row(tree, index):
    return {k: row(v, index) if isinstance(v, dict) else v[index] for k, v in tree.items()}


def mapped(tree, change):
    return {k: mapped(v, change) if isinstance(v, dict) else change(v) for k, v in tree.items()}


def test_every_dtype_comes_back_bit_for_bit(make_table):
    records = random_bits(50)
    records["float32"]["()"] = np.arange(0x7F800001, 0x7F800033, dtype=np.uint32).view(np.float32)
    table = make_table(slice_len=50, cross_episodes=True)
    with table.writer("env") as writer:
        writer.extend(row(records, slice(0, 25)))
        for index in range(25, 50):
            writer.append(row(records, index))
    assert_same_bits(table.read("env"), records)
    assert_same_bits(row(table.sample(1).data, 0), records)
    write(table, table.read("env", as_tensordict=True), "through torch")
    assert_same_bits(table.read("through torch"), records)


@tensorclass
class Step:
    obs: torch.Tensor
    next: TensorDict


def as_tensordict():
    return TensorDict(mapped(CLEAN, torch.from_numpy), [2])


FORMS = {
    "tuple keys, reversed": lambda: {
        ("next", "done"): CLEAN["next"]["done"],
        ("next", ("reward",)): CLEAN["next"]["reward"],
        "obs": OBS,
    },
    "tensordict": as_tensordict,
    "tensordict without a batch size": lambda: TensorDict(mapped(CLEAN, torch.from_numpy)),
    "lazy stack": lambda: lazy_stack(list(as_tensordict().unbind(0))),
    "tensorclass": lambda: Step(**as_tensordict(), batch_size=[2]),
    "gradients": lambda: CLEAN | {"obs": torch.tensor(OBS, requires_grad=True) * 1},
    "jax": lambda: mapped(CLEAN, jnp.asarray),
    "strided": lambda: mapped(CLEAN, lambda a: np.repeat(a, 2, axis=-1)[..., ::2]),
    "reversed memory": lambda: mapped(CLEAN, lambda a: a[::-1].copy()[::-1]),
    "fortran order": lambda: mapped(CLEAN, np.asfortranarray),
    "big-endian": lambda: mapped(CLEAN, lambda a: a.astype(a.dtype.newbyteorder(">"))),
    "lists": lambda: mapped(CLEAN, np.ndarray.tolist),
    "lists of tensors": lambda: mapped(CLEAN, lambda a: list(torch.from_numpy(a))),
    "plain numbers and flags": lambda: {
        "obs": OBS,
        "next": {"reward": [1, np.float64(0.5)], "done": np.array([False, True])},
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_all_forms_store_the_same_thing(make_table, form):
    records = FORMS[form]()
    table = write(make_table(schema=row(CLEAN, 0)), records, "extended")
    with table.writer("appended") as writer:
        for index in range(2):
            plain = isinstance(records, dict) or not records.batch_size
            writer.append(
                row(records if isinstance(records, dict) else records.to_dict(), index)
                if plain
                else records[index]
            )
    for stream in ("extended", "appended"):
        assert_same_bits(table.read(stream), CLEAN)
    if form != "plain numbers and flags":
        assert_same_bits(write(make_table(), records).read("env"), CLEAN)


def test_python_values_have_default_dtypes_without_a_schema(make_table):
    table = make_table()
    with table.writer("env") as writer:
        writer.append(
            {"f": 0.5, "i": 1, "b": True, "c": 1j, "list": [1, 2.5], "own": np.float64(1)}
        )
    dtypes = {key: value.dtype.name for key, value in table.read("env").items()}
    assert dtypes == {
        "f": "float32",
        "i": "int64",
        "b": "bool",
        "c": "complex64",
        "list": "float32",
        "own": "float64",
    }


@pytest.mark.parametrize(
    ("dtype", "fitting", "unfit"),
    [
        (
            "float32",
            [0, True, np.float64(0.25), float("inf"), np.int8(3)],
            [1e39, 1j, "1", None, 10**400],
        ),
        ("float16", [65504, 0.5], [1e5]),
        (ml_dtypes.bfloat16, [2, 0.5], [1e39]),
        (
            "int64",
            [2.0, -(2**63), np.uint8(1)],
            [0.5, 2**63, float("nan"), np.uint64(2**63), 2.0**63],
        ),
        ("int32", [5, np.int64(7)], [2**31, np.int64(2**31)]),
        ("uint8", [255, np.float32(3)], [256, -1]),
        ("uint64", [2**64 - 1], [-1, 2**64]),
        ("bool", [1, 0.0, np.True_], [2, 0.5]),
        ("complex64", [1, 2 + 1j], [1e39j]),
    ],
)
def test_numbers_take_the_columns_dtype_only_if_they_fit(make_table, dtype, fitting, unfit):
    table = make_table(schema={"x": np.zeros((), dtype)})
    with table.writer("env") as writer:
        for value in unfit:
            with pytest.raises(
                replayring.InvalidArgument, match=f"key 'x'.*{np.dtype(dtype).name}"
            ):
                writer.append({"x": value})
        for value in fitting:
            writer.append({"x": value})
    assert table.read("env")["x"].tolist() == fitting


def test_large_integers_in_a_list_are_not_rounded(make_table):
    values = [2**53 + 1, 1.0]
    assert write(make_table(schema={"x": 0}), {"x": values}).read("env")["x"].tolist() == values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros(2, np.float32)}, r"key 'x': expected float64\[2\], got float32\[2\]"),
        ({"x": np.zeros(3)}, r"key 'x': expected float64\[2\], got float64\[3\]"),
        ({"x": [[1], [2, 3]]}, "key 'x'"),
        ({"x": torch.zeros(2).to_sparse()}, "key 'x'.*dense"),
        ({"x": {"y": 1}}, r"key \('x', 'y'\) is not in the schema, which has 'text', 'x'"),
        ({"extra": 1}, "key 'extra' is not in the schema"),
        ({"text": b"bytes"}, r"key 'text': expected string\[\], got bytes\[\]"),
        ({"text": "\ud800"}, "key 'text'.*Unicode"),
        ({("x",): np.zeros(2)}, "key 'x' appears twice"),
        ({3.5: 1}, "must be a string"),
    ],
)
def test_a_refused_record_stores_nothing_and_the_writer_goes_on(make_table, change, message):
    good = {"x": np.zeros(2), "text": "a"}
    table = make_table()
    with table.writer("env") as writer:
        writer.append(good)
        with pytest.raises(replayring.InvalidArgument, match=message):
            writer.append(good | change)
        with pytest.raises(ValueError, match=r"key 'x' is missing: expected float64\[2\]"):
            writer.append({"text": "a"})
        writer.append(good)
    assert table.stats().size == 2


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ({"a": np.zeros(2), "b": np.zeros(3)}, r"key 'b': expected float64\[2\], got float64\[3\]"),
        ({"a": 1.0}, "leading dimensions must count records"),
        ({}, "at least one leaf"),
        ([1, 2], "expected a dict"),
        ({"a": [object()]}, "cannot be stored"),
        ({"a": np.zeros(1, "datetime64[s]")}, "datetime64"),
        (TensorDict({"a": torch.zeros(2, 3)}, [2, 3]), r"batch size is \[2, 3\]"),
        (lazy_stack([TensorDict(a=1), TensorDict(a=1, b=2)]), "key 'b' is in only some members"),
        (
            lazy_stack([TensorDict(a=torch.zeros(1)), TensorDict(a=torch.zeros(2))]),
            "different shapes",
        ),
    ],
)
def test_a_refused_first_write_leaves_the_schema_open(make_table, records, message):
    table = make_table()
    with table.writer("env") as writer:
        with pytest.raises(replayring.InvalidArgument, match=message):
            writer.extend(records)
        writer.extend({"other": [1]})
    assert table.read("env").keys() == {"other"}


def test_each_record_keeps_its_own_text(make_table):
    table = make_table(3, slice_len=2, traj_key="task")
    with table.writer("env") as writer:
        writer.append({"text": "gone", "raw": b"", "task": "x", "pair": ["", "é"], "any": None})
        writer.extend(
            {
                "text": np.array(["a", "b", "c"]),
                "raw": [b"\0", b"\xff\0", bytearray(b"x" * 5000)],
                "task": ["x", "yy", "yy"],
                "pair": [["1", "2"], ["3", "4"], ["\0", "😀"]],
                "any": [1, "two", {"three": [3.5]}],
            }
        )
    assert table.read("env", 2, 4)["text"].tolist() == ["b", "c"]
    batch = table.sample(1)
    assert batch.data["raw"].tolist() == [[b"\xff\0", b"x" * 5000]]
    assert batch.data["pair"].tolist() == [[["3", "4"], ["\0", "😀"]]]
    assert batch.data["any"].tolist() == [["two", {"three": [3.5]}]]
    assert batch.to_tensordict()[0, 1]["text"] == "c"


def test_a_tensordict_keeps_its_nodes_and_non_tensor_data_in_a_table(make_table):
    agents = TensorDict({"obs": torch.ones(2, 3, 4)}, [2, 3], names=["time", "agent"])
    records = TensorDict(
        {"agents": agents, "nothing": {}, "same": "note", "each": NonTensorStack("a", "b")}, [2]
    )
    back = write(make_table(), records).read("env", as_tensordict=True)
    assert (back["agents"].batch_size, back["agents"].names) == ((2, 3), [None, "agent"])
    assert back["nothing"].is_empty()
    assert (back["same"], back["each"]) == (["note", "note"], ["a", "b"])


def test_a_tensordict_keeps_everything_as_parameters(client):
    sent = TensorDict(
        {
            "w": torch.randn(2, 3).bfloat16(),
            "nothing": {},
            "deep": TensorDict({"b": torch.ones(2, 5)}, [2, 5]),
        },
        [2],
        names=["layer"],
        device="cpu",
    )
    sent["config"] = NonTensorData({"sizes": [1, 2], "name": None})
    client.publish("policy", sent)
    _, back = client.fetch("policy", as_tensordict=True)
    assert (back.batch_size, back.names, back.device) == (sent.batch_size, ["layer"], sent.device)
    assert back["deep"].batch_size == (2, 5)
    assert back["nothing"].is_empty()
    assert back["config"] == sent["config"]
    assert torch.equal(back["w"], sent["w"])


def test_a_tensordict_shares_the_batchs_memory(make_table):
    batch = write(make_table(slice_len=2), CLEAN).sample(3)
    tensordict = batch.to_tensordict()
    assert tensordict.batch_size == tensordict["next"].batch_size == (3, 2)
    tensordict["next", "reward"].fill_(7)
    assert (batch.data["next"]["reward"] == 7).all()


def test_an_empty_write_gives_no_schema(make_table):
    table = make_table()
    with table.writer("env", max_delay=float("inf")) as writer:
        writer.extend({"a": []})
        writer.extend({"a": [[1, 2]]})
    assert table.read("env")["a"].tolist() == [[1, 2]]


def test_routing_no_records_gives_no_schema(make_table):
    table = make_table()
    with table.vector_writer(["x", "y"]) as writer:
        assert writer.route({"a": []}, []).shape == (0,)
        writer.route({"a": [[1, 2]]}, [1])
    assert table.read("y")["a"].tolist() == [[1, 2]]


def test_lists_of_arrays_keep_their_dtype_and_other_lists_are_json(make_table):
    table = make_table()
    with table.writer("env") as writer:
        writer.extend({"x": [np.zeros(2, np.float32)], "n": range(1), "mixed": [[1, None, "a"]]})
        for arrays in ([np.zeros(2)], [np.zeros(2, np.float32), np.zeros(2, np.int8)]):
            count = len(arrays)
            with pytest.raises(replayring.InvalidArgument, match=r"key 'x'.*float32"):
                writer.extend({"x": arrays, "n": range(count), "mixed": [1] * count})
    assert table.read("env")["mixed"].tolist() == [[1, None, "a"]]


def test_later_extends_are_checked_like_the_first(make_table):
    table = make_table()
    with table.writer("env") as writer:
        for first, count in ((0, 2), (2, 3), (5, 0), (5, 1)):
            writer.extend(steps(count, first))
        with pytest.raises(replayring.InvalidArgument, match=r"done.*expected bool\[3, 1\]"):
            writer.extend(steps(2) | {"value": np.arange(3)})
        for value in (np.full(2, 0.5), np.array(1), np.zeros((2, 1), int)):
            with pytest.raises(replayring.InvalidArgument, match="value"):
                writer.extend(steps(2) | {"value": value})
    assert table.read("env")["value"].tolist() == list(range(6))
