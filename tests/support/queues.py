"""For tests of leased views."""

from tests.support.views import firsts

# Its leases never run out in a test.
LEASED = {"fallback": "none", "lease": 600}
# Each record is a unit.
QUEUE = {"slice_len": 1, **LEASED}
# Long enough to be renewed in time on a busy machine.
BRIEF = 0.6
_STATES = (
    "awaited",
    "fresh_queued",
    "leased",
    "finished",
    "given_up",
    "stale_dropped",
    "fresh_dropped",
)


def counts(view):
    """The units in each state that has some."""
    stats = view.stats()
    return {state: getattr(stats, state) for state in _STATES if getattr(stats, state)}


def units(*batches):
    """The first values, sorted, since shards have no common order."""
    return sorted(firsts(*batches))
