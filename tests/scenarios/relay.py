"""A gRPC proxy on loopback that can change, hold back or leave out a real daemon's replies."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

_PASSED_ON = ("replayring-shard", "authorization")


class EndOfCall(Exception):
    """A rewrite raises it to end the call with a status code."""


def _until_cancelled(requests):
    with contextlib.suppress(grpc.RpcError):
        yield from requests


class Relay(grpc.GenericRpcHandler, contextlib.AbstractContextManager):
    def __init__(self, target):
        # For a method's name, a function from each reply's bytes to those that the client gets.
        self.rewrites = {}
        # Runs before an error of the daemon is passed on.
        self.before_error = lambda: None
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(target, options)
        self._server = grpc.server(ThreadPoolExecutor(16), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        headers = [(k, v) for k, v in details.invocation_metadata if k in _PASSED_ON]
        name = details.method.rpartition("/")[2]
        if name == "OpenLocalChannel":
            # Calls would go past it. So it lacks the method, as an older daemon does.
            return None

        # On the wire, a unary call is a stream of one message each way.
        def forward(requests, context):
            call = self._channel.stream_stream(details.method)(
                _until_cancelled(requests), metadata=headers
            )
            context.add_callback(call.cancel)
            try:
                for reply in call:
                    yield self.rewrites.get(name, bytes)(reply)
            except EndOfCall as end:
                context.set_code(end.args[0])
            except grpc.RpcError as error:
                self.before_error()
                context.set_trailing_metadata(error.trailing_metadata() or ())
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)

    def __exit__(self, *exception):
        self._server.stop(0).wait()
        self._channel.close()


class Hold:
    """A rewrite that holds replies back until they may go."""

    def __init__(self):
        self.has_reply, self.may_go = threading.Event(), threading.Event()

    def __call__(self, reply):
        self.has_reply.set()
        self.may_go.wait(20)
        return reply


def editing(message_type, edit):
    """A rewrite in which `edit` changes the parsed reply."""

    def rewrite(reply):
        message = message_type.FromString(reply)
        edit(message)
        return message.SerializeToString()

    return rewrite
