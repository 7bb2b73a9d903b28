"""Torch tensors that share the memory of arrays. Importing this imports torch, and no more."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from replayring._records.dtypes import BFLOAT16, Array
from replayring._records.ragged import Ragged


def to_tensor(array: Array) -> Any:
    # Comparing with BFLOAT16.numpy would import ml_dtypes.
    if array.dtype.type.__name__ == BFLOAT16.name:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_jagged(ragged: Ragged, offsets: dict[bytes, Any]) -> Any:
    """Torch combines two jagged tensors only if they have the very same tensor of offsets."""
    shared = offsets.setdefault(ragged.offsets.tobytes(), torch.from_numpy(ragged.offsets))
    lengths = ragged.lengths
    return torch.nested.nested_tensor_from_jagged(
        to_tensor(ragged.values),
        shared,
        min_seqlen=int(lengths.min()) if lengths.size else 0,
        max_seqlen=int(lengths.max(initial=0)),
    )
