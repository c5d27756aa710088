"""Let the process exit cleanly while a daemon thread is using the engine.

Python aborts if such a thread comes back from the engine while the interpreter is shutting down.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

_changed = threading.Condition()
_threads_inside: set[int] = set()
_callers: WeakSet[threading.Thread] = WeakSet()
_exiting = threading.Event()


@contextmanager
def holding_off_exit() -> Iterator[None]:
    """Make an exit wait for this block. Once an exit has begun, end the thread quietly instead."""
    with _changed:
        if _exiting.is_set():
            raise SystemExit
        _callers.add(threading.current_thread())
        _threads_inside.add(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _threads_inside.remove(threading.get_ident())
            _changed.notify_all()


@atexit.register
def _wait_for_callers() -> None:
    with _changed:
        _exiting.set()
        _changed.wait_for(lambda: not _threads_inside)
    # Their way out leads through more native code, pydantic's. An idle one never ends, hence the timeout.
    for thread in list(_callers):
        if thread.daemon:
            thread.join(timeout=1)
