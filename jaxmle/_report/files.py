"""`save` and `load`: one versioned `.npz`, which holds a JSON header and the arrays."""

import io
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxmle._core.node import Node
from jaxmle._fitting.result import Fit
from jaxmle._report.records import Unreadable, describe, rebuild

_FORMAT = "jaxmle"
_VERSION = 1


def save(path: str | os.PathLike[str], fit: Fit[Any] | Node) -> None:
    """Write a `Fit` or a model, batched or not, to exactly this path. Nothing is pickled.

    The file is replaced in one step, so a failed write leaves the old one whole.
    """
    if not isinstance(fit, Fit | Node):
        raise TypeError(f"save(path, fit) takes a Fit or a model, not a {type(fit).__name__}.")
    arrays: dict[str, Any] = {}
    content = describe(fit, "fit" if isinstance(fit, Fit) else "model", arrays)
    header = json.dumps({"format": _FORMAT, "version": _VERSION, "content": content})
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no directory {target.parent}.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            np.savez(file, header=np.array(header.encode()), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], template: Any = None) -> Any:
    """The `Fit` or model that `save` wrote, bit for bit. Loading imports and runs no code.

    Without x64, float64 values come back as NumPy arrays, since JAX would round them.

    Args:
        template: for a model with your own family or a `Likelihood` in it: the model as it was
            passed to `fit`. It gives the code, and the file gives every number.

    Raises:
        ValueError: if the file is damaged or from a newer jaxmle, or the template is missing or
            does not match.
    """
    like = template.model if isinstance(template, Fit) else template
    if not isinstance(like, Node | None):
        hint = f" Call it: {like.__name__}()." if isinstance(like, type) else ""
        raise TypeError(f"template must be the model that was fitted, not {like!r}.{hint}")
    data = Path(path).read_bytes()
    try:
        return _read(data, like)
    except Unreadable as error:
        raise ValueError(f"Cannot load {path}: {error}") from None
    except Exception as error:  # Broken bytes bring out errors of every kind in zipfile and NumPy.
        raise ValueError(
            f"Cannot load {path}: it is damaged, or was not written by jaxmle.save "
            f"({type(error).__name__}: {error}). Restore it from a copy, or save the fit again."
        ) from error


def _read(data: bytes, template: Node | None) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))

    def array(name: str) -> np.ndarray:
        # Only a member that is read to its end has its checksum checked, which np.load may not do.
        return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

    header = json.loads(array("header").item())
    if header["format"] != _FORMAT or header["version"] < 1:
        raise ValueError("the header names an unknown format")
    if header["version"] > _VERSION:
        raise Unreadable(
            f"it has format version {header['version']}, from a newer jaxmle; this one reads up to "
            f"version {_VERSION}. Upgrade jaxmle."
        )
    content = rebuild(header["content"], template, array)
    if not isinstance(content, Fit | Node):
        raise ValueError("it holds neither a fit nor a model")
    return content
