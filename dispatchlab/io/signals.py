"""Temporary signal handlers that let a command clean up. Only the main thread can set or receive them."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def _intercept_signals(numbers: list[signal.Signals], callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on the first of the signals `numbers`, and redeliver them after the block."""
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            callback()

    try:
        with ExitStack() as stack:
            for number in numbers if threading.current_thread() is threading.main_thread() else ():
                if (previous := signal.getsignal(number)) is not None:  # None cannot be restored.
                    stack.callback(signal.signal, number, previous)
                    signal.signal(number, handle_signal)
            yield
    finally:
        for received_number in received:
            signal.raise_signal(received_number)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM only after the block."""
    with _intercept_signals([signal.SIGINT, signal.SIGTERM], lambda: None):
        yield


@contextmanager
def unwind_on_sigterm() -> Iterator[None]:
    """Run the block's cleanup before SIGTERM ends the process. A caller's own handler stays in effect."""

    def raise_exit() -> None:
        raise SystemExit(128 + signal.SIGTERM)

    is_default = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with _intercept_signals([signal.SIGTERM] if is_default else [], raise_exit):
        yield
