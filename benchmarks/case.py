"""What a benchmark is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any

Run = Callable[[int], Any]
"""Does the work, that many steps or fits of it, and returns the answer as NumPy arrays."""


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    data: Callable[[], Any]
    contenders: dict[str, Callable[[Any], Run]]
    """By library, jaxmle first: given the data, set up and return the work to time."""
    score: Callable[[Any, Any], float]
    """Of the data and an answer: the float64 log-likelihood per row."""
    amounts: tuple[int, ...] = (1,)
    """With two amounts of work the time is their difference, which leaves out all set-up."""
    threads: tuple[int, ...] = (1, 2)
    """The settings at which to try each peer."""
    peer_share: float = 1
    """The part of the work that the peers' loops do; their times are scaled up to the whole."""
    target: float = 2
    """The ratio to the fastest peer that is aimed at."""
    floor: Callable[[Any], tuple[float, float]] | None = None
    """Of the data: the floating-point operations and the bytes that the work cannot do without."""
    same_answer: bool = True
    """Whether the peers must reach our answer, and not merely no better one."""
