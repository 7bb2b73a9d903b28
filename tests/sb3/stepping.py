"""Generated episodes for two buffers at once, and a comparison of all that they can sample."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers

VECTOR = spaces.Box(-9, 9, (5,))
IMAGE = spaces.Box(0, 255, (3, 6, 6), np.uint8)
DICT = spaces.Dict({"vector": VECTOR, "image": IMAGE, "mode": spaces.Discrete(4)})
# An action is the transition's step and its environment.
ACTIONS = spaces.Box(0, 1e6, (2,), np.float64)


def reference(size, space, n_envs, n_steps=1, gamma=None, **options):
    """The buffer of Stable-Baselines3 for these settings."""
    if n_steps > 1:
        kind, options = buffers.NStepReplayBuffer, options | {"n_steps": n_steps, "gamma": gamma}
    else:
        kind = buffers.DictReplayBuffer if isinstance(space, spaces.Dict) else buffers.ReplayBuffer
    return kind(size, space, ACTIONS, "cpu", n_envs, **options)


def _batched(space, observations):
    if isinstance(space, spaces.Dict):
        return {name: np.stack([each[name] for each in observations]) for name in space}
    return np.stack(observations)


def episodes(space, n_envs, seed=0):
    """Yields the arguments of `add` for ever. A few rewards are large."""
    random, step = np.random.default_rng(seed), 1000 * seed
    space.seed(seed)
    now = [space.sample() for _ in range(n_envs)]
    while True:
        following = [space.sample() for _ in range(n_envs)]
        dones = random.random(n_envs) < 0.2
        infos = [{"TimeLimit.truncated": done and random.random() < 0.5} for done in dones]
        rewards = random.normal(size=n_envs) * random.choice([1, 30], n_envs)
        actions = np.array([(step, env) for env in range(n_envs)], float)
        yield _batched(space, now), _batched(space, following), actions, rewards, dones, infos
        now = [space.sample() if d else each for d, each in zip(dones, following, strict=True)]
        step += 1


def feed(steps, count, *targets):
    for _ in range(count):
        step = next(steps)
        for buffer in targets:
            buffer.add(*step)


def everything(buffer, env=None):
    """Each transition that the buffer can give, once and in order, by the name of its tensor."""
    batch = buffer.sample(40 * buffer.buffer_size * buffer.n_envs, env)
    rows = np.unique(batch.actions.numpy(), axis=0, return_index=True)[1]
    found = {}
    for field, value in batch._asdict().items():
        for name, tensor in value.items() if isinstance(value, dict) else [("", value)]:
            if tensor is not None:
                found[f"{type(batch).__name__}.{field} {name}"] = tensor.numpy()[rows]
    return found


def assert_same(ours, theirs, env=None):
    assert (ours.size(), ours.pos, ours.full) == (theirs.size(), theirs.pos, theirs.full)
    actual, expected = everything(ours, env), everything(theirs, env)
    assert list(actual) == list(expected)
    for name, values in expected.items():
        if "rewards" in name or "discounts" in name:
            np.testing.assert_allclose(actual[name], values, 1e-5, 1e-5, strict=True, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], values, strict=True, err_msg=name)
