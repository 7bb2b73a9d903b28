"""The Go client, all three clients together, and languages that have only stock stubs."""

import base64
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from replayring._dtypes import BY_WIRE, encode_texts
from tests.support.certificates import Authority
from tests.support.processes import BIN, ROOT, eventually, needs, output_of
from tests.support.proxy import Proxy
from tests.support.records import leaves, steps, write

needs_go = needs(BIN / "go_peer")
BY_NAME = {dtype.name: dtype for dtype in BY_WIRE.values()}
OBSERVATIONS = [i / 2 for i in range(12)]


def numbers_in(text):
    return [float(number) for number in re.findall(r"(?<!\S)[\d.]+(?!\S)", text)]


@needs_go
def test_the_go_client_under_the_race_detector():
    assert re.search(
        r"^ok\s+replayring\s",
        output_of("go", "test", "-race", "-count=1", ".", cwd=ROOT / "client/go"),
        re.MULTILINE,
    )


@needs_go
def test_the_go_quickstart(server, client):
    assert numbers_in(output_of(BIN / "quickstart", server.address).strip("[]\n"))[::2] == list(
        range(6)
    )


def records(salt):
    """Two records of every dtype, whose bytes depend on the salt, and 5 MiB more in each."""

    def pattern(dtype, width):
        if dtype.is_text:
            texts = [str(salt), '"x"', "[]", "null", "1.5", "{}"]
            convert = {"string": str, "bytes": str.encode, "json": json.loads}[dtype.name]
            return np.fromiter(map(convert, texts), object).reshape(2, 3)
        modulus = 2 if dtype.name == "bool" else 251
        raw = (np.arange(2 * width * dtype.numpy.itemsize) * 37 + salt) % modulus
        return raw.astype(np.uint8).view(dtype.numpy).reshape(2, width)

    return {
        "large": pattern(BY_NAME["uint8"], 5 << 20),
        "of": {name: pattern(dtype, 3) for name, dtype in BY_NAME.items()},
    }


def as_bytes(name, array):
    return (
        b"".join(encode_texts(BY_NAME[name], array)) if array.dtype == object else array.tobytes()
    )


@needs_go
def test_each_language_reads_the_bytes_that_each_wrote(start_shards, tmp_path):
    authority = Authority(tmp_path)
    (tmp_path / "tokens").write_text("actor a\nlearner l\n")
    cluster = start_shards(
        3, *authority.flags(), "--token-file", str(tmp_path / "tokens"), start=False
    )
    authority.issue("server", *(address.split(":")[0] for address in cluster.listed))
    table = (
        cluster.start_all()
        .client(token="l", tls=authority.tls)
        .create_table("t", stream_capacity=2, seed=1)
    )

    def peer(program, token, *arguments):
        return output_of(BIN / program, cluster.listed[1], token, authority.tls.ca, *arguments)

    salts = {"env-2": 1, "env-6": 2, "env-0": 3}
    peer("interop_peer", "a", "write", "env-2", 1)
    peer("go_peer", "a", "write", "env-6", 2)
    write(table, records(3), "env-0")
    assert {stream.name: stream.shard + 1 for stream in table.streams()} == salts
    written = {
        stream: {key[-1]: leaf for key, leaf in leaves(records(salt)).items()}
        for stream, salt in salts.items()
    }
    assert len(written["env-0"]) == 19

    def read_in(program):
        streams, *lines = peer(program, "l", "read", 12).split("\n")
        return streams.split(), {
            name: base64.b64decode(text) for name, text in map(str.split, lines)
        }

    def read_in_python():
        batch = table.sample(12)
        return batch.streams, {
            key[-1]: as_bytes(key[-1], leaf) for key, leaf in leaves(batch.data).items()
        }

    for streams, found in (read_in("interop_peer"), read_in("go_peer"), read_in_python()):
        assert set(streams) == salts.keys()
        first_bytes = np.frombuffer(found["uint8"], np.uint8)[::3]
        rows = [(s, int(first != salts[s])) for s, first in zip(streams, first_bytes, strict=True)]
        for name in written["env-0"]:
            expected = np.stack([written[stream][name][row] for stream, row in rows])
            assert found[name] == as_bytes(name, expected), name


@needs_go
@pytest.mark.parametrize("program", ["interop_peer", "go_peer"])
def test_a_far_learner_has_several_requests_on_their_way(server, client, program):
    table = write(
        client.create_table("t", stream_capacity=99, slice_len=1, fallback="none"), steps(1)
    )
    with Proxy(server.address) as link, ThreadPoolExecutor() as pool:
        link.delay = 0.005
        starts = pool.submit(output_of, BIN / program, link.address, "", "", "prefetch", 30)
        eventually(lambda: table.stats().waiting_samplers == 8)
        write(table, steps(29))
        assert sorted(numbers_in(starts.result())) == list(range(30))


@pytest.fixture
def examples(tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


@needs("npm")
def test_node_with_stock_stubs(server, client, examples):
    output_of("npm", "install", "--no-package-lock", "--no-audit", cwd=examples / "node")
    assert (
        numbers_in(output_of("node", "quickstart.js", server.address, cwd=examples / "node"))
        == OBSERVATIONS
    )


@needs("mvn")
def test_java_with_stock_stubs(server, client, examples):
    command = [
        "mvn",
        "--quiet",
        "--batch-mode",
        "compile",
        "exec:java",
        f"-Dexec.args={server.address}",
    ]
    # Debian's Maven resets the colour, even in batch mode.
    output = output_of(*command, cwd=examples / "java").replace("\x1b[0m", "")
    assert numbers_in(output) == OBSERVATIONS


@needs("grpcurl")
def test_the_grpcurl_walk_through(server, client):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)[1]
    output = output_of("bash", "-ec", script.replace("127.0.0.1:50151", server.address))
    sampled = base64.b64decode(re.search(r'"data": "(.*)"', output)[1])
    assert len(sampled) == 2
    assert set(sampled) <= {1, 2, 3}
