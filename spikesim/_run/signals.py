"""Put Ctrl-C and SIGTERM off until the work is saved, then let them take their course."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


class _Abandoned(BaseException):
    """Leaves work that can simply be done again."""


class Signals:
    def __init__(self, listen: bool = True) -> None:
        self.received: signal.Signals | None = None
        self._listen = listen and threading.current_thread() is threading.main_thread()
        self._handlers: dict[signal.Signals, Any] = {}
        self._abandonable = False

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._listen else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        insists = self.received == number == signal.SIGINT
        self.received = signal.Signals(number)
        if self._abandonable:
            self._abandonable = False
            raise _Abandoned
        if insists:  # the way out of someone's endless loop; files are safe at any moment
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """A signal ends this block at once."""
        with contextlib.suppress(_Abandoned):
            try:
                self._abandonable = True
                yield
            finally:
                self._abandonable = False

    def pass_on(self, dataset: Any) -> None:
        """Outside the `with` block: do what the signal would have done."""
        if self.received:
            try:
                signal.raise_signal(self.received)
            except KeyboardInterrupt as interrupt:
                interrupt.dataset = dataset  # type: ignore[attr-defined]
                raise
