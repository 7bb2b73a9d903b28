"""A stand-in for TorchRL's replay buffers. It needs the `torchrl` extra."""

from replayring.torchrl._buffer import RemoteReplayBuffer

__all__ = ["RemoteReplayBuffer"]
