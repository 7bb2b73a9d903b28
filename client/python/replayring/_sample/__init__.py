"""Sample requests, prefetching, and sampling into the caller's arrays."""
