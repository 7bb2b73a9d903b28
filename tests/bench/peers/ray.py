"""TorchRL's buffer as a Ray service, as a worker in a network with only loopback."""

import contextlib
import os
import tempfile

from tests.bench.measuring import interleave
from tests.bench.worker import require_isolation, serve, take_output
from tests.bench.workloads import WORKLOADS


class Service:
    """Holds one workload at a time, and serves it by both of TorchRL's transports."""

    def __init__(self):
        self._buffer, self._contenders = None, {}

    def load(self, name):
        from torchrl.data.replay_buffers.ray_buffer import _RayReplayBufferClient

        from tests.bench.peers import torchrl

        self.close()
        workload, options = WORKLOADS[name], {"service_backend": "ray", "transport": "distributed"}
        self._buffer = torchrl.ring(workload, workload.records_held, **options)
        # What transport="ray" would make. Sharing the actor spares a second start and fill.
        by_ray = _RayReplayBufferClient(self._buffer._rb, has_gpu=False)
        torchrl.fill(by_ray, workload, workload.records_held)
        self._contenders = {
            "ray": torchrl.sampling(workload, by_ray),
            "distributed": torchrl.sampling(workload, self._buffer),
        }

    def sample(self, seconds):
        return interleave(self._contenders, rounds=1, seconds=seconds)

    def close(self):
        if self._buffer is not None:
            self._buffer.shutdown()
            self._buffer = None


@contextlib.contextmanager
def private_ray(**options):
    require_isolation()
    # Ray reads these when it is imported. By default it reports usage and seeks an outside address.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    import ray

    with tempfile.TemporaryDirectory() as folder:
        options |= {"include_dashboard": False, "object_store_memory": 1 << 30}
        ray.init("local", _temp_dir=folder, **options)
        try:
            yield
        finally:
            ray.shutdown()


def main():
    answers = take_output()
    with private_ray(), contextlib.closing(Service()) as service:
        serve(answers, load=service.load, sample=service.sample)


if __name__ == "__main__":
    main()
