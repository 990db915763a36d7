"""Runs a compiled Stan program on given data. No shell is involved, and no file is left behind."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

import modelcrit as mc
from modelcrit.arrays import Array, IntArray
from modelcrit_cmdstan.csv_file import StanCsv

OUTPUT = "output.csv"


class StanError(mc.InputError):
    """The executable refused its input."""


@attrs.frozen
class Run:
    """One process. `rows`, a header and its values, are in `rows.csv` for the arguments to name."""

    arguments: Sequence[str]
    inits: Any = None
    rows: tuple[Sequence[str], Array] | None = None


class Executable:
    """A compiled program, which must stay as it was."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._stamp, self._digest = self._stat(), self._hash()

    def _stat(self) -> tuple[int, int]:
        if not self.path.is_file():
            raise mc.InputError(
                f"The Stan executable {self.path} does not exist. Compile the program there."
            )
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _hash(self) -> bytes:
        return hashlib.sha256(self.path.read_bytes()).digest()

    def _check_unchanged(self) -> None:
        if (stamp := self._stat()) != self._stamp:
            if self._hash() != self._digest:
                raise mc.InputError(
                    f"{self.path} was recompiled after this model was made, so it may now be another "
                    "model. Make the StanModel again, and give each program its own file name."
                )
            self._stamp = stamp

    @contextlib.contextmanager
    def outputs(self, data: str, runs: Sequence[Run]) -> Iterator[list[Path]]:
        """Runs several processes side by side, and lends their CSV files if all succeed."""
        with self._scratch(data) as scratch:
            folders, cores = [scratch / str(n) for n in range(len(runs))], os.cpu_count() or 1
            for first in range(0, len(runs), cores):
                wave = zip(folders[first:], runs[first : first + cores], strict=False)
                with contextlib.ExitStack() as stack:
                    started = {f: stack.enter_context(self._start(f, run)) for f, run in wave}
                    for folder, process in started.items():
                        if process.wait():
                            raise self._failure(folder, process.returncode)
            yield [folder / OUTPUT for folder in folders]

    def evaluate(
        self, data: str, method: Sequence[str], header: Sequence[str], rows: Array, wanted: IntArray
    ) -> Array:
        """The `wanted` output columns for each row; NaN if it is not finite or Stan rejects it.

        Stan stops at a row that it rejects, and then has written either the rows before it or none,
        so the work resumes in shorter stretches.
        """
        results = np.full((len(rows), len(wanted)), np.nan)
        left = np.flatnonzero(np.isfinite(rows).all(axis=1))
        with self._scratch(data) as scratch:
            length = len(left)
            while len(stretch := left[:length]):
                run = Run(method, rows=(header, rows[stretch]))
                done = self._rows_done(scratch / "0", run, len(stretch), wanted)
                results[stretch[: len(done)]] = done
                if len(done) == len(stretch):
                    left, length = left[length:], 2 * length
                elif len(done) or len(stretch) == 1:
                    left, length = left[len(done) + 1 :], 2 * len(done) + 1
                else:
                    length = len(stretch) // 2
        return results

    def _rows_done(self, folder: Path, run: Run, n_rows: int, wanted: IntArray) -> Array:
        with self._start(folder, run) as process:
            status = process.wait()
        if (
            not 0 <= status < 128 or not (folder / OUTPUT).exists()
        ):  # it broke down, and rejected nothing
            raise self._failure(folder, status)
        done = StanCsv(folder / OUTPUT).read(wanted)
        shutil.rmtree(folder)
        # Older versions skip a rejected row without a word, and then no row can be placed.
        return done if status or len(done) == n_rows else done[:0]

    @contextlib.contextmanager
    def _scratch(self, data: str) -> Iterator[Path]:
        self._check_unchanged()
        with tempfile.TemporaryDirectory(prefix="modelcrit-stan-") as name:
            Path(name, "data.json").write_text(data)
            yield Path(name)

    @contextlib.contextmanager
    def _start(self, folder: Path, run: Run) -> Iterator[subprocess.Popen[bytes]]:
        folder.mkdir()
        command = [str(self.path), *run.arguments, "data", "file=../data.json"]
        command += ["output", f"file={OUTPUT}", "sig_figs=17", "refresh=0"]
        if isinstance(run.inits, dict):
            (folder / "inits.json").write_text(json.dumps(run.inits))
            command.append("init=inits.json")
        elif run.inits is not None:
            command.append(f"init={run.inits}")
        if run.rows is not None:
            header, values = ",".join(run.rows[0]), run.rows[1]
            np.savetxt(folder / "rows.csv", values, "%.17g", ",", header=header, comments="")
        with (
            open(folder / "errors.txt", "wb") as errors,
            subprocess.Popen(
                command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def _failure(self, folder: Path, status: int) -> StanError:
        said = (folder / "errors.txt").read_text(errors="replace").splitlines()
        last = " ".join([line.strip() for line in said if line.strip()][-8:]) or "nothing"
        return StanError(f"{self.path.name} stopped with status {status}. Stan says: {last}")
