"""What one language wrote, each reads; and what each does as a learner of large or far tables."""

import contextlib
import itertools
import json
import shutil

import numpy as np
import pytest

from replayring.v1 import tensor_pb2
from tests.scenarios.driver import Peer
from tests.scenarios.peer import as_bytes, patterns
from tests.support.certificates import Authority
from tests.support.processes import BIN, eventually, needs, resident_bytes
from tests.support.proxy import Proxy
from tests.support.records import leaves, steps, write


def texts_for(salt):
    """They are JSON too. Their characters take from one to four bytes."""
    return [str(salt), '"é漢😀"', "[]", "null", '["e\u0301\u2028", 1.5]', '{"ключ": {}}']


def parse_json(raw, count):
    ends = 4 * count + np.cumsum([0, *np.frombuffer(raw, "<u4", count)])
    return [json.loads(raw[start:end]) for start, end in itertools.pairwise(ends)]


@needs(BIN / "go_peer")
def test_each_language_reads_the_bytes_that_each_wrote(launchers, start_shards, tmp_path):
    authority = Authority(tmp_path)
    (tmp_path / "tokens").write_text("actor a\nlearner l\n")
    flags = *authority.flags(), "--token-file", str(tmp_path / "tokens")
    cluster = start_shards(3, *flags, start=False)
    authority.issue("server", *(address.split(":")[0] for address in cluster.listed))
    client = cluster.start_all().client(token="l", tls=authority.tls)
    table = client.create_table("t", stream_capacity=2, seed=1)
    languages = ["python", "cpp", "plain go"]
    salts, written = {"env-2": 1, "env-6": 2, "env-0": 3}, {}

    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Peer(launchers[language])) for language in languages]
        for peer, (stream, salt) in zip(peers, salts.items(), strict=True):
            peer.connect(cluster.listed[1], token="a", ca=authority.tls.ca)
            peer.write_patterns(stream=stream, salt=salt, texts=texts_for(salt))
            flat = leaves(patterns(salt, texts_for(salt)))
            written[stream] = {key[-1]: leaf for key, leaf in flat.items()}
        assert {stream.name: stream.shard + 1 for stream in table.streams()} == salts

        for peer, language in zip(peers, languages, strict=True):
            (folder := tmp_path / language).mkdir()
            peer.connect(cluster.listed[1], token="l", ca=authority.tls.ca)
            streams = peer.save_sample(slices=12, folder=folder)
            found = {path.name: path.read_bytes() for path in folder.iterdir()}
            shutil.rmtree(folder)
            assert set(streams) == salts.keys()
            # One for each dtype, and the large one in place of D_TYPE_UNSPECIFIED.
            assert len(found) == len(tensor_pb2.DType.keys())
            firsts = zip(streams, found["uint8"][::3], strict=True)
            rows = [(stream, int(first != salts[stream])) for stream, first in firsts]
            for name in written["env-0"]:
                expected = np.stack([written[stream][name][row] for stream, row in rows])
                if name == "json":
                    # Python escapes what the others leave as it is.
                    assert parse_json(found[name], expected.size) == list(expected.flat)
                else:
                    assert found[name] == as_bytes(name, expected), name


def test_names_outside_ascii_stay_as_they_are(peer, start_shards):
    cluster, names = start_shards(2), ["é", "e\u0301", "环境", "😀"]
    table = cluster.client().create_table("t", stream_capacity=9, slice_len=1)
    peer.connect(cluster.listed[0]).writer(*names).extend(0, 1).close()
    assert [stream.name for stream in table.streams()] == sorted(names)
    assert sorted(peer.sample(slices=4).streams) == sorted(names)


def test_a_far_learner_has_several_requests_on_their_way(peer, server, client):
    table = client.create_table("t", stream_capacity=99, slice_len=1, fallback="none")
    write(table, steps(1))
    with Proxy(server.address) as link:
        link.delay = 0.005
        peer.connect(link.address, shared_memory=False).prefetch(slices=1, ahead=8)
        starts = peer.next().starts
        eventually(lambda: table.stats().waiting_samplers == 8)
        write(table, steps(29))
        assert sorted(starts + [peer.next().starts[0] for _ in range(29)]) == list(range(30))


# The race detector's own memory stays.
@pytest.mark.parametrize(
    "start_peer",
    ["python", "cpp", pytest.param("plain go", marks=needs(BIN / "go_peer"))],
    indirect=True,
)
@pytest.mark.measures_memory
def test_the_memory_of_large_batches_returns(peer, server, client):
    table = client.create_table("t", stream_capacity=1)
    write(table, steps(1) | {"frame": np.ones((1, 1 << 20), np.uint8)})
    peer.connect(server.address, shared_memory=False).sample(slices=1)
    before = resident_bytes(peer.pid)
    for _ in range(2):
        assert len(peer.sample(slices=200).streams) == 200
    assert resident_bytes(peer.pid, "VmHWM") > before + (190 << 20)
    peer.collect_garbage()
    eventually(lambda: resident_bytes(peer.pid) < before + (50 << 20))
