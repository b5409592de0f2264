"""`jaxmem.tiled`: the same results in less memory, wherever it is put."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import traced_programs
from helpers import JOBS, PYTHON, cheap_code
from jax import lax

import jaxmem
from jaxmem.job.config import Config, dump_config
from jaxmem.traced.flatten import flatten

pytestmark = [pytest.mark.jax, pytest.mark.filterwarnings("error:jaxmem left")]
QUICK = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
CHANCE = np.random.default_rng(0)
W, X = CHANCE.normal(0, 0.3, (4, 64)).astype("f4"), CHANCE.normal(0, 1, (31, 4)).astype("f4")
KEY = jax.random.key(0)


def loss(w, x):
    wide = jax.nn.relu(x @ w) * jax.random.bernoulli(KEY, 0.8, (len(x), w.shape[1]))
    return jnp.mean(jnp.sin(wide @ w.T) ** 2)


def assert_close(found, wanted, tolerance=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), found, wanted)


def scratch(fn, *shapes):
    return jaxmem.estimate(fn, *(jax.ShapeDtypeStruct(it, "f4") for it in shapes)).scratch


@pytest.mark.parametrize("seed", range(len(traced_programs.LAYERS)))
def test_a_generated_step_gives_the_same_loss_and_gradients(seed):
    difference, loops = traced_programs.difference(seed, **QUICK)
    assert difference < traced_programs.ROUNDING
    assert loops > 0


@jax.custom_vjp
def reversed_gradient(x):
    return x


reversed_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))
USES = {
    "eager": lambda t: t(jax.grad(loss))(W, X),
    "vmap": lambda t: jax.jit(jax.vmap(t(jax.grad(loss)), (None, 0)))(W, jnp.stack([X, -X])),
    "pmap": lambda t: jax.pmap(t(lambda x: lax.pmean(jax.grad(loss)(W, x), "i")), "i")(X[None]),
    "scan": lambda t: lax.scan(t(lambda w, _: (w - jax.grad(loss)(w, X), None)), W, length=2)[0],
    "static": lambda t: jax.jit(t(lambda x, n: loss(W, x[:n])), static_argnames="n")(X, n=29),
    "jvp": lambda t: jax.jvp(t(lambda w: loss(w, X)), [W], [W]),
    "under a gradient": lambda t: jax.grad(jax.jit(t(lambda w: loss(reversed_gradient(w), X))))(W),
}


@pytest.mark.parametrize("use", USES)
def test_results_equal_the_plain_calls(use):
    assert_close(USES[use](jaxmem.tiled(largest=1000)), USES[use](lambda fn: fn))


def test_types_and_static_results_stay():
    def step(x):
        weak = jnp.sin(jnp.broadcast_to(0.5, (31, 64))).max(1)
        return weak, jax.random.split(KEY, (31, 64))[:, 0], loss(W, x).astype("bfloat16")

    types = [jax.make_jaxpr(it)(X).out_avals for it in (step, jaxmem.tiled(step, 1000))]
    assert types[0] == types[1]
    assert jaxmem.tiled(lambda x: (loss(W, x), "text", None, 3), 1000)(X)[1:] == ("text", None, 3)


def test_effects_happen_once_and_in_order():
    seen = []

    def step(x):
        jax.debug.callback(lambda it: seen.append(("loss", it.shape)), loss(W, x), ordered=True)
        jax.debug.callback(lambda it: seen.append(("wide", it.shape)), x @ W, ordered=True)

    jax.jit(jaxmem.tiled(step, 1000))(X)
    jax.effects_barrier()
    assert seen == [("loss", ()), ("wide", (31, 64))]


def test_half_types_are_summed_in_float32():
    ones = jnp.ones((2000, 1), "bfloat16")  # in bfloat16, 256 + 1 is 256
    total = jaxmem.tiled(lambda x: x.T @ jnp.abs(x @ jnp.ones((1, 8), x.dtype)), 16)(ones)
    assert (total.dtype, total.tolist()) == (ones.dtype, [[2000] * 8])


def test_an_nnx_step_changes_its_modules():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def step(model, x):
        grads = nnx.grad(lambda model: jnp.mean(model(x) ** 2))(model)
        weights = nnx.state(model, nnx.Param)
        nnx.update(model, jax.tree.map(jnp.subtract, weights, grads))
        model.has_stepped = True

    def trained(wrap):
        rngs = nnx.Rngs(0)
        layers = (
            nnx.Linear(4, 64, rngs=rngs),
            nnx.BatchNorm(64, rngs=rngs),
            nnx.Dropout(0.3, rngs=rngs),
        )
        model, compiled = nnx.Sequential(*layers), nnx.jit(wrap(step))
        compiled(model, X), compiled(model, x=X)
        assert model.has_stepped
        return jax.tree.leaves(nnx.state(model, nnx.Not(nnx.RngKey)))

    assert_close(trained(jaxmem.tiled(largest=1000)), trained(lambda fn: fn))


def attention(x):
    return (jax.nn.softmax(x @ x.T) @ x).sum()


def by_index(w, x):
    return jax.nn.log_softmax(x @ w)[jnp.arange(len(x)), x.argmax(1)].sum()


def rollout(w, x):
    return lax.scan(lambda x, _: (jnp.tanh(x @ w) @ w.T, x.sum()), x, length=8)[1].sum()


def shuffled(rows):
    minibatches = rows[jax.random.permutation(KEY, len(rows))].reshape(32, -1, rows.shape[1])
    return lax.scan(lambda w, x: (jnp.tanh(x.T @ (x @ w)), None), rows[0], minibatches)[0]


def convolved(kernel, images):
    dims = ("NHWC", "HWIO", "NHWC")
    return jnp.sin(lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, dims)).sum()


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (jax.grad(loss), [(4, 512), (4099, 4)]),
        (jax.grad(attention), [(2048, 4)]),
        (jax.grad(by_index), [(4, 2048), (2048, 4)]),
        (jax.grad(rollout), [(4, 256), (2048, 4)]),
        (jax.grad(jax.checkpoint(attention)), [(2048, 4)]),
        (jax.grad(convolved), [(3, 3, 1, 64), (128, 16, 16, 1)]),
        (shuffled, [(4096, 512)]),
    ],
    ids=["a prime", "attention", "logits", "scan", "checkpoint", "convolution", "shuffled"],
)
def test_no_large_value_is_stored(fn, shapes):
    assert scratch(jaxmem.tiled(fn, "256KiB"), *shapes) < scratch(fn, *shapes) / 6


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_a_shared_weights_gradients_have_one_total(dtype, tolerance):
    def shared(w, x):
        for _ in range(3):
            x = jnp.tanh(x @ w) @ w.T
        return x.sum()

    w, x = jnp.array(W, dtype), jnp.array(np.tile(X, (9, 1)), dtype)
    step = jaxmem.tiled(jax.grad(shared), 8192)
    loops = [op for op in flatten(jax.make_jaxpr(step)(w, x)).ops if op.name == "scan"]
    assert [[it.shape for it in op.outs] for op in loops] == [[W.shape]]
    found, wanted = (np.float32(jax.jit(it)(w, x)) for it in (step, jax.grad(shared)))
    assert abs(found - wanted).max() < tolerance * abs(wanted).max()


def test_a_tiled_operation_keeps_its_line():
    text = jax.jit(jaxmem.tiled(attention, 100)).lower(X).as_text(debug_info=True)
    assert f'test_tiled.py":{attention.__code__.co_firstlineno + 1}:' in text


@pytest.mark.parametrize("size", [0, -1, True, "much", "64", None, float("nan")])
def test_a_bad_size(size):
    with pytest.raises(jaxmem.BadInput):
        jaxmem.tiled(loss, size)


def test_it_imports_nothing_but_jax():
    code = "import sys, jax; old = {*sys.modules}; import jaxmem; jaxmem.tiled; print(*{*sys.modules} - old)"
    new = subprocess.check_output([PYTHON, "-c", code], text=True).split()
    assert {it.partition(".")[0] for it in new} - sys.stdlib_module_names <= {"jax", "jaxmem"}


@cheap_code
def test_a_sharded_job_keeps_its_shards(cli):
    """With the decorator and with the flag, which `safe.yaml` has."""
    (cli.folder / "safe.yaml").write_text(dump_config(Config(tile=2**18)))
    job = ["--devices 4 --device cpu --", [PYTHON, JOBS / "tiled_shards.py"]]
    by_hand, by_flag = cli("run", *job, "tiled"), cli("run --config safe.yaml", *job)
    for result in (by_hand, by_flag):
        assert (result.status, "untiled" in result.err) == (0, False), result.err
        rows = [line.split() for line in result.out.splitlines()]
        assert [it[0] for it in rows] == ["auto", "explicit", "shard_map", "pmap"]
        for name, error, scratch_bytes, gathers in rows:
            assert float(error) < 1e-4, name
            assert gathers == "0", name
            # A type that shards the batch leaves the other axis, which is tiled too.
            assert int(scratch_bytes) < 2**21, name


def test_a_rollout_that_reports_a_mean_is_tiled_along_its_envs():
    def rollout(w, x):
        return lax.scan(lambda x, _: (x + jnp.tanh(x @ w) @ w.T, x.mean()), x, length=8)[1].mean()

    shapes, step = [(4, 256), (1024, 4)], jax.grad(rollout)
    assert scratch(jaxmem.tiled(step, "1MiB"), *shapes) < scratch(step, *shapes) / 4
