"""Learn the direction in which data form two clusters, by gradients through a mixture fit.

Each step projects 32 rows, fits two normals to them, and moves the projection to part the means.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxmle as jm

rng = np.random.default_rng(0)
batches = rng.normal(size=(1000, 32, 4))
batches[..., 0] += 4 * rng.integers(2, size=(1000, 32))
optimizer = optax.adam(0.02)


def loss(direction, batch):
    fit = jm.fit(jm.Mixture(jm.Normal(), 2), batch @ direction / jnp.linalg.norm(direction))
    (low, high), scales = fit.model.components.loc, fit.model.components.scale
    separation = (high - low) / jnp.sqrt(fit.model.weights @ scales**2)
    return jnp.where(fit.converged, -jnp.log(separation), 0), fit.converged


def step(state, batch):
    direction, moments = state
    gradient, converged = jax.grad(loss, has_aux=True)(direction, batch)
    update, moments = optimizer.update(gradient, moments)
    return (direction + update, moments), converged


start = jnp.ones(4)
(direction, _), converged = jax.lax.scan(step, (start, optimizer.init(start)), batches)
print(f"{converged.sum()} of {len(converged)} inner fits converged; the others were masked.")
print(
    "Direction:",
    np.round(direction / np.linalg.norm(direction), 2),
    "(the truth is the first axis)",
)
