"""What goes in front of the class of a sampler that the daemon cannot draw for."""

from __future__ import annotations

import contextlib
from typing import Any

from torchrl.data.replay_buffers import samplers

from replayring._base.errors import InvalidArgument


class LocalSampler(samplers.Sampler):  # type: ignore[misc]
    """TorchRL's own code chooses the slots, and their records are then read from the table."""

    def sample(self, storage: Any, batch_size: int) -> Any:
        with self._scanning(storage):
            return super().sample(storage, batch_size)

    def _sampleable_count(self, storage: Any, batch_size: int) -> Any:
        with self._scanning(storage):
            return super()._sampleable_count(storage, batch_size)

    def _scanning(self, storage: Any) -> Any:
        if not hasattr(storage, "link") or storage.thread.streams is not None:
            return contextlib.nullcontext()
        link = storage.link
        streams = link.listing()
        if others := [s.name for _, s in streams if not link.slots.is_home(s.name)]:
            raise InvalidArgument(
                f"this {type(self).__name__} runs in the sampling process and needs slots, but "
                f"another writer's stream {others[0]!r} is in table {link.table.name!r}"
            )
        # TorchRL's slice samplers read only keys of `storage[:]`. A script's subclass may do more.
        is_stock = type(self).__bases__[-1].__module__.startswith("torchrl.")
        return storage.scanning(streams, is_stock and isinstance(self, samplers.SliceSampler))
