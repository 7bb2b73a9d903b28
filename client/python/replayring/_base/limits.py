"""The daemon's limits, so that a call past one is refused before its data is copied."""

from replayring._base.errors import InvalidArgument

MAX_RECORD_BYTES = 256 << 20
MAX_BATCH_BYTES = 1 << 30
MAX_BATCH_RECORDS = 1 << 24
MAX_LEAVES = 4096
MAX_NESTING = 32
MAX_NAME_BYTES = 256
MAX_PACED_RECORDS = 1024
MAX_SLICES = 1_000_000


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InvalidArgument(f"{what} has {size} bytes; the limit is {limit}", "TOO_LARGE")
