"""Each cure's edit keeps a script's results, and its proof refuses one that would not."""

import importlib.metadata
import subprocess
import sys

import pytest
from cure_programs import agree, outcome, patched, proposed, results_of

from jaxmem.commands.proving import difference, touched
from jaxmem.core.traces import Traces
from jaxmem.cures.donation import donating
from jaxmem.cures.pool import _line
from jaxmem.source.jits import jits_of
from jaxmem.source.lifetimes import last_use
from jaxmem.source.names import names_in
from jaxmem.source.patches import Text, moved, origin, patch, with_lines

SCAN = """
import jax, jax.numpy as jnp
def loss(w, x):
    def step(x, scale):
        return jnp.tanh(x @ w) @ w.T * scale, x.sum()
    return jax.lax.scan(step, x, jnp.linspace(0.5, 1, 30))[1].mean()
out = jax.jit(jax.grad(loss))(jnp.eye(8, 5), jnp.ones((3, 8)))
"""
VMAP = """
import jax.numpy as jnp
from jax import grad, vmap
def one(w, x, y):
    return (jnp.tanh(x @ w).sum() - y) ** 2
def loss(w, xs, ys):
    return vmap(one, in_axes=(None, 0, 0))(w, xs, ys).mean()
out = grad(loss)(jnp.eye(3), jnp.arange(33.0).reshape(11, 3) / 30, jnp.arange(11.0))
"""
STARRED = """
import jax
item = (jax.numpy.arange(11.0), jax.numpy.ones((11, 2)))
out = jax.vmap(lambda a, b: a * b + item[0].sum())(*item)
"""
LATER = """
import jax, jax.numpy as jnp
def one(w, x): return jnp.tanh(x @ w)
many = jax.vmap(one, (None, 0))
out = jax.grad(lambda w: many(w, jnp.arange(33.0).reshape(11, 3) / 30).sum())(jnp.eye(3))
"""
LINEN = """
import flax.linen as nn, jax, jax.numpy as jnp
class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.gelu(nn.Dense(4)(x))
net, x = nn.Sequential([Block(), Block()]), jnp.arange(40.0).reshape(10, 4) / 40
out = jax.grad(lambda p: net.apply(p, x).sum())(net.init(jax.random.key(0), x))
"""
NNX = """
import jax.numpy as jnp, optax
from flax import nnx
class Net(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(4, 4, rngs=nnx.Rngs(0))
    def __call__(self, x):
        return nnx.gelu(self.layer(x))
@nnx.jit
def step(model, optimizer, x):
    given = [] if hasattr(optimizer, 'model') else [model]  # Flax 0.10 keeps it
    optimizer.update(*given, nnx.grad(lambda m: m(x).sum())(model))
model = Net()
step(model, nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param), jnp.ones((2, 4)))
out = nnx.state(model)
"""
STEP = "import jax\n@jax.jit\ndef step(w, x):\n    return w + x\nout = step(jax.numpy.ones(3), 2)\n"
JACOBIAN = "import jax\nout = jax.jacrev(lambda x: jax.numpy.outer(x, x))(jax.numpy.arange(3.0))\n"
FLAGGED = """
import flax.linen as nn, jax, jax.numpy as jnp
class Block(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dropout(0.3, deterministic=not train)(nn.Dense(4)(x))
class Net(nn.Module):
    @nn.compact
    def __call__(net, x, on):
        return Block()(Block()(x, on), train=on)
x, key = jnp.arange(40.0).reshape(10, 4) / 40, jax.random.key(0)
loss = lambda p: Net().apply(p, x, True, rngs={"dropout": key}).sum()
out = jax.jit(jax.grad(loss))(Net().init(key, x, False))
"""
NNX_FLAGGED = """
import jax.numpy as jnp
from flax import nnx
class Block(nnx.Module):
    def __init__(self, rngs):
        self.layer, self.drop = nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
    def __call__(self, x, train: bool):
        return self.drop(self.layer(x), deterministic=not train)
out = nnx.jit(nnx.grad(lambda m: m(jnp.ones((8, 4)), True).sum()))(Block(nnx.Rngs(0)))
"""
EQUINOX = """
import equinox as eqx, jax, jax.numpy as jnp
model = eqx.nn.MLP(3, 2, 8, 1, key=jax.random.key(0))
x = jnp.arange(33.0).reshape(11, 3) / 30
out = eqx.filter_jit(eqx.filter_grad(lambda model: jax.vmap(model)(x).sum()))(model)
"""
SHADOWED = """
from jax import grad, lax, numpy as jnp
jax = scan_in_blocks = jaxmem = 3.0
def loss(w):
    return lax.scan(lambda x, _: (jnp.sin(x * w) * jax, x), 1.0, length=30)[1].sum() * scan_in_blocks
out = grad(loss)(0.3), jax, jaxmem
"""


def text_of(folder, source):
    (path := folder / "train.py").write_text(source)
    return Text.of(str(path))


@pytest.mark.jax
@pytest.mark.parametrize(
    ("source", "how"),
    [
        (SCAN, "checkpoint the body"),
        (SCAN, "scan in checkpointed"),
        (SHADOWED, "checkpoint the body"),
        (SHADOWED, "scan in checkpointed"),
        (VMAP, "run the vmap"),
        (STARRED, "run the vmap"),
        (LATER, "run the vmap"),
        (EQUINOX, "run the vmap"),
        (LINEN, "checkpoint Block"),
        (FLAGGED, "checkpoint Block"),
        (NNX, "checkpoint Net"),
        (NNX_FLAGGED, "checkpoint Block"),
        (NNX, "donate"),
        (NNX, "tile step"),
        (STEP, "donate"),
        (STEP, "tile step"),
        (JACOBIAN, "differentiate"),
    ],
    ids=lambda it: it if len(it) < 30 else "",
)
def test_an_edit_gives_the_same_results(tmp_path, source, how):
    for library in {"nnx": "flax.nnx", "eqx": "equinox"}.items():
        if library[0] in source:
            pytest.importorskip(library[1], exc_type=ImportError)
    new = patched(*proposed(tmp_path, source, how))
    assert new != source
    assert all(line == line.rstrip() for line in new.splitlines())
    assert agree(results_of(source), results_of(new))


@pytest.mark.parametrize(
    ("source", "how"),
    [
        ("many = jax.vmap(make(next(keys)))\nmany(x)", "run the vmap"),
        ("many = jax.vmap(f, axis_name='i')\nmany(x)", "run the vmap"),
        ("jax.vmap(f, (None, 0))(*both)", "run the vmap"),
        ("jax.vmap(f, (None, 0))(next(keys), x)", "run the vmap"),
        ("jax.vmap(f, 1)(x)", "run the vmap"),
        ("from torch import vmap\nvmap(f)(x)", "run the vmap"),
        ("def g(jax):\n    jax.lax.scan(f, x)", "checkpoint"),
        ("from jax import jacrev\ndef jacrev(f): ...\njacrev(f)", "differentiate"),
        ("from numba import jit\n@jit\ndef step(w): ...", "donate"),
    ],
)
def test_what_could_mean_something_else_is_left_alone(tmp_path, source, how):
    assert proposed(tmp_path, f"import jax\n{source}\n", how) is None


def test_jax_is_not_imported_before_the_script_has_set_its_variables(tmp_path):
    text = text_of(tmp_path, "import os\nos.environ['A'] = ''\nfrom jax import vmap\nf()\n")
    name, imports = names_in(text).spelled("jax.checkpoint", text.tree.body[-1])
    assert (name, text.changed(imports).lines[3]) == ("jax.checkpoint", "import jax\n")


@pytest.mark.parametrize("own", ["", "import os\nos.environ['XLA_CLIENT_MEM_FRACTION'] = '.5'\n"])
def test_a_fraction_is_safe_beside_the_other_spelling(tmp_path, own):
    text = text_of(
        tmp_path, f"{own}import os\nprint(*(it for it in os.environ.items() if 'XLA' in it[0]))"
    )
    new = text.changed(_line(text, "XLA_PYTHON_CLIENT_MEM_FRACTION", "0.9")).text
    environ = {"XLA_CLIENT_MEM_FRACTION": "0.4"}
    printed = subprocess.check_output([sys.executable, "-c", new], env=environ, text=True)
    assert printed == "('XLA_PYTHON_CLIENT_MEM_FRACTION', '0.9')\n"


@pytest.mark.parametrize(
    ("encoding", "end", "last"),
    [("utf-8", "\n", "\n"), ("utf-8-sig", "\r\n", "\r\n"), ("latin-1", "\n", "")],
)
def test_the_patch_applies_to_a_file_as_it_was_saved(tmp_path, encoding, end, last):
    source = f"# coding: {encoding[:7].rstrip('-s')}\nfrom jax import jacrev\nf = 'é', jacrev(g)"
    (path := tmp_path / "my script.py").write_bytes(
        (source.replace("\n", end) + last).encode(encoding)
    )
    new = Text(str(path), patched(*proposed(tmp_path, None, "differentiate", path.name)))
    edit, old = new.as_edit(), path.read_bytes()
    subprocess.run(["git", "apply"], input=patch([edit], str(tmp_path)), cwd=tmp_path, check=True)
    assert path.read_bytes() == new.text.replace("\n", end).encode(encoding)
    assert with_lines(old, edit.value) == new.text
    assert (moved(2, edit.value), origin(4, edit.value)) == (2, 3)


TWO = "def step(rate, state):\n    return rate * 2, state + rate\n"


@pytest.mark.jax
@pytest.mark.parametrize(
    "source",
    [
        f"@jax.jit\n{TWO}",
        f"@jax.pmap\n{TWO}",
        f"@partial(jax.jit, donate_argnums=0)\n{TWO}",
        f"@partial(jit, donate_argnames='rate')\n{TWO}",
        f"{TWO}step = jit(step, inline=False)",
        f"{TWO}step = jax.jit(jax.vmap(step))",
        "step = jax.jit(lambda rate, state: (rate, state + 1))",
        "def make():\n  def step(rate, state): return rate * 2, state + rate\n  return step\nstep = jit(make())",
    ],
)
def test_donation_is_an_edit_however_the_function_is_jitted(tmp_path, source):
    source = f"import jax\nfrom functools import partial\nfrom jax import jit\n{source}\n"
    source += "other = jit(abs)\nargs = jax.numpy.ones((1, 8)), jax.numpy.ones((1, 8))\n"
    text = text_of(tmp_path, source)
    (jit,) = jits_of(names_in(text), "step")
    exec(text.changed(donating(text, jit, ["state"])[1]).text, names := {})
    rate, state = names["step"].lower(*names["args"]).args_info[0]
    assert (rate.donated, state.donated) == ("donate_" in source, True)


@pytest.mark.parametrize(
    ("then", "line"),
    [("pass", 2), ("print(a)", None), ("f = lambda: a", None), ("print(globals())", None)],
)
def test_a_variable_is_deleted_only_if_nothing_can_read_it(tmp_path, then, line):
    tree = text_of(tmp_path, f"a = make()\nb = a + 1\nstep(b)\n{then}\n").tree
    assert getattr(last_use(tree, "a", 3), "lineno", None) == line


def test_a_decorator_touches_its_whole_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = text_of(tmp_path, "x = 1\ndef f():\n    return 2\ny = 3\n")
    edited = touched(text.changed([text.before(text.tree.body[1], "@checkpoint")]))
    assert edited == {"train.py:2", "train.py:3"}


@pytest.mark.parametrize(
    ("place", "runs_eagerly", "is_same"),
    [("add\ntrain.py:4", False, True), ("add\ntrain.py:4", True, False), ("step", False, False)],
)
def test_an_eager_value_counts_only_if_the_edit_runs_eagerly(place, runs_eagerly, is_same):
    before, after = Traces(needed={place: ["a", "b"]}), Traces(computed=["a"])
    assert (difference(before, after, runs_eagerly) is None) == is_same


LATE = "import jax\nf = jax.numpy.sin\nmany = jax.vmap(f)\nf = jax.numpy.cos\nout = many(jax.numpy.arange(11.0))\n"
ONLY_IN_A_BRANCH = """
import jax, jax.numpy as jnp
def noise(key):
    return jax.vmap(jax.random.normal)(jax.random.split(key, 11))
loss = jax.jit(lambda x: noise(jax.random.key(0)).sum() + x.sum())(jnp.ones(2**22))
out = loss
if loss > 10:
    out = jax.jit(noise)(jax.random.key(0, impl="rbg"))
"""
REGROUPS_EAGER_GRADIENTS = pytest.mark.xfail(
    importlib.metadata.version("jax").startswith("0.6."), reason="no proof on jax 0.6", strict=True
)
HALVED = "import jax\nout = jax.jacrev(lambda x: x.astype('float16') ** 2)(jax.numpy.arange(3.0))\n"


@pytest.mark.jax
@pytest.mark.parametrize(
    ("source", "how", "why"),
    [
        (FLAGGED, "checkpoint Block", None),
        pytest.param(VMAP, "run the vmap", None, marks=REGROUPS_EAGER_GRADIENTS),
        (SCAN, "scan in checkpointed", None),
        (LATE, "run the vmap", "another computation"),
        (ONLY_IN_A_BRANCH, "run the vmap", "other random numbers"),
        (HALVED, "differentiate", "another dtype"),
    ],
    ids=["flag", "eager", "blocks", "bound late", "only in a branch", "dtype"],
)
def test_a_proof_holds_only_if_a_real_run_agrees(tmp_path, monkeypatch, source, how, why):
    monkeypatch.chdir(tmp_path)
    objection, is_same = outcome(tmp_path, source, how)
    assert is_same == (why is None)
    assert why in objection if why else objection is None
