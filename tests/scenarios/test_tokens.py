"""Tokens, and files that hold them."""

import pytest

import replayring
from tests.scenarios.driver import fails
from tests.support.processes import eventually, replace_file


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
