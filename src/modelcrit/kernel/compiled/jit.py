"""How the inner loops are compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba

from modelcrit.kernel.compiled.whole_program import WholeProgramCompiler

if numba.config.DISABLE_JIT:
    raise RuntimeError("modelcrit's inner loops exist only compiled: unset NUMBA_DISABLE_JIT.")


# Callers supply every buffer, so no reference counts are needed. Division by zero gives inf or NaN.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": WholeProgramCompiler,
}
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_REVISION = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """As `inner`, for a step so short that a call would show in the time."""
    compiler = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
    return cast(Function, compiler(function))


class _Entry:
    """A compiled function whose cache on disk can only ever save time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Numba notices edits to a function's own file only, not to the files of those it calls.
        function.__qualname__ += f"_{_REVISION:08x}"
        self._function, self._compiled = function, numba.njit(nogil=True, **_OPTIONS)(function)
        with suppress(RuntimeError):  # nowhere to write: each process compiles for itself
            self._compiled.enable_caching()

    @property
    def stats(self) -> Any:
        return self._compiled.stats

    def __call__(self, *args: Any) -> Any:
        # The code itself raises nothing, so a failure comes from reading or writing the cache.
        with suppress(Exception):
            return self._compiled(*args)
        with suppress(Exception):  # if writing failed, it is compiled by now
            return self._compiled(*args)
        if folder := self.stats.cache_path:
            for damaged in Path(folder).glob(f"*.{self._function.__qualname__}-*"):
                with suppress(OSError):
                    damaged.unlink()
            self._compiled = numba.njit(nogil=True, **_OPTIONS)(self._function)
        return self._compiled(*args)


def entry[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, _Entry(function))
