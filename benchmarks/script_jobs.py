"""The whole scripts whose true peaks are held against the dry run."""

from dataclasses import dataclass

from .harness import ROOT
from .script_sources import Fetched, Repository, Sdist

SCRIPTS = ROOT / "benchmarks" / "scripts"
GYMNAX = "gymnax==0.0.9"  # later ones return six values from `step`
FLAX = Sdist("flax", "0.12.6")
PUREJAXRL = Repository("luchris429", "purejaxrl", "31756b197773a52db763fdbe6d635e4b46522a73")
EQUINOX = Repository("patrick-kidger", "equinox", "9336d820b2ef66b360fc6cb3611b3da5cefbb14d")
OPTAX = Repository("google-deepmind", "optax", "2edbcbe2390da13983b92cbef94ac0460ecde1c5")


@dataclass(frozen=True)
class ScriptJob:
    name: str
    script: str | Fetched  # a name is of a file in `scripts/`
    arguments: str = ""
    packages: tuple[str, ...] = ()  # that it needs beyond jaxmem's own
    outside: bool = True  # the trainer is not ours
    # What each byte read from the stand-in holds. With 1 Brax's assertions pass, and a loop on a
    # counter from the device ends after one step. With 0 a `lax.while_loop` ends.
    fill: int | None = 1  # None if no constant lets it train

    def words(self):
        is_fetched = isinstance(self.script, Fetched)
        path = self.script.prepare() if is_fetched else SCRIPTS / self.script
        return [str(path), *self.arguments.split()]


PLAYGROUND = (
    "--env_name=CartpoleBalance --impl=jax --num_videos=0 --num_timesteps=1 --num_evals=2"
    " --episode_length=20 --num_envs=16384 --batch_size=16384 --num_minibatches=1"
    " --unroll_length=8 --num_updates_per_batch=1"
)
JOBS = [
    ScriptJob("classifier", "classifier.py", outside=False, fill=0),
    *(
        ScriptJob(name, f"{name.replace('-', '_')}.py", outside=False)
        for name in (
            "language-model",
            "data-parallel",
            "sharded",
            "autoencoder",
            "frozen-embeddings",
        )
    ),
    ScriptJob(
        "flax-nnx",
        Fetched(
            FLAX,
            "examples/nnx_toy_examples/02_lifted_transforms.py",
            {"dhidden": 32_768, "total_steps": 500},
            {r"(linspace\(0, 1, )\d+": r"\g<1>4000"},
        ),
        packages=("matplotlib",),
    ),
    ScriptJob(
        "equinox-rnn",
        Fetched(
            EQUINOX,
            "docs/examples/train_rnn.ipynb",
            {"batch_size": 16_384, "steps": 6},
            {r"(dataset_size=)\d+": r"\g<1>100_000", r"(hidden_size=)\d+": r"\g<1>64"},
        ),
        packages=("equinox",),
    ),
    ScriptJob(
        "optax-regression",
        Fetched(
            OPTAX,
            "examples/flax_example.ipynb",
            {"NUM_STEPS": 10, "NUM_SAMPLES": 400_000, "X_DIM": 32, "Y_DIM": 64},
        ),
        packages=("matplotlib",),
    ),
    ScriptJob("rejax-ppo", "rejax_agent.py", "ppo 6", ("rejax", GYMNAX), fill=0),
    ScriptJob("rejax-dqn", "rejax_agent.py", "dqn 4", ("rejax", GYMNAX), fill=0),
    ScriptJob(
        "purejaxrl-ppo",
        Fetched(
            PUREJAXRL,
            "purejaxrl/ppo.py",
            # Its debugging callback prints a line for each episode.
            {
                "NUM_ENVS": 4096,
                "TOTAL_TIMESTEPS": 1_048_576,
                "UPDATE_EPOCHS": 1,
                "NUM_MINIBATCHES": 1,
                "DEBUG": False,
            },
            # As it comes it exits without waiting for its result.
            {r"\Z": "\n    jax.block_until_ready(out)\n"},
            needs=("wrappers.py",),
        ),
        packages=(GYMNAX, "distrax"),
    ),
    ScriptJob("brax-apg", "brax_agent.py", "apg"),
    *(ScriptJob(f"brax-{agent}", "brax_agent.py", agent, fill=None) for agent in ("es", "ars")),
    ScriptJob("playground-ppo", "playground_ppo.py", PLAYGROUND, ("playground",)),
]
