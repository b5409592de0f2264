"""An NNX autoencoder with batch norm and dropout, which keeps each epoch's reconstructions."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

PIXELS, IMAGES, BATCH, EPOCHS = 3072, 8192, 1024, 8


class Autoencoder(nnx.Module):
    def __init__(self, rngs):
        self.encoder = nnx.Linear(PIXELS, 128, rngs=rngs)
        self.norm = nnx.BatchNorm(128, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.decoder = nnx.Linear(128, PIXELS, rngs=rngs)

    def __call__(self, x):
        return nnx.sigmoid(self.decoder(self.dropout(nnx.relu(self.norm(self.encoder(x))))))


@nnx.jit
def train_step(model, metrics, x):
    loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model(x) - x) ** 2))(model)
    params = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda p, g: p - 0.1 * g, params, grads))
    metrics.update(values=loss)


@nnx.jit
def reconstruct(model, x):
    return model(x)


images = jnp.asarray(np.random.default_rng(0).random((IMAGES, PIXELS), np.float32))
model, metrics = Autoencoder(nnx.Rngs(0)), nnx.metrics.Average()
history = []
for epoch in range(EPOCHS):
    model.train()
    for start in range(0, IMAGES, BATCH):
        train_step(model, metrics, images[start : start + BATCH])
    print(f"epoch {epoch}: loss {metrics.compute():.4f}")
    metrics.reset()
    model.eval()
    history.append(reconstruct(model, images))

print("errors:", [round(float(jnp.abs(seen - images).mean()), 4) for seen in history])
