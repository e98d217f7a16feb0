"""What a user waits for besides the fit: the import, the first call, and data of new lengths.

python -m benchmarks.waiting
"""

import logging
import logging.handlers
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _bare_lbfgs(x: Any) -> Any:
    """Twenty steps on a diagonal normal's likelihood."""
    import jax
    import jax.numpy as jnp
    import optax

    def loss(point: Any) -> Any:
        return jnp.mean(((x - point[:2]) * jnp.exp(-point[2:])) ** 2 / 2 + point[2:])

    def step(_: int, carry: Any) -> Any:
        point, state = carry
        value, slopes = optax.value_and_grad_from_state(loss)(point, state=state)
        update, state = lbfgs.update(slopes, state, point, value=value, grad=slopes, value_fn=loss)
        return point + update, state

    lbfgs = optax.lbfgs()
    return jax.lax.fori_loop(0, 20, step, (jnp.zeros(4), lbfgs.init(jnp.zeros(4))))[0]


def main() -> None:
    dependencies = _seconds(lambda: (__import__("jax"), __import__("optax")))
    own = _seconds(lambda: __import__("jaxmle"))
    import jax

    import jaxmle as jm

    print(f"JAX {jax.__version__}: import jax, optax {dependencies:.2f} s; then jaxmle {own:.2f} s")
    rng = np.random.default_rng(0)
    x = rng.normal(rng.choice([0, 5], (272, 1)), size=(272, 2)).astype(np.float32)
    jax.numpy.ones(1).block_until_ready()
    bare = _seconds(lambda: jax.jit(_bare_lbfgs)(x).block_until_ready())
    first = _seconds(lambda: jm.fit(jm.GaussianMixture(2), x))
    print(f"First call: mixture {first:.1f} s, optax.lbfgs {bare:.1f} s, ratio {first / bare:.1f}")

    logging.getLogger("jax").handlers = [log := logging.handlers.BufferingHandler(10_000)]
    with jax.log_compiles():
        for length in np.geomspace(100, 10_000, 50).astype(int):
            jm.fit(jm.Normal(), rng.normal(size=length))
    count = sum(record.getMessage().startswith("Compiling") for record in log.buffer)
    print(f"50 lengths from 100 to 10,000 rows: {count} compilations")


if __name__ == "__main__":
    main()
