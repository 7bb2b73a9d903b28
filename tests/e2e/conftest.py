import uuid

import pytest

import replayring
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def three_shards():
    with Cluster(3) as running:
        yield running.start_all()


@pytest.fixture(params=["one daemon", "three shards"])
def make_anywhere(request):
    """Like `make_table`, for a test that must pass on one daemon and over shards."""
    if request.param == "one daemon":
        address = request.getfixturevalue("server").address
    else:
        address = request.getfixturevalue("three_shards").listed[0]
    with replayring.Client(address, timeout=20) as client:

        def make(stream_capacity=100, **options):
            return client.create_table(uuid.uuid4().hex, stream_capacity=stream_capacity, **options)

        yield make
        for name in client.list_tables():
            client.drop_table(name)
