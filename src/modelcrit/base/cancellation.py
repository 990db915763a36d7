"""Lets work on other threads stop soon after Ctrl-C, which only the main thread receives."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

_stops = contextvars.ContextVar[tuple[threading.Event, ...]]("stops", default=())


def run_obeying[T](stop: threading.Event, function: Callable[..., T], *args: Any) -> T:
    """Call it in a copy of the caller's context, whose own signals it then obeys too."""
    _stops.set((*_stops.get(), stop))
    stop_if_cancelled()
    return function(*args)


def stop_if_cancelled() -> None:
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError
