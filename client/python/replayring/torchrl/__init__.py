"""TorchRL's replay buffers, with their records in a daemon. It needs the `torchrl` extra."""

# First, so that a TorchRL that lacks a name fails with a message that says so.
from replayring.torchrl import _internals  # noqa: F401
from replayring.torchrl._buffer import RemoteReplayBuffer
from replayring.torchrl._remote import remote

__all__ = ["RemoteReplayBuffer", "remote"]
