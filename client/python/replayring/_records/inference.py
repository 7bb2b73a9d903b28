"""Works out a schema, and how many records a write has, from the values alone."""

from __future__ import annotations

from typing import Any

from replayring._base.arguments import Key
from replayring._base.errors import InvalidArgument
from replayring._records import leaves
from replayring._records.dtypes import JSON, Shape
from replayring._records.payload import add_node
from replayring._records.ragged import Ragged
from replayring._records.ragged_columns import (
    by_record,
    infer_column_type,
)
from replayring._records.schema import Field, Schema, blaming
from replayring._records.tree import NO_FORMS, Forms, Node, NonTensor, Tree
from replayring.v1 import tensor_pb2


def leading_shape(tree: Tree, rank: int, forms: Forms = NO_FORMS) -> Shape:
    """The first `rank` dimensions, which count records."""
    root = tree.nodes[()]
    if root is not None and len(root.batch_size) > rank:
        raise InvalidArgument(
            f"expected a TensorDict with {rank} batch dimensions, but its batch size is "
            f"{list(root.batch_size)}; `append` takes one step and `extend` takes several"
        )
    if root is not None and len(root.batch_size) == rank:
        return root.batch_size
    if rank == 0:
        return ()
    # Ragged keys come last, since they may number the records of two dimensions in one.
    for key in sorted(tree.leaves, key=forms.ragged.__contains__):
        if isinstance(value := tree.leaves[key], NonTensor):
            continue
        with blaming(key):
            if key in forms.ragged or isinstance(value, Ragged):
                value = by_record(value, rank)
            is_array = leaves.is_array(value)
            shape = tuple((value if is_array else leaves.as_objects(value, rank, ())).shape)
            if len(shape) < rank:
                raise InvalidArgument(
                    f"its shape is {list(shape)}, but {rank} leading dimensions must count records"
                )
        return shape[:rank]
    raise InvalidArgument("a record needs at least one leaf")


def infer_field(key: Key, value: Any, leading: Shape, forms: Forms) -> Field:
    with blaming(key):
        if key in forms.ragged:
            return Field(key, infer_column_type(value, len(leading)), ())
        if key in forms.json:
            return Field(key, JSON, ())
        dtype, array = leaves.infer(value, leading)
    return Field(key, dtype, array.shape[len(leading) :])


def infer_schema(tree: Tree, leading: Shape, forms: Forms = NO_FORMS) -> Schema:
    rank = len(leading)
    layout = tensor_pb2.Layout()
    for key, node in tree.nodes.items():
        if node is not None and key:
            add_node(layout, key, Node(node.batch_size[rank:], node.names[rank:]))
        elif key:
            add_node(layout, key, Node())
    for key, value in tree.leaves.items():
        field = infer_field(key, value, leading, forms)
        leaf = layout.leaves.add(key={"path": key}, tensor={"shape": field.shape})
        field.dtype.set_in(leaf.tensor)
    return Schema(layout, declared=forms)
