"""Fits on four CPU devices. JAX fixes their number at its start, so they run in a subprocess."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("sharded_cases.py")


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_four_devices(marks):
    options = ["-q", "-p", "no:cacheprovider", "--tb=short", "-m", marks]
    script = "import jax, pytest; jax.config.update('jax_num_cpu_devices', 4); exit(pytest.main())"
    run = subprocess.run(
        [sys.executable, "-c", script, str(CASES), *options],
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert run.returncode == 0, run.stdout + run.stderr
