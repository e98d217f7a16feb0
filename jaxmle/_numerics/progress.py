"""Progress bars. tqdm is optional, and is imported only when a bar is asked for."""

from typing import Any


def bar(description: str, total: int | None = None, unit: str = "it", **options: Any) -> Any:
    """A tqdm bar for a terminal or a notebook. Use it as a context manager."""
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError('progress=True needs tqdm: pip install "jaxmle[progress]".') from error
    return tqdm(desc=description, total=total, unit=unit, **options)
