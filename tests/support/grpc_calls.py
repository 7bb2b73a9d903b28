"""Shows which calls of this process's Python clients go by gRPC."""

import contextlib
from unittest import mock

from replayring._transport.channel import _Channel


@contextlib.contextmanager
def grpc_calls():
    """Yields a list, to which each call adds the name of its method."""
    names, method = [], _Channel.method

    def noted(channel, name):
        names.append(name)
        return method(channel, name)

    with mock.patch.object(_Channel, "method", noted):
        yield names
