"""A local buffer and its `remote` twin get the same generated calls, and must answer alike."""

import random

import pytest
import torch
from tensordict import is_tensor_collection
from torchrl.data import ListStorage, PrioritizedSampler, SamplerWithoutReplacement

from replayring.torchrl import remote
from tests.parity.twins import KINDS, Failed, describe, outcome


class Twins:
    def __init__(self, kind, client, seed):
        self.kind, self.random, self.written = kind, random.Random(seed), 0
        self.local, self.remote = kind.make(), remote(kind.make(), client, f"t{seed}")
        self.saved = None

    def both(self, call, exact=True, first=0):
        theirs, ours = outcome(call, self.local), outcome(call, self.remote)
        if isinstance(ours, Failed) and not isinstance(theirs, Failed):
            raise ours.error
        if isinstance(theirs, Failed):
            assert isinstance(ours, Failed), repr(theirs.error)
            assert ours == theirs
            return None
        assert describe(ours, exact, first) == describe(theirs, exact, first)
        return ours

    def part(self):
        """Chooses a buffer with one storage."""
        member = self.random.randrange(len(self.kind.members)) if self.kind.members else None
        return lambda rb: rb if member is None else rb[member]

    def rows(self, part):
        storage = part(self.local).storage
        return len(storage) and (len(storage) if storage.ndim == 1 else storage.shape[1])

    def values(self, count):
        self.written += count
        return torch.arange(self.written - count, self.written)

    def extend(self):
        values = self.values(self.random.choice([1, 3, 4, 5]))
        self.both(lambda rb: _without_generations(rb.extend(self.kind.data(values))))

    def add(self):
        if is_tensor_collection(self.kind.data(torch.arange(1))) and not self.kind.members:
            values, ndim = self.values(1), self.local.storage.ndim
            # TorchRL cannot take priorities from one step of several environments.
            if ndim == 1 or not isinstance(self.local.sampler, PrioritizedSampler):
                self.both(
                    lambda rb: rb.add(self.kind.data(values)[(slice(None),) * (ndim - 1) + (0,)])
                )

    def count(self):
        self.both(lambda rb: (len(rb), rb.write_count, bool(rb.can_sample())))
        skipped = ("samples_returned", "utilization") if self.kind.varies else ()
        self.both(lambda rb: {k: v for k, v in rb.stats().items() if k not in skipped})

    def sample(self):
        if not self.local.can_sample():
            # TorchRL's error depends on how far it gets.
            assert isinstance(outcome(lambda rb: rb.sample(), self.remote), Failed)
            assert not self.remote.can_sample()
            return
        with_info = self.random.random() < 0.5
        exact = not getattr(self.local.sampler, "shuffle", True)
        result = self.both(lambda rb: rb.sample(return_info=with_info), exact, self.kind.varies)
        # Twins that both fail would answer alike too.
        assert result is not None
        self.both(lambda rb: rb.sampler.ran_out)
        if with_info and result and is_tensor_collection(result[0]) and "value" in result[0].keys():  # noqa: SIM118
            self._check_records(*result)

    def _check_records(self, data, info):
        """The local buffer has the same records at the indices that the remote one gave."""
        if not self.kind.members:
            expected = self.local.storage[info["index"]]
            expected = torch.stack(expected) if isinstance(expected, list) else expected
            assert torch.equal(data["obs"], expected["obs"])
            if isinstance(self.local.sampler, PrioritizedSampler):
                self.both(lambda rb: rb.update_priority(info["index"], data["value"].float()))
        else:
            for row in data:
                member = self.local[int(row["index", "buffer_ids"].flatten()[0])]
                expected = member.storage[row["index", "index"]]
                # The table gives each member the largest capacity, so a smaller one may serve the
                # record that it has just overwritten, at the start of a slice.
                is_smaller = member.storage.max_size < max(self.kind.members)
                if is_smaller and row["value"][0] < member.storage[:]["value"].min():
                    row, expected = row[1:], expected[1:]
                assert torch.equal(row["obs"], expected["obs"])

    def sample_badly(self):
        if self.local.can_sample() and hasattr(self.local.sampler, "slice_len"):
            assert self.both(lambda rb: rb.sample(7)) is None

    def iterate(self):
        if isinstance(self.local.sampler, SamplerWithoutReplacement) and self.local.can_sample():
            sizes = (lambda rb: len([*rb])) if self.kind.varies else (lambda rb: [*map(len, rb)])
            self.both(sizes)

    def read(self):
        part = self.part()
        if rows := self.rows(part):
            some = [self.random.randrange(rows) for _ in range(3)]
            for index in (
                slice(None),
                some[0],
                -1,
                torch.tensor(some),
                slice(1, None, 2),
                rows + 99,
            ):
                if not isinstance(index, slice) or len(range(rows)[index]):
                    self.both(lambda rb: part(rb)[index])  # noqa: B023

    def write_through(self):
        part = self.part()
        # TorchRL's rb[index] counts environments, and it can set one only when it is full.
        storage = part(self.local).storage
        rows = self.rows(part) * (storage.ndim == 1 or len(storage) == storage.max_size)
        stored = rows and part(self.local).storage[0]
        if is_tensor_collection(stored) and "obs" in stored.keys():  # noqa: SIM118
            index = self.random.choice([slice(0, rows), torch.tensor([rows - 1]), 0])

            def change(rb):
                data = part(rb)[index].clone().exclude("twice", "saw")
                part(rb)[index] = data.set("obs", data["obs"] + 0.5)
                if not isinstance(part(rb).storage, ListStorage):
                    part(rb).set_("obs", part(rb).storage[:]["obs"] * 2)
                return part(rb)[:]

            self.both(change)

    def empty(self):
        if self.random.random() < 0.4:
            keeps_count = self.random.random() < 0.5
            self.both(lambda rb: rb.empty(empty_write_count=not keeps_count))

    def roll_back(self):
        """The remote buffer alone goes on and returns, which must leave no trace."""
        if not isinstance(self.local.sampler, SamplerWithoutReplacement):
            state = self.remote.state_dict()
            self.remote.extend(self.kind.data(torch.arange(4)))
            self.remote.load_state_dict(state)


def _without_generations(written):
    """They start anew after `empty`, from a number that only has to be unused."""
    return written.exclude("index_generation") if is_tensor_collection(written) else written


CALLS = (
    *[Twins.extend] * 5,
    *[Twins.sample] * 3,
    *(Twins.add, Twins.count, Twins.sample_badly, Twins.iterate, Twins.read),
    *(Twins.write_through, Twins.empty, Twins.roll_back),
)


@pytest.mark.parametrize("name", KINDS)
def test_twins_answer_alike(client, name):
    for seed in range(2):
        twins = Twins(KINDS[name], client, f"{name}{seed}")
        for call in (*twins.random.sample(CALLS * 2, 2 * len(CALLS)), Twins.count, Twins.read):
            call(twins)
        twins.remote.shutdown()
