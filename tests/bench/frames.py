"""Stacked Atari frames, stored once: their memory, 3-step returns, and what writing costs."""

import contextlib
import functools

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import NStepReplayBuffer

import replayring
import replayring.sb3
from tests.bench.measuring import interleave
from tests.support.processes import resident_bytes

GAMES = ("pong", "breakout", "seaquest", "ms_pacman")
# Of each game. A longer stream repeats them, after an episode's end.
STEPS = 2000
BATCH, N_STEPS, GAMMA = 32, 3, 0.99
_SPACES = Box(0, 255, (4, 84, 84), np.uint8), Box(0, len(GAMES) * STEPS, (1,), np.float32)


@functools.cache
def _played(game):
    """Transitions of a random policy. To tell them apart, each has its own number as its action."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    env, random, steps = AtariVectorEnv(game, 1, num_threads=1), np.random.default_rng(0), []
    now, done = env.reset(seed=0)[0], False
    while len(steps) < STEPS:
        action = random.integers(env.single_action_space.n, size=1)
        following, reward, terminated, truncated, _ = env.step(action)
        # The step after an episode's end only resets.
        if not done:
            steps.append((now, following, reward.astype(np.float32), terminated | truncated))
        now, done = following, (terminated | truncated)[0]
    now, following, rewards, dones = map(np.concatenate, zip(*steps, strict=True))
    dones[-1] = True
    numbers = GAMES.index(game) * STEPS + np.arange(STEPS, dtype=np.float32)
    outcome = {"observation": following, "reward": rewards, "done": dones}
    return {"observation": now, "action": numbers[:, None], "next": outcome}


def _map(function, records):
    if isinstance(records, dict):
        return {name: _map(function, value) for name, value in records.items()}
    return function(records)


def _channels_last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if array.ndim == 4 else array


def _options(axis):
    return {"next_of": True, "frame_stack": {"observation": (4, axis)}}


def _bytes_a_step(options, laps):
    """What the daemon grows by, once its rings are full and have then been overwritten."""
    with replayring.LocalServer() as server, replayring.Client(server.address) as client:
        before = resident_bytes(server.process.pid)
        table = client.create_table("t", stream_capacity=laps * STEPS, **options)
        for game in GAMES:
            with table.writer(game) as writer:
                for _ in range(2 * laps):
                    writer.extend(_played(game))
            newest = _map(lambda array: array[-500:], _played(game))
            np.testing.assert_equal(table.read(game, -500), newest)
        return (resident_bytes(server.process.pid) - before) / table.stats().size


def memory(report, server, client):
    once, whole = _bytes_a_step(_options(0), laps=32), _bytes_a_step({}, laps=4)
    report.line(
        "the daemon's memory for a million steps, with the options against without",
        f"{once / 1e3:.2f} GB",
        f"{whole / 1e3:.1f} GB",
        f"1/{whole / once:.1f}",
        "at most 7.5 GB",
        once <= 7500,
    )


def _check_returns(observations, actions, following, dones, rewards, discounts):
    for row, number in enumerate(np.asarray(actions)[:, 0].astype(int)):
        played, first = _played(GAMES[number // STEPS]), number % STEPS
        outcomes = _map(lambda array, t=first: array[t : t + N_STEPS], played["next"])
        k = 1 + next(iter(np.flatnonzero(outcomes["done"])), N_STEPS - 1)
        assert np.array_equal(observations[row], played["observation"][first])
        assert np.array_equal(following[row], outcomes["observation"][k - 1])
        assert dones[row] == outcomes["done"][k - 1]
        assert np.allclose(rewards[row], outcomes["reward"][:k] @ GAMMA ** np.arange(k))
        assert np.allclose(discounts[row], GAMMA**k)


def _check_samples(samples):
    _check_returns(*(tensor.numpy() for tensor in samples))


def _check_batch(data):
    observations, outcome = data["observation"], data["next"]
    ends = outcome["done"], outcome["reward"], data["gamma"]
    _check_returns(observations, data["action"], outcome["observation"], *ends)


def returns(report, server, _, laps=3):
    settings = {"n_envs": len(GAMES), "n_steps": N_STEPS, "gamma": GAMMA}
    arguments = (laps * STEPS * len(GAMES), *_SPACES, "cpu")
    theirs = NStepReplayBuffer(*arguments, **settings)
    ours = replayring.sb3.ReplayBuffer(
        *arguments, **settings, address=server.address, frame_stack=4
    )
    for step in range(laps * STEPS):
        games = [_map(lambda array, t=step % STEPS: array[t], _played(game)) for game in GAMES]
        rows = [(g["observation"], g["action"], *g["next"].values()) for g in games]
        now, actions, following, rewards, dones = map(np.stack, zip(*rows, strict=True))
        for buffer in (ours, theirs):
            buffer.add(now, following, actions, rewards, dones, [{}] * len(GAMES))
    ours.close()
    table = ours.table
    times = interleave(
        {
            "`table.sample`": (
                lambda: table.sample(BATCH, n_step=N_STEPS, gamma=GAMMA).data,
                _check_batch,
            ),
            "`replayring.sb3`": (lambda: ours.sample(BATCH), _check_samples),
            "theirs": (lambda: theirs.sample(BATCH), _check_samples),
        }
    )
    baseline = times.pop("theirs")
    for name, own in times.items():
        report.faster(f"3-step returns: {name} against `NStepReplayBuffer`", own, baseline, 1)


def _writing(table, writer, played, count):
    """A contender that writes and flushes 250 more records, `count` at a time."""
    if count == 1:
        write, rows = writer.append, range(STEPS)
    else:
        write, rows = writer.extend, [slice(t, t + count) for t in range(0, STEPS, count)]
    pieces, written = [_map(lambda array, r=r: array[r], played) for r in rows], 0

    def call():
        nonlocal written
        for piece in pieces[written // count : (written + 250) // count]:
            write(piece)
        writer.flush()
        written = (written + 250) % STEPS

    def check(_):
        end = written or STEPS
        np.testing.assert_equal(table.read("env", -50), _map(lambda a: a[end - 50 : end], played))

    return call, check


def writing(report, server, _):
    first = _played("ms_pacman")
    for order, axis, played in (("first", 0, first), ("last", -1, _map(_channels_last, first))):
        for method, count in (("append", 1), ("extend", 50)):
            with contextlib.ExitStack() as stack:
                near, contenders = stack.enter_context(replayring.Client(server.address)), {}
                for name, options in (("once", _options(axis)), ("whole", {})):
                    table = near.create_table(name, stream_capacity=3 * STEPS, **options)
                    stack.callback(near.drop_table, name)
                    writer = stack.enter_context(table.writer("env"))
                    # Both rings are full before they are timed.
                    for _ in range(3):
                        writer.extend(played)
                    contenders[name] = _writing(table, writer, played, count)
                times = interleave(contenders)
            once, whole = (250 / np.median(times[name]) for name in ("once", "whole"))
            report.line(
                f"`{method}`, channels {order}: records a second with the options against without",
                f"{once:,.0f}",
                f"{whole:,.0f}",
                f"{once / whole:.0%}",
                "80%",
                once >= 0.8 * whole,
            )
