import os
import uuid

import pytest

from tests.deploy.containers import make_network, sh
from tests.deploy.kubernetes import Namespace, control_plane


@pytest.fixture(scope="session", autouse=True)
def _private_network(tmp_path_factory):
    if "IMAGE_ROOT" not in os.environ:
        pytest.exit("these tests change mounts and networks: run them with ./run check-deploy")
    make_network()
    hosts = tmp_path_factory.mktemp("etc") / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    sh("mount", "--bind", hosts, "/etc/hosts")
    # The resolver of the C library reads that file afresh, as a cluster's DNS would answer.
    os.environ["GRPC_DNS_RESOLVER"] = "native"


@pytest.fixture(scope="session")
def _control_plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")):
        yield


@pytest.fixture
def namespace(_control_plane):
    return Namespace(f"n{uuid.uuid4().hex[:8]}")
