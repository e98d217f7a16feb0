"""Imports go one way, and only to public modules of the runtime dependencies."""

import ast
import subprocess
import sys
from pathlib import Path

import jaxmle

LAYERS = ["_numerics", "_core", "_families", "_models", "_fitting", "_analysis", "_report"]
EXTRAS = {"matplotlib", "tqdm"}
ALLOWED = {"jax", "numpy", "optax", "scipy", *EXTRAS, *sys.stdlib_module_names}
PACKAGE = Path(jaxmle.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


def test_imports():
    for rank, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            for top, *rest in imports(path):
                if top == "jaxmle":
                    assert rest[0] in LAYERS[: rank + 1], path
                else:
                    assert top in ALLOWED, path
                    assert "_src" not in rest, path


def test_import_loads_no_extra():
    code = "import sys, jaxmle; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "jaxmle" in loaded and not loaded & {*EXTRAS, "sklearn", "pandas"}
