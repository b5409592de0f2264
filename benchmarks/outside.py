"""Programs at three sizes: one that fits a T4, one that does not, and one to run on the CPU.

Other people's are fetched, and unmodified but for their sizes and what `edits` says.
"""

import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from .script_jobs import EQUINOX, FLAX, GYMNAX, OPTAX, PUREJAXRL, SCRIPTS
from .script_sources import Fetched, Repository

FITS, LARGE, TINY = range(3)
CLEANRL = Repository("vwxyzjn", "cleanrl", "fe8d8a03c41a7ef5b523e2e354bd01c363e786bb")
DIFFRAX = Repository("patrick-kidger", "diffrax", "5ea5fcb05058bd22548300a10ea5ef5ce7fb75bb")
NUMPYRO = Repository("pyro-ppl", "numpyro", "0b935d488056ae1775b4ab05cbe2812f51f21a4f")
NANOGPT = Repository("maxencefaldor", "nanoGPT-JAX", "43ded4130232c8c7c87054db54d2b4a2a124032f")
CRAFTAX = Repository(
    "MichaelTMatthews", "Craftax_Baselines", "7ce36fa05b84a2c9e758012f1e6da402e1e3a891"
)
DREAMER = Repository("danijar", "dreamerv3", "e3f02248693a79dc8b0ebd62c93683888ddaccfe")
KERAS = Repository("keras-team", "keras", "3422977a5e38fb2f7709aaa9a08e47f0c43d0f60")
PLAYGROUND = Repository(
    "google-deepmind", "mujoco_playground", "d5e6b47531328468da1eec33b8b304a00bb0873c"
)
PLOTS = ("matplotlib",)


@dataclass(frozen=True)
class Program:
    name: str
    script: str | Fetched  # a name is of a file in `scripts/`
    # For the text before a number, in the script or its arguments: that number at each size.
    sizes: dict[str, tuple]
    packages: tuple[str, ...] = ()
    arguments: str = ""
    # Model-labelled, before any run: what the line that holds the peak has, and its axis.
    cause: tuple[str, str] = ("", "")
    environ: dict[str, str] = field(default_factory=dict)
    # The cure that an expert would write, as edits. `PART` is the length of the parts that `fix` chose.
    by_hand: dict[str, str] = field(default_factory=dict)
    is_a_notebook: bool = False  # it is given as a notebook, and not as a script

    def sized(self, text, size):
        for before, values in self.sizes.items():
            if values[size] is not None:
                text = re.sub(rf"({before})[\d_]+(e\d+)?", rf"\g<1>{values[size]}", text)
        return text

    def place(self, folder, size):
        """Copy it into a folder, and return its command."""
        if self.is_a_notebook:
            path = Path(folder, Path(self.script.path).name)
            text = self.script.source.read(self.script.path)
            for old, new in self.script.edits.items():
                text = text.replace(old, new, 1)
            path.write_text(self.sized(text, size))
            return [path.name]
        if isinstance(self.script, Fetched):
            path = self.script.prepare(Path(folder))
        else:
            path = Path(shutil.copy(SCRIPTS / self.script, folder))
            shutil.copy(SCRIPTS / "brax_compat.py", folder)
        path.write_text(self.sized(path.read_text(), size))
        return [
            sys.executable,
            str(path.relative_to(folder)),
            *self.sized(self.arguments, size).split(),
        ]


def _own(name, sizes, packages=()):
    tiny = {before: (None, None, value) for before, value in sizes.items()}
    return Program(name, f"too_large/{name}.py", tiny, packages)


SIZE = {"SIZE = ": 48}
OWN = [
    *(_own(it, SIZE) for it in ("scan", "kernel", "linen", "nnx_tower", "mjx_gradients")),
    _own("equinox_blocks", SIZE, ("equinox",)),
    _own("brax_encoder", {"num_timesteps=": 320, "num_envs=": 16, "batch_size=": 2, "episode_length=": 4}),
    _own("own_names", {"BATCH = ": 32}),
    _own("clipped", {"BATCH = ": 4096}),
    _own("vocabulary", {"= 16, ": 12, "= 16, 12, 512, ": 999, r"key\(1\), ": 3}),
    _own("long_context", {"HEADS = ": 64, r"key\(1\), ": 3}),
    _own("whole_test_set", {r"zeros\(\((?=20)": 24, r"zeros\((?=20)": 24}),
    _own("keras_fit", {"BATCH_SIZE = ": 4, r"zeros\(\(?(?=1024)": 8, "epochs=": 1}, ("keras",)),
    _own("training_flag", {"BATCH = ": 48, r"key\(1\), ": 3}),
    _own("shuffled_rollout", {"OBSERVATION = ": 8, r"key, (?=100)": 2}),
    _own("restore_target", {"LAYERS = ": 32}),
]  # fmt: skip

_PURE = {'"NUM_ENVS": ': (None, 2**19, 16), '"TOTAL_TIMESTEPS": ': (None, 2**27, 2048)}
_QUIET = {'"DEBUG": True': '"DEBUG": False'}  # its callback prints a line for each episode
_NEW_GRU = {  # Flax has changed these calls
    r"GRUCell\(\)": "GRUCell(ins.shape[1])",
    r"nn.GRUCell.initialize_carry\(\s*.*\s*\)": "jnp.zeros((batch_size, hidden_size))",
}
_OLD_JIT = {  # JAX has made these arguments keywords
    "import elements": "import elements, jax\n_jit = jax.jit\n"
    "_NAMES = 'in_shardings out_shardings static_argnums static_argnames donate_argnums'.split()\n"
    "jax.jit = lambda f, *a, **k: _jit(f, **dict(zip(_NAMES, a)), **k)"
}
_TUTORIAL = {
    "= dict(ppo_params)": "= dict(ppo_params, num_envs=0, batch_size=0)",  # a library has its sizes
    # Brax's SAC does not take this.
    "= dict(sac_params)": "= {k: v for k, v in sac_params.items() if k != 'num_resets_per_eval'}",
}
_TOY = {
    "dhidden=": (None, 32_768, 64),
    r"dataset\((?=\d)": (None, 131_072, 48),
    "total_steps = ": (None, 3, 3),
}
PROGRAMS = [
    Program(
        "nanoGPT-JAX",
        # That name has gone from JAX.
        Fetched(NANOGPT, "nanoGPT_jax.py", {}, {r"jax.random.KeyArray": "jax.Array"}, is_whole=True),
        {"block_size = ": (None, 1024, 24), "batch_size = ": (None, 32, 4), "num_iterations = ": (None, None, 2),
         "num_layers = ": (None, None, 1), "params, (?=1000)": (None, None, 2)},
        cause=("attention_weights", "block_size"),
    ),
    Program(
        "Craftax's PPO",
        Fetched(CRAFTAX, "ppo.py", {}, is_whole=True),
        {"--num_envs ": (1024, 3072, 16), "--total_timesteps ": (10**9, 10**9, 1024), "--seed ": (0, 0, 0)},
        ("craftax", "wandb", "distrax"),
        "--num_envs 0 --total_timesteps 0 --seed 0 --no-use_wandb",
        ("jax.lax.scan", "num_envs"),
        by_hand={
            r"_update_minbatch, train_state, minibatches": "lambda state, rows: _update_minbatch(state,"
            " jax.tree.map(lambda x: x[rows], batch)), train_state, permutation.reshape(len(minibatches[1]), -1)"
        },
    ),
    Program(
        "Playground's trainer",
        "playground_ppo.py",
        {"--num_envs=": (1024, 2**18, 16), "--batch_size=": (1024, 2**16, 4), "--num_timesteps=": (10**6, 10**9, 1),
         "--episode_length=": (1000, 1000, 4)},
        ("playground",),
        "--env_name=CartpoleBalance --impl=jax --num_videos=0 --num_envs=0 --batch_size=0 --num_timesteps=0"
        " --episode_length=0 --num_minibatches=4 --unroll_length=30 --num_evals=2",
        ("", "num_envs"),
    ),
    Program(
        "Keras's functional demo",
        Fetched(KERAS, "examples/demo_functional.py", {}),
        {r"Dense\((?=512|4096)": (None, 4096, 32), r"random\(\(": (None, 160_000, 60),
         "batch_size = ": (None, 128_000, 48), "epochs = ": (None, None, 2)},
        ("keras",), cause=("model.fit", "batch_size"), environ={"KERAS_BACKEND": "jax"},
    ),
    Program(
        "Equinox's RNN",
        Fetched(EQUINOX, "docs/examples/train_rnn.ipynb", {}),
        {r"\bbatch_size=": (None, 131_072, 48), "dataset_size=": (None, 140_000, 100), "hidden_size=": (None, 256, 16),
         "steps=": (None, 3, 3)},
        ("equinox",), cause=("lax.scan", "batch_size"), by_hand={r"lax.scan\(f,": "lax.scan(jax.checkpoint(f),"},
    ),
    Program(
        "Optax's regression",
        Fetched(OPTAX, "examples/flax_example.ipynb", {}),
        {"NUM_STEPS = ": (None, 3, 3), "NUM_SAMPLES = ": (None, 2**23, 48), "Y_DIM = ": (None, 160, 5)},
        PLOTS, cause=("", "NUM_SAMPLES"),
    ),
    Program(
        "Flax's NNX example", Fetched(FLAX, "examples/nnx_toy_examples/02_lifted_transforms.py", {}),
        _TOY, PLOTS, cause=("self.w", "dhidden"),
        by_hand={
            r"x = self.linear1\(x\)\s+x = .*\s+x = self.linear2\(x\)": "x = jax.lax.map(jax.checkpoint("
            "lambda x: self.linear2(jax.nn.relu(self.linear1(x)))), x, batch_size=PART)"
        },
    ),
    Program(
        "Flax's train state", Fetched(FLAX, "examples/nnx_toy_examples/03_train_state.py", {}),
        _TOY, PLOTS, cause=("self.w", "dhidden"),
    ),
    Program(
        "NumPyro's Bayesian network",
        Fetched(NUMPYRO, "examples/bnn.py", {}),
        {"N_test=": (None, 50_000, 50), "--num-hidden ": (5, 32, 5), "--num-samples ": (2000, 2000, 48),
         "--num-warmup ": (1000, 1000, 5)},
        ("numpyro==0.21.0", *PLOTS), "--num-hidden 0 --num-samples 0 --num-warmup 0", ("nonlin", "N_test"),
        by_hand={
            r"vmap\(\s+lambda samples, rng_key: .*\s+\)\(\*vmap_args\)": "__import__('jax').lax.map("
            "lambda it: predict(model, it[1], it[0], X_test, D_H), vmap_args, batch_size=PART)"
        },
    ),
    Program(
        "PureJaxRL's PPO", Fetched(PUREJAXRL, "purejaxrl/ppo.py", {}, _QUIET, ("wrappers.py",)),
        _PURE, (GYMNAX, "distrax"), cause=("", "NUM_ENVS"),
        by_hand={
            r"network.apply\(params, traj_batch.obs\)": "jax.lax.map(jax.checkpoint(lambda obs: (lambda pi, value:"
            " (pi.logits, value))(*network.apply(params, obs))), traj_batch.obs, batch_size=PART);"
            " pi = distrax.Categorical(logits=pi)"
        },
    ),
    Program(
        "PureJaxRL's recurrent PPO",
        Fetched(PUREJAXRL, "purejaxrl/ppo_rnn.py", {}, _QUIET | _NEW_GRU, ("wrappers.py",)),
        {**_PURE, '"NUM_ENVS": ': (None, 2**16, 16)}, (GYMNAX, "distrax"), cause=("", "NUM_ENVS"),
    ),
    Program(
        "Diffrax's neural ODE",
        Fetched(DIFFRAX, "docs/examples/neural_ode.ipynb", {}),
        {"dataset_size=": (None, 140_000, 60), "batch_size=": (None, 131_072, 48), "width_size=": (None, 4096, 16),
         r"steps_strategy=\(": (None, None, 2), r"steps_strategy=\(2, ": (None, None, 2)},
        ("diffrax", *PLOTS), cause=("diffeqsolve", "batch_size"),
    ),
]  # fmt: skip

# `fix` is not measured on these. Most of their memory is their state.
WITH_STATE = [
    Program(
        "Playground's tutorial",
        Fetched(PLAYGROUND, "learning/notebooks/dm_control_suite.ipynb", {}, _TUTORIAL),
        {"params, num_envs=": (2048, 2**20, None), r"\d, batch_size=": (1024, 2**15, None)},
        ("playground", "warp-lang==1.12.1", "mediapy", *PLOTS),
        cause=("train_fn(", "num_envs"), is_a_notebook=True,
    ),
    Program(
        "DreamerV3",
        Fetched(DREAMER, "dreamerv3/main.py", {}, _OLD_JIT, is_whole=True),
        {"--batch_size ": (16, 4096, None)},
        ("elements", "ninjax", "portal", "granular", "scope", "einops", "chex"),
        "--configs size12m --task dummy_disc --logdir logs --run.steps 3000 --run.envs 1 --run.debug True"
        " --batch_size 0",
        ("", "batch_size"),
    ),
    Program(
        "CleanRL's DQN",
        Fetched(CLEANRL, "cleanrl/dqn_jax.py", {}, needs=("../cleanrl_utils/buffers.py",)),
        {"--batch-size ": (128, 2**23, None), "--total-timesteps ": (500_000, 10_030, None)},
        ("gymnasium==0.29.1", "tyro", "torch", "tensorboard"),
        "--batch-size 0 --total-timesteps 0", ("nn.", "batch_size"),
    ),
    Program(
        "Keras's subclass demo",
        Fetched(KERAS, "examples/demo_subclass.py", {}),
        {"hidden_dim=": (None, 40_000, None)},
        ("keras",), cause=("model.fit", "hidden_dim"), environ={"KERAS_BACKEND": "jax"},
    ),
]  # fmt: skip
