"""Writers, and the buffers and threads that carry their records to the shards."""
