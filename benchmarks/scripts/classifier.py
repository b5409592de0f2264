"""An MLP on NumPy batches, with early stopping, the best checkpoint and a large final test."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization
from flax.training.train_state import TrainState

FEATURES, CLASSES, BATCH, EPOCHS, PATIENCE = 128, 10, 2048, 8, 2
rng = np.random.default_rng(0)
teacher = rng.standard_normal((FEATURES, CLASSES), np.float32)


def make_data(size):
    x = rng.standard_normal((size, FEATURES), np.float32)
    return x, (x @ teacher).argmax(-1).astype(np.int32)


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(1024)(x))
        x = nn.relu(nn.Dense(256)(x))
        return nn.Dense(CLASSES)(x)


@jax.jit
def loss_of(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()


@jax.jit
def train_step(state, x, y):
    loss, grads = jax.value_and_grad(loss_of)(state.params, x, y)
    return state.apply_gradients(grads=grads), loss


(x_train, y_train), validation, (x_test, y_test) = map(make_data, (32_768, 8192, 120_000))
model = MLP()
params = model.init(jax.random.key(0), x_train[:1])
state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(1e-3))
best_loss, best_params, waited = float("inf"), params, 0

for epoch in range(EPOCHS):
    for batch in rng.permutation(len(x_train)).reshape(-1, BATCH):
        state, loss = train_step(state, x_train[batch], y_train[batch])
        if jnp.isnan(loss):
            raise FloatingPointError(f"the loss is NaN in epoch {epoch}")
    validation_loss = float(loss_of(state.params, *validation))
    print(f"epoch {epoch}: loss {loss:.4f}, validation {validation_loss:.4f}")
    if validation_loss < best_loss:
        best_loss, best_params, waited = validation_loss, state.params, 0
        Path("best.msgpack").write_bytes(serialization.to_bytes(best_params))
    else:
        waited += 1
        if waited >= PATIENCE:
            print("stopping early")
            break

accuracy = (model.apply(best_params, x_test).argmax(-1) == y_test).mean()
print(f"test accuracy {float(accuracy):.1%}")
