"""TorchRL's replay buffers, with their records in a daemon. It needs the `torchrl` extra.

`remote` puts a mixin in front of the classes of a buffer (`_single`, `_ensemble`), its storage
(`_storage`), its writer (`_writer`) and its sampler (`_drawing`, `_local_sampler`). They share one
`Link` to the table. `RemoteReplayBuffer` (`_buffer`) has the same storage and writer, and samples
through `_fetching`. `_slots` explains slots, lanes and home streams.
"""

# First, so that a TorchRL that lacks a name fails with a message that says so.
from replayring.torchrl import _internals  # noqa: F401
from replayring.torchrl._buffer import RemoteReplayBuffer
from replayring.torchrl._remote import remote

__all__ = ["RemoteReplayBuffer", "remote"]
