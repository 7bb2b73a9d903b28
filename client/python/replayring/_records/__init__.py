"""Records and batches as NumPy arrays, their schemas, and their form on the wire."""
