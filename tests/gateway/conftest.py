import contextlib

import pytest

from tests.support.cluster import Cluster
from tests.support.gateway import Gateway
from tests.support.stub import Stub


@pytest.fixture(scope="package")
def shared_cluster():
    with Cluster(3) as cluster:
        yield cluster.start_all()


@pytest.fixture(scope="package")
def shared_gateway(shared_cluster):
    with Gateway(shared_cluster.listed[1]) as running:
        yield running


@contextlib.contextmanager
def _stub_of(address):
    with Stub(address) as stub:
        yield stub
        for name in stub.ListTables().tables:
            stub.DropTable(table=name)


@pytest.fixture
def direct(server):
    """A stub of one daemon."""
    with _stub_of(server.address) as stub:
        yield stub


@pytest.fixture
def relayed(shared_gateway):
    """A stub of a gateway over three shards."""
    with _stub_of(shared_gateway.address) as stub:
        yield stub


@pytest.fixture(params=["direct", "relayed"])
def stub(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Stub(*arguments))
