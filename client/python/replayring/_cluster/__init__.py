"""All shards as one: calls to several, the placement of streams, and joined batches."""
