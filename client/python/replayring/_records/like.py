"""Gives fetched parameters the types of the caller's own tree."""

from __future__ import annotations

import copy
import reprlib
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._records.containers import (
    as_entry_key,
    is_collection,
    is_named_tuple,
    is_struct,
    parts_of,
)
from replayring._records.jax_trees import is_jax_array, is_pytree_class, split_pytree, to_jax_array

_PUBLISHED_WHOLE = "has parts in like, but was published as one value"


def shaped_like(value: Any, like: Any, key: Key = ()) -> Any:
    """`like` is not changed. Values, dtypes and shapes are those that were published."""
    if is_collection(like):
        return _as_collection(value, like, key)
    if isinstance(like, Mapping):
        return _as_mapping(value, like, key)
    if isinstance(value, np.ndarray) and is_pytree_class(like):
        return _as_box(value, like, key)
    if not isinstance(like, list | tuple) and not is_struct(like):
        return _as_leaf(value, like, key)
    models = parts_of(like)
    found = _entries(value, models, key)
    parts = {name: shaped_like(found[name], model, (*key, name)) for name, model in models.items()}
    if is_named_tuple(like):
        return like._make(parts.values())
    if isinstance(like, list | tuple):
        return type(like)(parts.values())
    if is_pytree_class(like):
        return split_pytree(like)[1].unflatten(parts.values())
    # A copy keeps the static fields, and may be frozen.
    result = copy.copy(like)
    for name, part in parts.items():
        object.__setattr__(result, name, part)
    return result


def _mismatch(key: Key, why: str) -> InvalidArgument:
    return InvalidArgument(f"key {key_name(key)} {why}", "SCHEMA_MISMATCH")


def _by_name(value: Any, key: Key) -> dict[str, Any]:
    if isinstance(value, dict):
        return {str(name): child for name, child in value.items()}
    if isinstance(value, list | tuple):
        return parts_of(value)
    raise _mismatch(key, _PUBLISHED_WHOLE)


def _entries(value: Any, names: Iterable[str], key: Key) -> dict[str, Any]:
    found, wanted = _by_name(value, key), set(names)
    if absent := wanted - found.keys():
        published = reprlib.repr(sorted(found))
        why = f"is in like, but was not published; that level has {published}"
        raise _mismatch((*key, min(absent)), why)
    if extra := found.keys() - wanted:
        raise _mismatch((*key, min(extra)), "was published, but is not in like")
    return found


def _as_mapping(value: Any, like: Any, key: Key) -> Any:
    if like.keys() == {"state", "param_groups"} and "torch" in sys.modules:
        # A torch optimizer has no state until its first step, so `like` cannot tell its types.
        found = _entries(value, like, key)
        return found | {"state": _as_tensors(found["state"])}
    parts = _parts_by_path(value, {as_entry_key(name): model for name, model in like.items()}, key)
    entries = {name: parts[as_entry_key(name)] for name in like}
    result = copy.copy(like) if isinstance(like, dict) else type(like)(entries)
    if isinstance(result, MutableMapping):
        # Flax NNX's State unwraps a nested State when it is assigned, but not in its constructor.
        result.update(entries)
    return result


def _parts_by_path(value: Any, models: dict[Key, Any], key: Key) -> dict[Key, Any]:
    """A tuple as a key stands for several levels."""
    if () in models:
        return {(): shaped_like(value, models[()], key)}
    groups: dict[str, dict[Key, Any]] = {}
    for path, model in models.items():
        groups.setdefault(path[0], {})[path[1:]] = model
    found = _entries(value, groups, key)
    return {
        (name, *path): part
        for name, group in groups.items()
        for path, part in _parts_by_path(found[name], group, (*key, name)).items()
    }


def _as_tensors(value: Any) -> Any:
    from replayring._records.tensors import to_tensor

    if isinstance(value, dict):
        return {name: _as_tensors(child) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_tensors, value))
    return to_tensor(value) if isinstance(value, np.ndarray) else value


def _as_collection(value: Any, like: Any, key: Key) -> Any:
    tensordict = sys.modules["tensordict"]
    if tensordict.utils.is_non_tensor(like):
        from replayring._records.torch import to_non_tensor

        return to_non_tensor(value, tuple(like.batch_size))
    models = {name: model for name, model in like.items() if model is not None}
    found = _entries(value, models, key)
    parts = {name: shaped_like(found[name], model, (*key, name)) for name, model in models.items()}
    names = like.names if any(like.names) else None
    try:
        result = tensordict.TensorDict(parts, like.batch_size, device=like.device, names=names)
    except RuntimeError as error:
        raise _mismatch(key, f"does not fit the batch size of like: {error}") from None
    return type(like).from_tensordict(result) if tensordict.is_tensorclass(like) else result


def _as_box(value: Any, like: Any, key: Key) -> Any:
    """For a pytree around one array, such as a variable of Flax NNX."""
    models, structure = split_pytree(like)
    if len(models) != 1:
        raise _mismatch(key, _PUBLISHED_WHOLE)
    return structure.unflatten([shaped_like(value, model, key) for model in models.values()])


def _as_leaf(value: Any, like: Any, key: Key) -> Any:
    is_array = hasattr(like, "__array__") or is_jax_array(like)
    if is_array and isinstance(value, dict | list | tuple):
        raise _mismatch(key, "is an array in like, but was published with parts")
    if not isinstance(value, np.ndarray):
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(like, torch.Tensor):
        return _as_tensors(value).to(like.device)
    if is_jax_array(like):
        try:
            return to_jax_array(value, like)
        except (TypeError, ValueError) as error:
            raise _mismatch(key, f"does not fit the JAX array in like: {error}") from None
    return value[()] if isinstance(like, np.generic) else value
