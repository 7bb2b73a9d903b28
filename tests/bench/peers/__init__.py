"""Other replay buffers, a file for each. Each is used by its fastest documented path."""
