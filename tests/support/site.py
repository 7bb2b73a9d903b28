"""Daemons with data folders, a gateway if they are several, and a client for each way in."""

import contextlib

import replayring
from tests.support.cluster import Cluster
from tests.support.gateway import Gateway

SHARD_COUNTS = {"one daemon": 1, "three shards and a gateway": 3}


class Site(contextlib.ExitStack):
    def __init__(self, shards, folder, *flags):
        super().__init__()
        self.cluster = self.enter_context(Cluster(shards, *flags, folder=folder)).start_all()
        address, self.gateway = self.cluster.listed[0], None
        ways = [(address, True), (address, False)]
        if shards > 1:
            self.gateway = self.enter_context(Gateway(address, listen=self.cluster.address(9)))
            ways.append((self.gateway.address, False))
        self.clients = [
            self.enter_context(replayring.Client(address, timeout=60, shared_memory=is_local))
            for address, is_local in ways
        ]

    def process_ids(self):
        ids = {f"shard {index}": s.process.pid for index, s in self.cluster.servers.items()}
        return ids | ({"gateway": self.gateway.process.pid} if self.gateway else {})
