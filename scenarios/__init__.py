"""Reference jobs, written as a user would write them. This file imports no JAX."""

# name: (module, summary). Each module defines `job`.
SCENARIOS = {
    "frozen-mlp": ("frozen_mlp", "a frozen feature extractor and action post-processor in the env"),
    "frozen-conv": ("frozen_conv", "pixels drawn in JAX, and a frozen conv encoder in the env"),
    "snapshots": ("snapshots", "a callback that saves and renders every intermediate policy"),
    "shared-encoder": ("shared_encoder", "large raw observations; three places for the encoder"),
    "mocap": ("mocap", "motion imitation from a 100 MiB table of clips"),
    "recurrent-ppo": ("recurrent_ppo", "a GRU policy with its own trainer, and random physics"),
}
