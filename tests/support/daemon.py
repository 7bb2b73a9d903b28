"""A daemon with a data folder, which a test stops and starts."""

import signal

import replayring


class Daemon:
    """One address and one folder, through any number of processes."""

    def __init__(self, path):
        self.folder = path / "data" / "replay"
        self.address = f"unix:{path / 'socket'}"
        self.client = replayring.Client(self.address)
        self.server = None

    def start(self, *flags):
        self.server = replayring.LocalServer(
            "--data-dir", str(self.folder), *flags, listen=self.address
        )
        return self.client

    def stop(self, how=signal.SIGTERM):
        self.server.process.send_signal(how)
        assert self.server.process.wait(60) == (-how if how == signal.SIGKILL else 0)
        self.server.stop()

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}
