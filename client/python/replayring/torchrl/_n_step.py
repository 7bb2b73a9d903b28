"""What a buffer must be like for the daemon to serve it n-step returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from replayring._base.errors import InvalidArgument
from replayring._records.tree import Records
from replayring.torchrl._markers import MARKER, read_marker


def check_sampler(options: Mapping[str, Any], local_sampler: str | None) -> None:
    if local_sampler is not None:
        raise InvalidArgument(
            f"n_step needs a sampler that the daemon draws for, and a {local_sampler} runs here"
        )
    if options.get("slice_len") is not None or options.get("episodes"):
        raise InvalidArgument("n_step needs a sampler of single transitions, not of slices")


def check_items(records: Records) -> None:
    """The daemon adds one "gamma" and one "steps_to_next_obs" to each item."""
    for name in records:
        form = read_marker(name) if name.startswith(MARKER) else {}
        if form.get("shape") or "class" in form or form.get("kind", "dict") != "dict":
            raise InvalidArgument(
                "n_step needs items that are dicts, or TensorDicts of one step with no batch "
                "dimension; for several environments, give the storage ndim=2"
            )
