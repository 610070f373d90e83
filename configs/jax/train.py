"""Data-parallel linear regression in JAX. A bare initialize() finds the other processes."""

import jax
import jax.numpy as jnp
from jax.experimental import multihost_utils

jax.distributed.initialize()
inputs = jax.random.normal(jax.random.key(jax.process_index()), (256, 4))
targets = inputs @ jnp.arange(4.0)
loss_and_gradient = jax.jit(jax.value_and_grad(lambda w: jnp.mean((inputs @ w - targets) ** 2)))

weights = jnp.zeros(4)
for step in range(51):
    loss, gradient = loss_and_gradient(weights)
    weights -= 0.1 * multihost_utils.process_allgather(gradient).mean(axis=0)
    if step % 25 == 0:
        print(f"step {step} loss {loss:.4f}")
print(f"process {jax.process_index()} of {jax.process_count()}: weights sum to {weights.sum():.6f}")
