"""Put Ctrl-C and SIGTERM off until the work is saved, then let them take their course."""

import _thread
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self


class _Abandoned(BaseException):
    """Leaves work that can simply be done again."""


_listening: list["Signals"] = []


def _stop_listening() -> None:
    """A forked child has nothing to save. With our handlers, SIGTERM could never end it."""
    while _listening:
        _listening[-1].__exit__()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_listening)


class Signals:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._listen = threading.current_thread() is threading.main_thread()
        self._handlers: dict[signal.Signals, Any] = {}
        self._abandonable = False
        self._reminder: threading.Timer | None = None
        self._reminding = False
        self._usual_hook = sys.unraisablehook

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._listen else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._receive)
        if self._listen:
            sys.unraisablehook = self._try_again
            _listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self in _listening:
            sys.unraisablehook = self._usual_hook
            _listening.remove(self)

    @property
    def ends_process(self) -> bool:
        """Whether `pass_on` will, without any of Python's cleaning up."""
        return self.received is not None and self._handlers[self.received] is signal.SIG_DFL

    def _receive(self, number: int, _: object) -> None:
        insists = self.received == number == signal.SIGINT and not self._reminding
        self.received, self._reminding = signal.Signals(number), False
        if self._abandonable:
            self._abandonable = False
            raise _Abandoned
        if insists:  # the way out of someone's endless loop; files are safe at any moment
            raise KeyboardInterrupt

    def _try_again(self, ignored: Any) -> None:
        """Python drops what is raised in a finalizer or a C callback, and the compiler has many."""
        if ignored.exc_type is not _Abandoned:
            return self._usual_hook(ignored)
        self._abandonable = self._reminding = True
        self._reminder = threading.Timer(0.02, _thread.interrupt_main, [self.received])
        self._reminder.start()

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """A signal ends this block at once."""
        with contextlib.suppress(_Abandoned):
            try:
                self._abandonable = True
                yield
            finally:
                self._abandonable = False
                if self._reminder:
                    self._reminder.cancel()

    def pass_on(self, dataset: Any) -> None:
        """Outside the `with` block: do what the signal would have done."""
        if self.received:
            try:
                signal.raise_signal(self.received)
            except KeyboardInterrupt as interrupt:
                interrupt.dataset = dataset  # type: ignore[attr-defined]
                raise
            if self.ends_process:  # Linux shields a container's first process from such signals
                os._exit(128 + self.received)
