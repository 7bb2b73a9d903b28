"""Real daemons as shards, each on a loopback address of its own, so that a restart can reuse it."""

import contextlib
import secrets

import grpc

import replayring

PORT = 20151


class Cluster(contextlib.AbstractContextManager):
    def __init__(self, count, *flags, folder=None):
        # Trainers seed `random`, and then two test processes would choose alike.
        self.network = f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"
        self.flags, self.folder, self.servers = flags, folder, {}
        self.listed = [self.address(index) for index in range(count)]

    def address(self, index):
        return f"{self.network}.{index + 1}:{PORT}"

    def start(self, index, *flags, listen=None):
        if self.folder is not None:
            flags += ("--data-dir", str(self.folder / str(index)))
        place = ("--shard-index", str(index), "--shards", ",".join(self.listed))
        self.servers[index] = replayring.LocalServer(
            *place, *self.flags, *flags, listen=listen or self.address(index)
        )

    def start_all(self):
        for index in range(len(self.listed)):
            self.start(index)
        return self

    def stop(self, index):
        server = self.servers.pop(index)
        server.stop()
        assert server.process.returncode == 0

    def kill(self, index):
        server = self.servers.pop(index)
        server.process.kill()
        server.stop()

    def restart(self, index):
        self.stop(index)
        self.start(index)

    def client(self, through=0, timeout=20, **options):
        return replayring.Client(self.listed[through], timeout=timeout, **options)

    def __exit__(self, *exception):
        for index in list(self.servers):
            self.stop(index)


def alone(address, method, request):
    """A call that one daemon serves as if there were no others."""
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary(f"/replayring.v1.ReplayService/{method}")
        return call(request.SerializeToString())


def names_on(table, count=1):
    """For each shard, `count` new streams that it holds."""
    names = {index: [] for index, shard in enumerate(table.client.shards()) if not shard.draining}
    start = -8
    while any(len(own) < count for own in names.values()):
        start += 8
        batch = [f"env-{number}" for number in range(start, start + 8)]
        table.vector_writer(batch).close()
        for stream in table.streams():
            if stream.name in batch and len(names[stream.shard]) < count:
                names[stream.shard].append(stream.name)
            elif stream.name in batch:
                table.drop_stream(stream.name)
    return [own[0] if count == 1 else own for own in names.values()]
