"""A progress bar that appears only when work takes a while."""

import contextlib
import threading
from collections.abc import Callable, Iterator

DELAY_SECONDS = 2.0


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar, from any thread."""
    if not enabled:
        yield lambda steps: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(desc=title, total=total, delay=DELAY_SECONDS, leave=False) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield advance
