"""From Stan's CSV files to LOO, beside CmdStanPy's loader and ArviZ; and a Stan program as a model."""

import logging
import subprocess
import sys
import tempfile
import warnings

from tests.benchmarks.harness import Row, main, process_peak_megabytes, seconds
from tests.cmdstan_adapter.cases import regression_data
from tests.cmdstan_adapter.toolchain import compiled

PEERS = "arviz1"
PEER = "CmdStanPy + ArviZ"


def ours(folder):
    from modelcrit_cmdstan import from_cmdstan

    return from_cmdstan(folder, progress=False).looic.elpd


def theirs(folder):
    import arviz as az
    import cmdstanpy

    fit = cmdstanpy.from_output_files(folder)
    return az.loo(az.from_cmdstanpy(fit, log_likelihood="log_lik")).elpd


def peak_megabytes(work, folder):
    """Of a new process, imports included."""
    command = [sys.executable, "-m", "tests.benchmarks.bench_cmdstan", work.__name__, folder]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def from_files(n, target):
    case = f"Stan CSV to LOO, 4 x 1,000 draws, n = {n:,}"
    with tempfile.TemporaryDirectory() as folder:
        compiled("regression").sample(
            regression_data(n), seed=1, output_dir=folder, show_progress=False
        )
        assert abs(ours(folder) - theirs(folder)) < 0.01
        times = [seconds(lambda w=work: w(folder), 3, warm_up=False) for work in (ours, theirs)]
        yield Row(case, *times, PEER, 3 if target else None)
        if target:
            peaks = [peak_megabytes(work, folder) for work in (ours, theirs)]
            yield Row(f"{case}: peak memory", *peaks, PEER, 2, "MB")


def as_model(n):
    import modelcrit as mc
    from modelcrit_cmdstan import StanModel

    program, data = compiled("regression"), regression_data(n)

    def sample():
        return mc.BayesianAnalysis(StanModel(program, data), seed=1, progress=False).looic

    def their_sample():
        with tempfile.TemporaryDirectory() as folder:
            program.sample(data, seed=1, output_dir=folder, show_progress=False)
            return theirs(folder)

    yield Row(f"Stan program to LOO, n = {n:,}", seconds(sample, 2), seconds(their_sample, 2), PEER)
    aic = seconds(lambda: mc.MaximumLikelihood(StanModel(program, data)).aic, 2)
    yield Row(f"Stan program to MLE and AIC, n = {n:,}", aic)


def rows():
    compiled("regression")
    logging.getLogger("cmdstanpy").disabled = True
    yield from from_files(5000, target=True)
    yield from from_files(100, target=False)
    yield from as_model(100)
    yield from as_model(1000)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main(rows)
    else:
        warnings.simplefilter("ignore")
        globals()[sys.argv[1]](sys.argv[2])
        print(process_peak_megabytes())
