import contextlib

import pytest

from tests.scenarios.driver import PROGRAMS, Peer
from tests.support.processes import needs


@pytest.fixture(params=[pytest.param(name, marks=needs(p[0])) for name, p in PROGRAMS.items()])
def start_peer(request):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(Peer(request.param))


@pytest.fixture
def peer(start_peer):
    """Its `connect` is the first command."""
    return start_peer()
