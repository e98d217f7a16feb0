"""Sizes that no machine's memory would hold, refused before anything is allocated."""

MATRIX_SIDE = 8192
"""Of a dense matrix: a covariance, or a Hessian."""
ROW_MATRIX_SIDE = 2048
"""Of a matrix that each row of a block has for itself."""
COMPONENTS = 8192
CATEGORIES = 2**24
"""float32 holds every whole number up to here."""
PARAMETERS = 2**28
RESAMPLES = 2**24


def require(size: int, limit: int, what: str, remedy: str) -> None:
    """`what` has a `{}` for the size."""
    if size > limit:
        raise ValueError(f"{what.format(f'{size:,}')} is past the limit of {limit:,}. {remedy}")
