"""Keys whose first dimension differs from record to record."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from tensordict import LazyStackedTensorDict, TensorDict

import replayring
from replayring import InvalidArgument, Ragged
from tests.support.processes import resident_bytes
from tests.support.records import steps, write
from tests.support.views import SPREAD

LISTS = [[1, 2, 3], [], [4], [5, 6]]
ARRAYS = [np.array(row, np.int32) for row in LISTS]
TENSORS = [torch.from_numpy(array) for array in ARRAYS]
IN_ORDER = {"slice_len": 1, "fallback": "none", "cross_episodes": True}
EXAMPLE = {"tokens": np.zeros(0, np.int32)}


def lists(ragged):
    assert isinstance(ragged, Ragged)
    return [record.tolist() for record in ragged]


def tokens_of(value):
    return [int(value)] * (value % 4)


def rollouts(count, first=0, done_at=()):
    tokens = [tokens_of(value) for value in range(first, first + count)]
    return steps(count, first, done_at) | {"tokens": Ragged.from_list(tokens, np.int32)}


def test_a_ragged_is_sliced_like_a_list():
    records = [[1], [], [2, 3], [4]]
    ragged = Ragged.from_list(records)
    for part in (slice(1, 3), slice(-2, None), slice(3, 1), slice(9, 99), slice(None)):
        assert [record.tolist() for record in ragged[part]] == records[part]
    assert np.shares_memory(ragged[2:].values, ragged.values)
    with pytest.raises(InvalidArgument, match="step"):
        ragged[::2]


def test_a_ragged_views_its_arrays_and_pads():
    values = np.arange(1, 7, dtype=np.int32)
    ragged = Ragged(values, [0, 3, 3, 4, 6], (2, 2))
    assert ragged.values is values
    assert (len(ragged), lists(ragged), ragged[-1].tolist()) == (4, LISTS, [5, 6])
    assert np.shares_memory(ragged[2], values)
    array, mask = ragged.padded(-1)
    assert array.tolist() == [[[1, 2, 3], [-1] * 3], [[4, -1, -1], [5, 6, -1]]]
    assert (mask == (array != -1)).all()
    assert pickle.loads(pickle.dumps(ragged)).lengths.tolist() == [[3, 0], [1, 2]]
    with pytest.raises(IndexError):
        ragged[4]
    with pytest.raises(InvalidArgument, match="does not fit int32"):
        ragged.padded(0.5)


@pytest.mark.parametrize(
    "offsets", [[], [1, 4], [0, 3], [0, 5], [0, 3, 2, 4], [0, -1, 4], [0.0, 4.0], [[0, 4]], None]
)
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(InvalidArgument, match="offsets must"):
        Ragged(np.arange(4), offsets)


def holed():
    values = torch.tensor([1, 2, 3, 0, 0, 4, 0, 5, 6], dtype=torch.int32)
    offsets, lengths = torch.tensor([0, 4, 5, 7, 9]), torch.tensor([3, 0, 1, 2])
    return torch.nested.nested_tensor_from_jagged(values, offsets, lengths)


def jagged():
    return torch.nested.nested_tensor(TENSORS, layout=torch.jagged)


FORMS = {
    "arrays": lambda: {"tokens": ARRAYS},
    "tuple": lambda: {"tokens": tuple(ARRAYS)},
    "objects": lambda: {"tokens": np.fromiter(ARRAYS, object)},
    "big-endian": lambda: {"tokens": [array.astype(">i4") for array in ARRAYS]},
    "strided": lambda: {"tokens": [array.repeat(2)[::2] for array in ARRAYS]},
    "arrays and lists": lambda: {"tokens": [LISTS[0], [], *ARRAYS[2:]]},
    "tensors": lambda: {"tokens": TENSORS},
    "Ragged": lambda: {"tokens": Ragged.from_list(ARRAYS)},
    "strided Ragged": lambda: {
        "tokens": Ragged(np.concatenate(ARRAYS).repeat(2)[::2], [0, 3, 3, 4, 6])
    },
    "jagged": lambda: {"tokens": jagged()},
    "jagged with holes": lambda: {"tokens": holed()},
    "nested": lambda: {"tokens": torch.nested.nested_tensor(TENSORS)},
    "TensorDict": lambda: TensorDict({"tokens": jagged()}, [4]),
    "lazy stack": lambda: LazyStackedTensorDict(*(TensorDict(tokens=t) for t in TENSORS)),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_stores_the_same(make_table, form):
    table = make_table(ragged=["tokens"])
    for _ in range(2):
        write(table, FORMS[form](), resume=True)
    back = table.read("env")["tokens"]
    assert (lists(back), back.values.dtype) == (LISTS * 2, np.int32)


@pytest.mark.parametrize("dtype", [bool, np.uint8, ml_dtypes.bfloat16, np.complex128])
@pytest.mark.parametrize("codec", [None, "zstd"])
def test_rows_come_back_bit_for_bit(make_table, dtype, codec):
    key, random = ("deep", "rows"), np.random.default_rng(0)
    table = make_table(ragged=[key], compression=codec and {key: codec}, **IN_ORDER)
    sent = [random.integers(0, 3, (count, 2, 3)).astype(dtype) for count in (0, 5, 900, 1)]
    with table.writer("env") as writer:
        writer.append({key: sent[0]})
        writer.extend({key: sent[1:]})
    assert (table.schema[key].ragged, table.schema[key].shape) == (True, (2, 3))
    batch = table.sample(4)
    for back in (table.read("env"), batch.data):
        for record, expected in zip(back["deep"]["rows"], sent, strict=True):
            assert (record.dtype, record.shape) == (expected.dtype, expected.shape)
            assert record.tobytes() == expected.tobytes()
    assert batch.to_tensordict()[key].values().shape == (906, 2, 3)


def test_a_refused_write_stores_nothing_and_the_writer_goes_on(make_table):
    table = make_table(ragged=["tokens"], schema=EXAMPLE | {"value": 0})
    changed = Ragged.from_list(ARRAYS)
    changed.offsets[1] = 5
    with table.writer("env") as writer:
        for tokens, message in [
            (changed, "offsets must"),
            (ARRAYS[:3], r"expected \[4\] records, got \[3\]"),
            ([[1], [2], [3], [0.5]], "does not fit int32"),
            ([[1], [2], [3], [2**40]], "does not fit int32"),
            (Ragged.from_list(LISTS, np.int64), r"expected ragged int32\[\*\].*int64"),
            ([np.zeros((1, 2), np.int32)] * 4, r"got int32\[1, 2\]"),
            (np.arange(4, dtype=np.int32), r"got int32\[\]"),
            (["a", "b", "c", "d"], "expected int32 numbers"),
        ]:
            with pytest.raises(InvalidArgument, match=f"key 'tokens': .*{message}"):
                writer.extend({"value": np.arange(4), "tokens": tokens})
        writer.extend({"value": np.arange(4), "tokens": LISTS})
    assert lists(table.read("env")["tokens"]) == LISTS


def test_what_cannot_be_guessed_is_asked_for(make_table):
    with pytest.raises(InvalidArgument, match="does not tell the dtype"):
        write(make_table(ragged=["tokens"]), {"tokens": [[], []]})
    for form in ("Ragged", "jagged", "lazy stack"):
        with pytest.raises(InvalidArgument, match=r"key 'tokens'.*ragged="):
            write(make_table(), FORMS[form]())


@pytest.mark.both_transports
def test_a_tensordict_is_jagged_and_shares_the_batchs_memory(make_table):
    table = make_table(ragged=["tokens", "logp"], slice_len=2)
    logp = [np.full(5000 * len(row), 0.5, np.float32) for row in LISTS]
    write(table, steps(4) | {"tokens": ARRAYS, "logp": logp})
    assert table.read("env", as_tensordict=True)["tokens"][3].tolist() == [5, 6]
    # Later batches are in shared memory.
    for _ in range(3):
        batch = table.sample(2)
        tokens, tensordict = batch.data["tokens"], batch.to_tensordict()
        assert (tokens.batch_shape, tensordict.batch_size) == ((2, 2), (4,))
        assert lists(tokens) == [LISTS[value] for value in tensordict["value"]]
        assert tensordict["tokens"].layout == torch.jagged
        assert [row.tolist() for row in tensordict["tokens"].unbind()] == lists(tokens)
        assert tensordict["logp"].values().data_ptr() == batch.data["logp"].values.ctypes.data
        assert tensordict["value"].data_ptr() == batch.data["value"].ctypes.data
        assert not batch.data["logp"].values.flags.owndata


def test_keys_of_equal_lengths_can_be_combined_in_torch(make_table):
    table = write(make_table(ragged=["a", "b"], **IN_ORDER), {"a": ARRAYS, "b": ARRAYS})
    tensordict = table.sample(4).to_tensordict()
    assert (tensordict["a"] * tensordict["b"]).values().tolist() == [1, 4, 9, 16, 25, 36]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"slice_len": 2},
        {"slice_len": 3, "strict_length": False},
        {"episodes": True},
        {"episodes": True, "pad_output": True},
    ],
    ids=str,
)
def test_each_record_of_a_batch_has_its_own_tokens(make_anywhere, options):
    table = make_anywhere(ragged=["tokens"], **options)
    for number, stream in enumerate(SPREAD):
        first = 100 * number + 1
        write(table, rollouts(3 + number, first, (first + 1, first + 2 + number)), stream)
    batch = table.sample(30)
    assert set(batch.streams) == set(SPREAD)
    values, tokens = batch.data["value"], batch.data["tokens"]
    assert tokens.batch_shape == values.shape
    assert lists(tokens) == list(map(tokens_of, values.ravel()))


def test_a_vector_writer_takes_a_record_for_each_stream_and_step(make_anywhere):
    table = make_anywhere(ragged=["tokens"], schema=EXAMPLE)
    with table.vector_writer(SPREAD[:2]) as writer:
        writer.append({"tokens": Ragged.from_list([[7], []], np.int32)})
        writer.append({"tokens": Ragged.from_list([[8], [9, 9]], np.int32)}, mask=[False, True])
        writer.extend({"tokens": [LISTS[:2], LISTS[2:]]})
        writer.extend({"tokens": Ragged(np.concatenate(ARRAYS), [0, 3, 3, 4, 6], (2, 2))})
        writer.route({"tokens": np.array([[1, 1], [2, 2]], np.int32)}, [1, 0])
    assert lists(table.read(SPREAD[0])["tokens"]) == [[7], *LISTS[:2] * 2, [2, 2]]
    assert lists(table.read(SPREAD[1])["tokens"]) == [[], [9, 9], *LISTS[2:] * 2, [1, 1]]


def test_defaults_added_keys_updates_and_acknowledgements(make_anywhere):
    table = make_anywhere(ragged=["tokens", "mask"], defaults={"mask": np.ones(1, bool)})
    for stream in SPREAD:
        write(table, rollouts(2, 1), stream)
    table.add_keys({"logp": np.zeros(0, np.float32)}, ragged=["logp"])
    assert table.client.create_table(table.name, **table.options).schema["logp"].has_default
    batch = table.view("scorer", slice_len=2, fallback="none", lease=60).sample(3)
    assert (lists(batch.data["mask"]), lists(batch.data["logp"])) == ([[True]] * 6, [[]] * 6)
    tokens = batch.data["tokens"]
    assert batch.ack({"logp": Ragged(tokens.values.astype(np.float32) / 2, tokens.offsets)})
    longer = [[[number] * 50, []] for number in range(3)]
    mask = np.array([[True, False]] * 3)
    assert (table.update(batch.handles, {"tokens": longer}, mask).updated == mask).all()
    for number, stream in enumerate(batch.streams):
        with table.writer(stream) as writer:
            writer.append({"value": 0, "next": {"done": False}, "tokens": [], "logp": [3]})
            writer.extend(rollouts(1, 1))
        back = table.read(stream)
        assert lists(back["logp"]) == [[0.5], [1, 1], [3], []]
        assert lists(back["tokens"]) == [[number] * 50, [2, 2], [], [1]]


def test_an_open_writer_learns_of_a_ragged_key_that_was_added(make_table):
    table = make_table()
    with table.writer("env") as writer:
        writer.append({"x": 0})
        table.add_keys(EXAMPLE, ragged=["tokens"])
        writer.extend(LazyStackedTensorDict(*(TensorDict(x=1, tokens=t) for t in TENSORS)))
    assert lists(table.read("env")["tokens"]) == [[], *LISTS]


def test_a_large_ragged_is_copied_and_sent_in_pieces(make_table):
    offsets = np.cumsum([0, *np.random.default_rng(0).integers(0, 30_000, 50)])
    sent = Ragged(np.arange(2 * offsets[-1]).reshape(-1, 2), offsets)
    table, expected = make_table(ragged=["rows"]), sent.values.copy()
    with table.writer("env") as writer:
        writer.extend({"rows": sent})
        sent.values[:] = 0
    back = table.read("env")["rows"]
    np.testing.assert_array_equal(back.offsets, offsets)
    np.testing.assert_array_equal(back.values, expected)


def test_out_takes_the_values_at_its_front(make_table):
    table = write(make_table(ragged=["tokens"], **IN_ORDER), {"tokens": ARRAYS})
    with pytest.raises(InvalidArgument, match=r"key 'tokens'.*room for the values"):
        table.sample(4, out={"tokens": np.zeros((4, 3), np.int32)})
    room = np.zeros(8, np.int32)
    tokens = table.sample(4, out={"tokens": room}).data["tokens"]
    assert (lists(tokens), room.tolist()) == (LISTS, [1, 2, 3, 4, 5, 6, 0, 0])
    assert np.shares_memory(tokens.values, room)
    with pytest.raises(InvalidArgument, match="does not fit"):
        write(table, {"tokens": ARRAYS * 2}).sample(8, out={"tokens": room})


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("compressed", [False, True])
def test_an_export_comes_back(make_table, tmp_path, compressed):
    # The first takes the name of the file that has the shapes of the second.
    keys = ["tokens.shape", "tokens", ("deep", "rows")]
    rows = [np.full((len(row), 2), 0.5, np.float32) for row in LISTS]
    table = make_table(ragged=keys[1:], json=["info"], compression={"tokens": "lz4"})
    info = [{"a": 1}, {}, {"b": [2]}, None]
    write(table, {"tokens": ARRAYS, keys[2]: rows, "info": info, "tokens.shape": np.arange(4)})
    if compressed:
        table.export_memmap(tmp_path, progress=False, compressed=True)
    else:
        with pytest.warns(match="'tokens.shape' is 'tokens_shape~1'"):
            table.export_memmap(tmp_path, progress=False)
        loaded = TensorDict.load_memmap(tmp_path)
        assert [row.tolist() for row in loaded["tokens"].unbind(0)] == LISTS
        assert loaded[keys[2]].unbind(0)[3].shape == (2, 2)
    with pytest.raises(InvalidArgument, match=r"must be created with ragged=\[\('deep'"):
        make_table().import_memmap(tmp_path, progress=False)
    copy = make_table(ragged=keys[1:], json=["info"])
    assert copy.import_memmap(tmp_path, progress=False) == 4
    back = copy.read("env")
    assert (lists(back["tokens"]), back["info"].tolist()) == (LISTS, info)
    assert lists(back["deep"]["rows"]) == [row.tolist() for row in rows]
    assert back["tokens.shape"].tolist() == [0, 1, 2, 3]


def test_an_export_without_values_comes_back_and_a_damaged_one_does_not(make_table, tmp_path):
    table = write(make_table(ragged=["tokens"], schema=EXAMPLE), {"tokens": [[], []]})
    with pytest.warns(match="ragged values in 'tokens'"):
        table.export_memmap(tmp_path, progress=False)
    table.import_memmap(tmp_path, prefix="again-", progress=False)
    assert lists(table.read("again-env")["tokens"]) == [[], []]
    for lengths in ([1, 0], [1, -1], [0]):
        np.array(lengths, "<i8").tofile(tmp_path / "tokens.shape.memmap")
        with pytest.raises(InvalidArgument, match=r"cannot be imported: 'tokens\."):
            table.import_memmap(tmp_path, prefix="damaged-", progress=False)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_that_tensordict_saved_is_imported(make_table, tmp_path):
    saved = TensorDict({"tokens": torch.nested.nested_tensor(TENSORS), "x": torch.arange(4)}, [4])
    saved.memmap(tmp_path / "saved")
    table = make_table(ragged=["tokens"])
    table.import_memmap(tmp_path / "saved", progress=False)
    back = table.read("saved/0")
    assert (lists(back["tokens"]), back["x"].tolist()) == (LISTS, [0, 1, 2, 3])


@pytest.mark.measures_memory
def test_the_daemon_needs_little_more_than_the_tokens_bytes():
    random, keys, total = np.random.default_rng(0), ["tokens", "logp", "mask"], 0
    with replayring.LocalServer() as server, replayring.Client(server.address) as client:
        table = client.create_table("t", stream_capacity=100_000, ragged=keys)
        before = resident_bytes(server.process.pid)
        with table.writer("env") as writer:
            while total < 400 << 20:
                offsets = np.cumsum([0, *random.integers(256, 4097, 64)])
                column = Ragged(np.ones(offsets[-1], np.int32), offsets)
                writer.extend(dict.fromkeys(keys, column))
                # A backlog of messages would count too, and grows with how busy the machine is.
                writer.flush()
                total += 3 * column.values.nbytes
        assert total < resident_bytes(server.process.pid) - before < 1.1 * total


@pytest.mark.parametrize("slice_len", [1, 2])
def test_a_batchs_flat_tensordict_is_written_back(make_table, slice_len):
    options = IN_ORDER | {"slice_len": slice_len, "lease": 30, "defaults": {"score": 0.0}}
    table = write(make_table(ragged=["tokens"], **options), {"tokens": ARRAYS})
    batch = table.sample(4 // slice_len)
    data = batch.to_tensordict()
    data["tokens"] = data["tokens"] + 1
    assert table.update(batch.handles, data.select("tokens")).updated.shape == batch.handles.shape
    data["score"] = torch.arange(4.0)
    assert batch.ack(data.select("score"))
    records = table.read(batch.streams[0])
    assert lists(records["tokens"]) == [[2, 3, 4], [], [5], [6, 7]]
    assert records["score"].tolist() == [0, 1, 2, 3]
