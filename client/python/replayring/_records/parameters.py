"""Encodes a whole TensorDict or nested dict, such as a policy's weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._base.limits import MAX_BATCH_BYTES, check_size
from replayring._records.dtypes import dump_json
from replayring._records.leaves import infer, is_array
from replayring._records.payload import Payload, add_node
from replayring._records.schema import blaming
from replayring._records.sequence_types import without_types
from replayring._records.tree import Node, NonTensor, flatten
from replayring.v1 import service_pb2


def _as_json(value: Any) -> str | None:
    """Python's own values travel as JSON, and so come back as they were and not as arrays."""
    if isinstance(value, NonTensor):
        return None if value.stacked or isinstance(value.value, bytes) else dump_json(value.value)
    if is_array(value) or isinstance(value, np.generic):
        return None
    try:
        return dump_json(value)
    except InvalidArgument:
        return None


def encode_publish(name: str, parameters: Any) -> bytes:
    request = service_pb2.PublishRequest(name=name)
    layout, payload, tree = request.parameters, Payload(), flatten(without_types(parameters))
    for key, node in tree.nodes.items():
        add_node(layout, key, node or Node())
    for key, value in tree.leaves.items():
        with blaming(key):
            if (text := _as_json(value)) is not None:
                layout.non_tensors.add(json=text).key.path.extend(key)
            else:
                payload.add_leaf(layout, key, *infer(value, ()))
    check_size("the parameter set", payload.size, MAX_BATCH_BYTES)
    return payload.seal(request)
