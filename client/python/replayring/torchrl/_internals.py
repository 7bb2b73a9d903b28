"""All that the adapter takes from TorchRL and TensorDict beyond their public names.

It imports no private name of theirs. The private members that it overrides or calls are listed
here, so that a version without one fails at import, and not by silently skipping an override.
"""

from __future__ import annotations

import functools
import importlib
from importlib import metadata
from typing import Any

from tensordict import TensorDict
from torch.utils import _pytree

_MEMBERS = {
    "tensordict": {"TensorDict": "_new_unsafe", "TensorClass": "_from_tensordict"},
    "torchrl.data.replay_buffers": {
        "ReplayBuffer": "_init _sample _extend _increment_counter _clear_prefetch_queue_locked "
        "_counter_value _is_tensordict _transpose stats wait_until_sampleable "
        "submit_update_if_present",
        "ReplayBufferEnsemble": "_route _sample end_streams",
        "PrioritizedReplayBuffer": "_catch_up_prioritized_sampler",
        "TensorDictPrioritizedReplayBuffer": "_catch_up_prioritized_sampler",
        "Storage": "_attached_entities _default_checkpointer _empty _is_full _last_cursor_index "
        "_mutation_revision _bump_mutation_revision _rand_given_ndim _content_devices _fork_safe "
        "_share_memory_",
        "TensorStorage": "_len _len_along_dim0 _total_shape",
        "Sampler": "_empty _remaining_batches _rng _sampleable_count _set_sample_names",
        "SliceSampler": "_adjusted_batch_size _resolve_traj_key _warn_if_short_batch output_layout "
        "_batch_size_multiplier",
        "StreamingSliceSampler": "_end_stream",
        "PrioritizedSampler": "_max_priority _retransform_priority_trees",
        "RoundRobinWriter": "_cursor _empty _write_count generations_of",
    },
}


def check_versions() -> None:
    for module_name, classes in _MEMBERS.items():
        module, package = importlib.import_module(module_name), module_name.partition(".")[0]
        for name, members in classes.items():
            for member in members.split():
                if not hasattr(getattr(module, name, None), member):
                    raise ImportError(
                        f"replayring.torchrl needs {name}.{member}, which {package} "
                        f"{metadata.version(package)} lacks; it is tested with {package} 0.15"
                    )


check_versions()

# TensorDict's constructor checks every entry, which takes longer than a whole small sample.
unchecked_tensordict = TensorDict._new_unsafe
tree_map = _pytree.tree_map


def records_per_item(sampler: Any) -> int:
    """CatFrames makes a sampler that draws a whole slice for each item of a batch."""
    return getattr(sampler, "_batch_size_multiplier", None) or 1


def fields_of(instance: Any) -> Any:
    """A tensorclass's TensorDict, in which nested tensorclasses keep their types."""
    return instance._tensordict


def as_tensorclass(kind: Any, fields: Any) -> Any:
    """As indexing makes one: `__post_init__` has run on these values already."""
    return kind._from_tensordict(fields)


@functools.cache
def _subclass(mixin: type, base: type) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return blank, (mixin, base), self.__getstate__()

    made: type = type(base)(base.__name__, (mixin, base), {"__reduce_ex__": reduce})
    return made


def graft(target: Any, mixin: type) -> Any:
    """Puts `mixin` in front of the object's class.

    The object stays the same one, so that whatever holds it, such as a scheduler, an ensemble or
    the script, reaches the table too. Trainers' checks of its type still pass.
    """
    base: type = type(target)
    target.__class__ = _subclass(mixin, base)
    return target


def blank(mixin: type, base: type) -> Any:
    """Pickles name this function and the mixins, so they must keep their names and modules."""
    return object.__new__(_subclass(mixin, base))
