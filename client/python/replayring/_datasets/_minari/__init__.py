"""Tables to and from Minari's datasets."""

from replayring._base.errors import Error

try:
    import minari  # noqa: F401
except ImportError as error:
    raise Error(f"Minari datasets need the `minari` extra: {error}") from error
