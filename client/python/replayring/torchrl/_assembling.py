"""Puts records back into the containers that their markers name."""

from __future__ import annotations

from typing import Any

import torch

from replayring._records.dtypes import Array, Shape
from replayring._records.tensors import to_tensor
from replayring._records.torch import to_non_tensor
from replayring._records.tree import Records
from replayring.torchrl._internals import as_tensorclass, unchecked_tensordict
from replayring.torchrl._markers import (
    MARKER,
    find_class,
    read_marker,
)

_PLAIN: dict[str, Any] = {}
_from_numpy = torch.from_numpy


def assemble(node: Records, leading: Shape, device: Any, inner: Shape = ()) -> Any:
    """Containers around the arrays, without copying them. `device` is None or the CPU."""
    form = _PLAIN
    # A marker's "@" sorts before letters, so one call rules a marker out for nearly every node.
    if node and min(node) < "A":
        for name in node:
            if name.startswith(MARKER):
                form = read_marker(name)
                node = {key: value for key, value in node.items() if key != name}
                break
        if "kind" in form:
            return _assemble_pytree(node, form, leading, device)
        inner = tuple(form.get("shape", inner))
    entries = {}
    for name, value in node.items():
        if type(value) is dict:
            entries[name] = assemble(value, leading, device, inner)
            continue
        try:
            entries[name] = _from_numpy(value)
        except TypeError:
            entries[name] = _other_leaf(value)
    size = torch.Size(leading + inner)
    # The tensors are on the device already, so TensorDict need not wait for any copy.
    data = unchecked_tensordict(entries, size, device, non_blocking=False, nested=False)
    if "names" in form:
        data.names = [None] * len(leading) + form["names"]
    return as_tensorclass(find_class(form["class"]), data) if "class" in form else data


def _other_leaf(array: Array) -> Any:
    if array.dtype != object:
        return to_tensor(array)
    return to_non_tensor(array if array.ndim else array.item(), ())


def _assemble_pytree(node: Records, form: dict[str, Any], leading: Shape, device: Any) -> Any:
    kind = form["kind"]
    if kind == "python":
        return node["value"].tolist()
    if kind in ("tensor", "numpy"):
        return to_tensor(node["value"]) if kind == "tensor" else node["value"]
    children = {
        name: assemble(value, leading, device) if type(value) is dict else _other_leaf(value)
        for name, value in node.items()
    }
    if kind == "dict":
        numbers = form.get("numbers", ())
        return {int(name) if name in numbers else name: v for name, v in children.items()}
    values = [children[str(i)] for i in range(len(children))]
    if "class" in form:
        return find_class(form["class"])(*values)
    return values if kind == "list" else tuple(values)
