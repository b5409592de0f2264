"""Single programs whose memory on a card is known or is to be measured, as jobs.

Each makes its inputs on the device with `jnp.ones`, in order, and then calls one jitted function.
"""

import jax
import jax.numpy as jnp

import jaxmem


def convolution(images, kernel):
    return jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def attention(tokens):
    """Self-attention with 8 heads and no projections."""
    heads = tokens.reshape(*tokens.shape[:2], 8, -1)
    similarity = jnp.einsum("bqhd,bkhd->bhqk", heads, heads) / heads.shape[-1] ** 0.5
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(similarity), heads).reshape(tokens.shape)


def transformer(tokens, widen, narrow):
    tokens = tokens + attention(tokens)
    return tokens + jnp.tanh(tokens @ widen) @ narrow


def mlp(x, *weights):
    for hidden in weights[:-1]:
        x = jnp.tanh(x @ hidden)
    return x @ weights[-1]


def gradients(x, *weights):
    return jax.value_and_grad(lambda weights: jnp.tanh(mlp(x, *weights)).mean())(weights)


def transpose(x):
    return jnp.sin(x).T


_WIDE = (6144, 6144)
PROGRAMS = {
    "convolution": (convolution, [(4, 512, 512, 96), (3, 3, 96, 192)]),
    "attention": (attention, [(1, 4096, 512)]),
    "transformer": (transformer, [(1, 3072, 2048), (2048, 8192), (8192, 2048)]),
    "mlp": (mlp, [(512, 6144), _WIDE, _WIDE, _WIDE, (6144, 3072)]),
    "gradients": (gradients, [(128, 6144), _WIDE, _WIDE, _WIDE, _WIDE]),
    "product": (mlp, [(1, 10240, 10240), (10240, 10240)]),
    "transpose": (transpose, [(65536, 4096)]),
}


def train(environment, program):
    function, shapes = PROGRAMS[program]
    inputs = [jnp.ones(shape) for shape in shapes]
    jax.block_until_ready(jax.jit(function)(*inputs))


job = jaxmem.Job(lambda: None, {"program": "mlp"}, trainer=train)
