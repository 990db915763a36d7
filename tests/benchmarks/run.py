"""Prints the table of every benchmark, or of those named: python tests/benchmarks/run.py loo pymc

Each runs in an environment with the peers it needs, which uv makes. Run it on a quiet machine.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Python 3.11 gets PyMC 5 and ArviZ 0.23, and 3.13 gets PyMC 6 and ArviZ 1.
ENVIRONMENTS = {"arviz0": ("3.11", ".venv"), "arviz1": ("3.13", ".venv-3.13")}


def interpreter(version):
    """uv cannot use an inactive pyenv shim, so under pyenv it gets the full path."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return str(max(pyenv.glob(f"versions/{version}.*/bin/python"), default=version))


def run(path, options):
    peers = re.search(r'^PEERS = "(\w+)"', path.read_text("utf-8"), re.M)
    version, folder = ENVIRONMENTS[peers[1] if peers else "arviz0"]
    print(f"\n### {path.stem.removeprefix('bench_')} (Python {version})\n", flush=True)
    command = ["uv", "run", "--quiet", "--python", interpreter(version), "--group", "benchmark"]
    command += ["python", "-m", f"tests.benchmarks.{path.stem}", *options]
    environment = {**os.environ, "UV_PROJECT_ENVIRONMENT": folder}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    options = [word for word in sys.argv[1:] if word.startswith("--")]
    names = [word for word in sys.argv[1:] if word not in options] or ["*"]
    paths = [p for name in names for p in sorted(Path(__file__).parent.glob(f"bench_{name}.py"))]
    sys.exit(max([run(path, options) for path in paths], default="There is no such benchmark."))
