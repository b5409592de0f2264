import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmem

pytestmark = pytest.mark.jax
WEIGHTS = {"w": jax.random.normal(jax.random.PRNGKey(0), (3, 512)) / 8}
X = jax.random.normal(jax.random.PRNGKey(1), (2, 11, 3))


def net(weights, x, scale=1.0, name="static"):
    hidden = jnp.sort(jnp.tanh(x @ weights["w"]))
    return {"y": scale * hidden[:2], "n": (hidden > 0).sum(), name: jnp.float32(1)}


def over_envs(f):
    return jax.vmap(f, (None, 0))


def loss(f):
    return lambda w, x: (over_envs(f)(w, x)["y"] ** 2).sum()


USES = {
    "outside vmap": lambda f: f(WEIGHTS, X[0, 0], name="other"),
    "vmap": lambda f: over_envs(f)(WEIGHTS, X[0]),
    "fewer than a chunk": lambda f: over_envs(f)(WEIGHTS, X[0, :2]),
    "other axis": lambda f: jax.vmap(f, (None, 1))(WEIGHTS, X[0].T),
    "nested": lambda f: over_envs(over_envs(f))(WEIGHTS, X),
    "ensemble": lambda f: jax.vmap(over_envs(f), (0, None))(
        {"w": jnp.stack([WEIGHTS["w"], -WEIGHTS["w"]])}, X[0]
    ),
    "keywords": lambda f: jax.vmap(lambda x: f(WEIGHTS, x=x, scale=x[0]))(X[0]),
    "pmap": lambda f: jax.pmap(lambda x: over_envs(f)(WEIGHTS, x))(X[:1]),
    "scan": lambda f: jax.lax.scan(lambda c, x: (c, over_envs(f)(WEIGHTS, x)), 0, X)[1],
    "grad": lambda f: jax.jit(jax.grad(loss(f), (0, 1)))(WEIGHTS, X[0]),
    "vmap of grad": lambda f: over_envs(jax.grad(lambda w, x: f(w, x)["y"].sum()))(WEIGHTS, X[0]),
    "grad of scan": lambda f: jax.grad(
        lambda w: jax.lax.scan(lambda c, x: (c + loss(f)(w, x), None), 0.0, X)[0]
    )(WEIGHTS),
}


@pytest.mark.parametrize("use", USES)
def test_results_equal_the_plain_calls(use):
    chunked, plain = USES[use](jaxmem.chunked(net, size=4)), USES[use](net)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), chunked, plain)


@pytest.mark.parametrize(
    ("transform", "shape"),
    [
        (over_envs, (4096, 3)),
        (lambda f: over_envs(over_envs(f)), (128, 32, 3)),
        (lambda f: jax.grad(loss(f), 1), (4096, 3)),
    ],
    ids=["vmap", "nested", "grad"],
)
def test_scratch_is_that_of_a_chunk(transform, shape):
    x = jax.ShapeDtypeStruct(shape, jnp.float32)
    plain, chunked = (
        jaxmem.estimate(transform(f), WEIGHTS, x) for f in (net, jaxmem.chunked(net, 32))
    )
    assert chunked.scratch < plain.scratch / 30


def test_arrays_of_no_elements():
    doubled = jax.vmap(jaxmem.chunked(lambda x, none: (2 * x, 2 * none), 4))
    result, empty = doubled(X[0], jnp.zeros((11, 0, 3)))
    np.testing.assert_array_equal(result, 2 * X[0])
    assert empty.shape == (11, 0, 3)


@pytest.mark.parametrize("size", [0, -1, 2.5, True])
def test_a_bad_size(size):
    with pytest.raises(jaxmem.BadInput):
        jaxmem.chunked(net, size=size)
