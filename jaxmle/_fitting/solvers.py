"""The solvers that `fit` takes by name, besides any optax optimizer."""

import dataclasses

import optax


@dataclasses.dataclass(frozen=True)
class Newton:
    """Newton's method with a trust region, in unconstrained coordinates."""


@dataclasses.dataclass(frozen=True)
class EM:
    """Expectation–maximization.

    Args:
        num_starts: for a mixture without `start=`. By default, starts and moves of single
            components go on until they stop finding better optima. 1 is a single start, no moves.
        accelerate: whether to extrapolate from the last few steps (Anderson's method).
    """

    num_starts: int | None = None
    accelerate: bool = True

    def __post_init__(self) -> None:
        if self.num_starts is not None and self.num_starts < 1:
            raise ValueError(f"num_starts must be at least 1, not {self.num_starts}.")


@dataclasses.dataclass(frozen=True)
class Lagrangian:
    """`solve_lagrangian` on the NLL, with one multiplier for each simplex and each constraint."""


@dataclasses.dataclass(frozen=True)
class Minibatch:
    """An optax optimizer that sees `batch_size` random rows in each step, for large data.

    It runs all of `max_steps`, on the parameters as they are, and then tests on all rows.
    """

    optimizer: optax.GradientTransformation
    batch_size: int = 256

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")


Solver = Newton | EM | Lagrangian | Minibatch | optax.GradientTransformation
