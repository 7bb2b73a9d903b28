"""JAX's registered pytrees, random keys and devices. Nothing here imports JAX."""

from __future__ import annotations

import sys
from typing import Any

from replayring._records.dtypes import Array


def is_pytree_class(value: object) -> bool:
    """Whether its class was registered with JAX, as Flax's modules and train states are."""
    jax = sys.modules.get("jax")
    if jax is None or isinstance(value, dict | list | tuple | None):
        return False
    return not jax.tree_util.all_leaves([value])


def split_pytree(value: Any) -> tuple[dict[str, Any], Any]:
    """The direct children by name, and the structure whose `unflatten` joins such children."""
    trees = sys.modules["jax"].tree_util
    children, structure = trees.tree_flatten_with_path(value, lambda part: part is not value)
    return {trees.keystr(path, simple=True): child for path, child in children}, structure


def _is_random_key(value: Any) -> bool:
    jax = sys.modules["jax"]
    return is_jax_array(value) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def without_key_type(leaf: Any) -> Any:
    """A random key, even in a box such as a variable of Flax NNX, becomes its uint32 data."""
    jax = sys.modules.get("jax")
    if jax is None or not hasattr(leaf, "__array__"):
        return leaf
    inner = jax.tree_util.tree_leaves(leaf)
    return jax.random.key_data(inner[0]) if len(inner) == 1 and _is_random_key(inner[0]) else leaf


def is_jax_array(value: object) -> bool:
    """Also true of the placeholders that `jax.eval_shape` makes."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array | jax.ShapeDtypeStruct)


def _to_random_key(data: Array, like: Any) -> Any:
    jax = sys.modules["jax"]
    # `key_impl` takes no placeholder, so an array that only has its dtype stands in for `like`.
    stand_in = jax.numpy.zeros((), like.dtype)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(stand_in))


def to_jax_array(array: Array, like: Any) -> Any:
    """It is on the devices of `like`, and is a random key if that is one."""
    jax = sys.modules["jax"]
    value = _to_random_key(array, like) if _is_random_key(like) else array
    # JAX is free to move an uncommitted array to where it is used, and the result should be too.
    is_placed = isinstance(like, jax.ShapeDtypeStruct) or like.committed
    return jax.device_put(value, like.sharding if is_placed else None)
