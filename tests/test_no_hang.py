"""A deadlock would stop the test run too, so wide models are fitted in a process of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("wide_models.py")


def finished(repeats, names, timeout):
    command = [sys.executable, SCRIPT, str(repeats), *names]
    return subprocess.check_output(command, timeout=timeout, text=True).split()


def test_wide_models_finish_in_float32():
    assert finished(30, ["normal", "regression"], 300) == ["normal", "regression"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaps", "full", "rotated", "diagonal"])
def test_wide_mixtures_and_gaps_finish_in_float32(name):
    assert finished(10, [name], 900) == [name]
