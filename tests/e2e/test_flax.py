"""The real state of Flax and Optax comes back from `fetch(like=)` as it was published."""

import dataclasses

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.training.train_state import TrainState

from replayring import InvalidArgument


def round_trip(client, sent, like):
    client.publish("state", sent)
    back = client.fetch("state", like=like)[1]
    assert jax.tree.structure(back) == jax.tree.structure(like)
    for ours, theirs in zip(jax.tree.leaves(back), jax.tree.leaves(sent), strict=True):
        assert type(ours) is type(theirs)
        if isinstance(theirs, jax.Array):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert np.all(ours == theirs)
    return back


def ones(*shape):
    return jnp.asarray(np.ones(shape, np.float32))


def test_a_linen_train_state_goes_on_where_the_published_one_was(client):
    chain = optax.chain(
        optax.clip_by_global_norm(1),
        optax.masked(optax.inject_hyperparams(optax.adamw)(0.1), {"kernel": True, "bias": False}),
    )
    new = TrainState.create(
        apply_fn=linen.Dense(2).apply,
        params={"kernel": ones(3, 2), "bias": ones(2)},
        tx=optax.MultiSteps(chain, 1),
    )
    step = jax.jit(lambda state: state.apply_gradients(grads=state.params))
    trained = step(new)
    back = round_trip(client, trained, jax.eval_shape(lambda: new))
    assert step(back).params["kernel"].tolist() == step(trained).params["kernel"].tolist()
    assert client.fetch("state", like=new)[1].step == 1
    round_trip(client, flax.core.freeze(trained.params), flax.core.freeze(new.params))


def test_random_keys_keep_their_kind(client):
    def state(seed):
        noise = optax.add_noise(0.1, 0.1, jax.random.key(seed)).init(ones(2))
        return {"noise": noise, "other": jax.random.key(seed, impl="rbg")}

    round_trip(client, state(1), state(0))
    assert client.fetch("state")[1]["noise"]["rng_key"].tolist() == [0, 1]
    with pytest.raises(InvalidArgument, match="'other' does not fit"):
        client.fetch("state", like=state(0) | {"other": jax.random.key(0)})


class Network(nnx.Module):
    def __init__(self, seed):
        rngs, fill = nnx.Rngs(seed), nnx.initializers.constant(seed)
        layers = [nnx.Linear(2, 2, use_bias=b, kernel_init=fill, rngs=rngs) for b in (True, False)]
        self.layers = nnx.List(layers)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)


def nnx_train_state(network):
    graph, params, _ = nnx.split(network, nnx.Param, ...)
    return nnx.TrainState.create(graph, params=params, tx=optax.identity())


@pytest.mark.parametrize(
    "form",
    [
        lambda network: network,
        nnx.state,
        nnx.split,
        nnx_train_state,
        lambda network: nnx.Optimizer(network, optax.scale_by_adam(), wrt=nnx.Param),
    ],
    ids=["module", "state", "split", "train state", "optimizer"],
)
def test_each_form_of_an_nnx_model(client, form):
    round_trip(client, form(Network(1)), form(Network(0)))


def test_an_nnx_actor_needs_no_weights_of_its_own(client):
    graph, placeholders = nnx.split(nnx.eval_shape(lambda: Network(0)))
    learner = Network(3)
    actor = nnx.merge(graph, round_trip(client, nnx.state(learner), placeholders))
    assert actor.layers[1](ones(2)).tolist() == [6, 6]
    assert actor.dropout(ones(32)).tolist() == learner.dropout(ones(32)).tolist()


def test_jax_says_which_fields_are_static(client, make_table):
    @dataclasses.dataclass
    class Step:
        action: jax.Array
        policy: object

    jax.tree_util.register_dataclass(Step, data_fields=["action"], meta_fields=["policy"])
    assert round_trip(client, Step(ones(2), print), Step(0 * ones(2), len)).policy is len
    table = make_table()
    with table.writer("env") as writer:
        writer.append(Step(ones(2), print))
    assert list(table.schema) == ["action"]
