"""Messages generated from proto/replayring/v1 by `./run format`."""
