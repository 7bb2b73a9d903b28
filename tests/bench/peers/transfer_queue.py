"""TransferQueue, as a worker in a network with only loopback. It runs on Ray, and speaks ZeroMQ."""

import functools
import os
import sys

from tests.bench.completions import BATCHES, RAGGED, ROWS, check, completions, time_trips
from tests.bench.peers.ray import private_ray
from tests.bench.worker import serve, take_output

PARTITION = "rollouts"


@functools.cache
def _tensordict(number):
    import torch
    from tensordict import TensorDict

    offsets, values, rewards = completions(number)
    jagged = {
        key: torch.nested.nested_tensor_from_jagged(*map(torch.from_numpy, (array, offsets)))
        for key, array in values.items()
    }
    return TensorDict(jagged | {"reward": torch.from_numpy(rewards)}, ROWS)


class _Queue:
    def __init__(self, library):
        self._library, self._client = library, library.get_client()

    def check(self, number, got):
        columns = {key: [row.numpy() for row in got[key].unbind()] for key in RAGGED}
        check(number, columns, got["reward"].numpy())


class ByMetadata(_Queue):
    def put(self, number):
        self._client.put(_tensordict(number), partition_id=PARTITION)

    def get(self):
        self._rows = self._client.get_meta([*RAGGED, "reward"], ROWS, PARTITION, task_name="train")
        return self._client.get_data(self._rows)

    def finish(self):
        self._client.clear_samples(self._rows)


class ByKeys(_Queue):
    """The reader is spared finding out which rows are ready."""

    _KEYS = tuple(map(str, range(ROWS)))

    def put(self, number):
        self._library.kv_batch_put(list(self._KEYS), "keyed", _tensordict(number))

    def get(self):
        return self._library.kv_batch_get(list(self._KEYS), "keyed")

    def finish(self):
        self._library.kv_clear(list(self._KEYS), "keyed")


def main(units):
    """It has as many torch threads as storage units."""
    answers = take_output()
    # Its default of 8 threads logs a warning in each call on a machine with fewer cores.
    os.environ["TQ_NUM_THREADS"] = str(units)
    # Its controller and each storage unit reserve a core, and wait for ever if there is none.
    with private_ray(num_cpus=1 + units):
        import transfer_queue
        from omegaconf import OmegaConf

        storage = {"num_data_storage_units": units}
        transfer_queue.init(OmegaConf.create({"backend": {"SimpleStorage": storage}}))
        queues = {"metadata": ByMetadata(transfer_queue), "keys": ByKeys(transfer_queue)}
        for number in range(BATCHES):
            _tensordict(number)
        serve(answers, trips=lambda seconds: {n: time_trips(q, seconds) for n, q in queues.items()})
        transfer_queue.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
