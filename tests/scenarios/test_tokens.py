"""Tokens, and files that hold them."""

import pytest

import replayring
from tests.scenarios.driver import fails
from tests.scenarios.relay import Relay
from tests.support.cluster import names_on
from tests.support.processes import eventually, replace_file
from tests.support.records import stored

BOTH_TRANSPORTS = True


@pytest.fixture
def guarded(start_shards, tmp_path):
    """Makes shards that know one learner's token, and returns them with a way to replace it."""

    def start(count):
        listing = tmp_path / "tokens"
        listing.write_text("admin root\nactor act\nlearner first\n")
        cluster = start_shards(count, "--token-file", str(listing))

        def knows(address, token):
            try:
                with replayring.Client(address, token) as client:
                    return not client.table("t").stats().missing_shards
            except replayring.PermissionDenied:
                return False

        def replace(token):
            replace_file(listing, f"admin root\nlearner {token}\n")
            eventually(lambda: knows(cluster.listed[0], token))

        table = cluster.client(token="root").create_table("t", stream_capacity=9)
        return cluster, table, replace

    return start


def test_a_wrong_token_or_role_is_denied_at_once(peer, guarded):
    address = guarded(1)[0].listed[0]
    for options in ({}, {"token": "wrong"}):
        with fails("PermissionDenied", "token"):
            peer.connect(address, timeout=1e6, **options)
    with fails("PermissionDenied", "learner"):
        peer.connect(address, token="act\r\n").sample(slices=1)


def test_a_writer_does_not_wait_for_a_token(peer, start_shards, tmp_path):
    cluster = start_shards(1, folder=tmp_path)
    cluster.client().create_table("t", stream_capacity=9)
    peer.connect(cluster.listed[0], timeout=1e6)
    (tmp_path / "tokens").write_text("actor act")
    cluster.stop(0)
    cluster.start(0, "--token-file", str(tmp_path / "tokens"))
    with fails("PermissionDenied", "token"):
        peer.writer("env")


def test_a_token_file_that_is_of_no_use_is_named(peer, server, tmp_path):
    path = tmp_path / "token"
    for contents, words in [(None, "[Nn]o such file"), (" \n", "empty"), ("a b", "ASCII")]:
        if contents is not None:
            path.write_text(contents)
        with fails("InvalidArgument", f"(?=.*{path}).*{words}"):
            peer.connect(server.address, token_file=path)
    with fails("InvalidArgument", "directory"):
        peer.connect(server.address, token_file=tmp_path)
    path.write_text("a")
    with fails("InvalidArgument", "not both|exclude each other"):
        peer.connect(server.address, token="a", token_file=path)


def test_writers_and_calls_survive_rotations(peer, guarded, tmp_path):
    (cluster, table, replace), path = guarded(2), tmp_path / "token"
    names = names_on(table)
    path.write_text("\ufeff first\r\n")
    writer = peer.connect(cluster.listed[0], token_file=path).writer(*names).store(0, 1)
    # A file that is rewritten in place is empty for a moment.
    path.write_text("")
    assert peer.stats().size == 2
    for value, token in enumerate(["second", "third"], 1):
        replace(token)
        path.write_text(token)
        writer.store(value, 1)
        assert set(peer.sample(slices=100).values) == set(range(value + 1))
    replace("fourth")
    for call in (lambda: writer.store(-1, 1), peer.stats):
        with fails("PermissionDenied", "token"):
            call()
    assert [stored(table, name) for name in names] == [[0, 1, 2]] * 2
    assert not any(stream.gaps for stream in table.streams())


def test_a_call_that_is_refused_as_the_file_changes_is_made_again(peer, guarded, tmp_path):
    (cluster, _, _), path = guarded(1), tmp_path / "token"
    with Relay(cluster.listed[0]) as relay:
        path.write_text("withdrawn")
        relay.before_error = lambda: path.write_text("first")
        assert peer.connect(relay.address, token_file=path).stats().size == 0

        # Only once, however often the file changes.
        refusals = []
        relay.before_error = lambda: refusals.append(path.write_text(f"wrong-{len(refusals)}"))
        path.write_text("withdrawn")
        with fails("PermissionDenied"):
            peer.stats()
        assert len(refusals) == 2
