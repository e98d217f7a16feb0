"""Two processes, each holding only its own rows, joined by `jax.distributed` on 127.0.0.1."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

JOIN = """
import functools, json, sys
import jax, numpy as np
import jaxmle as jm
from jaxlib import _jax

# Left alone, the CPU's collectives listen on whatever address the machine's name has.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
jax.distributed.initialize = functools.partial(
    jax.distributed.initialize,
    coordinator_address=sys.argv[1],
    coordinator_bind_address=sys.argv[1],
    num_processes=2,
    process_id=int(sys.argv[2]),
    cluster_detection_method="deactivate",
)
"""

FITS = """
jax.distributed.initialize()
mesh = jax.make_mesh((jax.device_count(),), ("rows",))
shared = functools.partial(
    jax.make_array_from_process_local_data, jax.NamedSharding(mesh, jax.P("rows"))
)
own = np.load(f"part-{jax.process_index()}.npy")

def error_of(rows):
    try:
        jm.fit(jm.Normal(), shared(rows))
    except (ValueError, jm.FitError) as error:
        return str(error)

bad = own.copy()
if jax.process_index() == 1:
    bad[17] = np.nan
errors = error_of(bad), error_of(0 * own)
fit = jm.fit(jm.Normal(), shared(own))
print(json.dumps([float(fit.model.loc), float(fit.model.scale), *errors]))
"""


def on_two_hosts(script, parts, folder):
    """The last line that each prints."""
    for index, part in enumerate(parts):
        np.save(folder / f"part-{index}.npy", part)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = ([sys.executable, "-c", JOIN + script, address, str(index)] for index in range(2))
    hosts = [subprocess.Popen(c, cwd=folder, stdout=subprocess.PIPE, text=True) for c in commands]
    try:
        printed = [host.communicate(timeout=600)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    return [json.loads(text.splitlines()[-1]) for text in printed]


def test_answers_and_errors_agree(tmp_path):
    x = np.sort(np.random.default_rng(0).normal(5, 2, 20_000)).astype(np.float32)
    first, second = on_two_hosts(FITS, np.split(x, 2), tmp_path)
    assert first == second
    np.testing.assert_allclose(first[:2], [x.mean(dtype=float), x.std(dtype=float)], 1e-6)
    assert "(NaN) in row 10017" in first[2]
    assert "constant" in first[3]


@pytest.mark.slow
def test_script_of_the_manual(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "devices.md").read_text()
    script = re.search(r"```py\n(.*?)```", page, re.DOTALL)[1]
    script += "print(json.dumps(fit.model.components.loc.tolist()))"
    rng = np.random.default_rng(0)
    groups = rng.normal(size=(3, 20_000, 2)) + 20 * np.arange(3)[:, None, None]
    parts = np.split(groups.reshape(-1, 2).astype(np.float32), 2)
    first, second = on_two_hosts(script, parts, tmp_path)
    assert first == second
    np.testing.assert_allclose(first, groups.mean(1), atol=1e-4)
