"""The compiled code's arithmetic, its cache, and its conduct in threads and processes."""

import _thread
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.compiler import Compiler

import modelcrit
from modelcrit.kernel.compiled import lanes, whole_program
from modelcrit.kernel.pointwise import pointwise_terms

PACKAGE = Path(modelcrit.__file__).parent
LOGLIK = np.random.default_rng(0).normal(size=(2, 500, 300))
PRELUDE = """
import os, sys
import numpy as np
from modelcrit.kernel.pointwise import pointwise_terms
import modelcrit.kernel.psis, modelcrit.kernel.chains
assert "numba" not in sys.modules
loglik = np.random.default_rng(0).normal(size=(2, 500, 300))
def elpd():
    return pointwise_terms(loglik, None, 2).elpd_loo.sum()
"""


def python(code, source=PACKAGE.parent, **environment):
    environment = os.environ | {"PYTHONPATH": str(source)} | environment
    command = [sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def elpd():
    return str(pointwise_terms(LOGLIK, None, 1).elpd_loo.sum())


def test_exp_and_log_are_accurate():
    @numba.njit
    def evaluate(x, exps, logs):
        for i in range(0, len(x), lanes.WIDTH):
            lanes.store(exps, i, lanes.exp(lanes.load(x, i)))
            lanes.store(logs, i, lanes.log(lanes.load(exps, i)))

    x = np.r_[np.linspace(-708, 709, 40_000), np.linspace(-1, 1, 40_000)]
    exps, logs = np.empty((2, len(x)))
    evaluate(x, exps, logs)
    assert (abs(exps / np.exp(x) - 1) < 1e-15 + 2e-16 * abs(x)).all()
    np.testing.assert_allclose(logs, np.log(exps), rtol=1e-15)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_new_process_loads_the_cache_and_can_fork():
    expected = elpd()
    code = """
from modelcrit.kernel.compiled.unit_terms import finish_units, scan_units
print(elpd(), len(scan_units.stats.cache_misses + finish_units.stats.cache_misses), flush=True)
if os.fork():
    os.wait()
else:
    print(elpd())
"""
    assert python(code) == [expected, "0", expected]


def test_works_with_nowhere_to_write_a_cache(tmp_path):
    copy = tmp_path / "modelcrit"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    blocked = copy / "kernel" / "compiled" / "__pycache__"
    blocked.touch()  # a file where a folder is needed stops even the superuser
    code = """
from modelcrit.kernel.compiled.unit_terms import scan_units
print(elpd(), scan_units.stats.cache_path)
"""
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python(code, tmp_path, **folders) == [elpd(), "None"]


def test_a_damaged_or_full_cache_costs_only_time(tmp_path):
    (tmp_path / "small.py").write_text(
        "from modelcrit.kernel.compiled.jit import entry\n@entry\ndef twice(x): return 2 * x\n"
    )
    cache = tmp_path / "cache"
    code = f"sys.path.append({str(tmp_path)!r}); import small; print(small.twice(4))"
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "
    assert python(full + code, NUMBA_CACHE_DIR=str(cache)) == ["8"]
    for suffix in ("nbc", "nbi"):
        assert python(code, NUMBA_CACHE_DIR=str(cache)) == ["8"]
        damaged = max(cache.rglob(f"*.{suffix}"))
        damaged.write_bytes(damaged.read_bytes()[:40])
        assert python(code, NUMBA_CACHE_DIR=str(cache)) == ["8"]
        assert not damaged.exists()  # so that the next process writes a sound one


def test_ctrl_c_does_not_wait_for_the_compiler(tmp_path):
    code = """
from numba.core import event
import threading
class Interrupt(event.Listener):
    def on_start(self, event):
        print(threading.current_thread() is threading.main_thread())
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
    def on_end(self, event):
        pass
event.register("numba:compile", Interrupt())
try:
    elpd()
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(code, NUMBA_CACHE_DIR=str(tmp_path)) == ["True", "stopped"]


@pytest.mark.parametrize("cores", [1, 3])
def test_ctrl_c_stops_every_thread_promptly(cores):
    column = np.random.default_rng(0).normal(size=(4, 10_000, 1))
    pointwise_terms(column, None, 1)
    before, timer = set(threading.enumerate()), threading.Timer(0.1, _thread.interrupt_main)
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        pointwise_terms(np.broadcast_to(column, (4, 10_000, 200_000)), None, cores)
    timer.join()
    assert time.process_time() - start < 3  # the whole job takes ten times as long
    assert set(threading.enumerate()) <= before


def test_the_passes_that_are_skipped_still_have_those_names():
    names = set()

    class Listing(Compiler):
        def define_pipelines(self):
            pipelines = super().define_pipelines()
            names.update(step.name() for step, _ in pipelines[0].passes)
            return pipelines

    assert numba.njit(pipeline_class=Listing)(lambda x: x + 1)(1) == 2
    assert names >= whole_program.NEEDLESS_PASSES
