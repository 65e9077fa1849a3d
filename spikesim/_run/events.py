"""Tell listeners what a run is doing."""

import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import attrs
from pluggy import HookCaller

from .._plugins.registry import admit, name_of, new_manager, registry
from .._spec.errors import SpikesimError, in_one_line
from ..hookspecs import hookimpl

_EVENTS = ("run_start", "records", "replica_end", "progress", "run_end")
_HOOKS = [f"spikesim_{event}" for event in _EVENTS]
_INNERMOST = "<spikesim>"


@attrs.frozen
class Run:
    """What event hooks are told of a run.

    Attributes:
        simulator: The experiment.
        replicas: How many there are.
        seed: The run's seed, also if it was drawn afresh.
        path: The file that it is saved in, or None.
        engine: The name of the one in use.
    """

    simulator: Any
    replicas: int
    seed: int
    path: Path | None
    engine: str
    _count_steps: Callable[[], int] = attrs.field(repr=False, eq=False)

    @property
    def steps_taken(self) -> int:
        """The steps really taken so far, over all replicas."""
        return self._count_steps()


class Events:
    """The listeners of one run: the plugins' and its own."""

    def __init__(self, run: Run, listeners: Sequence[object]) -> None:
        self.run = run
        self.stop_requested = False
        self._manager = new_manager()
        plugins = registry().manager
        for name, plugin in plugins.list_name_plugin():  # in the order of their registration
            if any(hook.name in _HOOKS for hook in plugins.get_hookcallers(plugin) or ()):
                self._manager.register(plugin, name)
        for listener in listeners:
            if not self._manager.is_registered(listener):
                name = name_of(listener)
                while self._manager.has_plugin(name):
                    name += "'"
                admit(self._manager, listener, name)
        self._unwrapped: list[object] = []
        self._listen_inside_wrappers()

    def _listen_inside_wrappers(self) -> None:
        """A wrapper that returns nothing would otherwise drop the others' requests to stop."""

        @hookimpl(wrapper=True, trylast=True)
        def innermost() -> Generator[None, list[object], list[object]]:
            self._unwrapped = yield
            return self._unwrapped

        hooks = (getattr(self._manager.hook, name) for name in _HOOKS)
        wrapped = (hook for hook in hooks if any(impl.wrapper for impl in hook.get_hookimpls()))
        listener = SimpleNamespace(**{hook.name: innermost for hook in wrapped})
        self._manager.register(listener, _INNERMOST)

    def wanted(self, event: str) -> bool:
        return bool(getattr(self._manager.hook, f"spikesim_{event}").get_hookimpls())

    def send(self, event: str, **details: object) -> None:
        hook = getattr(self._manager.hook, f"spikesim_{event}")
        try:
            answers = hook(run=self.run, **details)
        except Exception as error:
            raise SpikesimError(
                f"the hook {hook.name} of {_culprit(hook, error)} failed: {in_one_line(error)}"
            ) from error
        if not isinstance(answers, list):  # a wrapper's own answer
            answers = [answers, *self._unwrapped]
        for answer in answers:  # a decorator can hide these from `admit`
            if isinstance(answer, Generator | Awaitable | AsyncGenerator):
                raise SpikesimError(
                    f"a listener of {hook.name} returned a {type(answer).__name__} object, which "
                    "nothing will run. Use a plain `def`, and return True to stop, or nothing."
                )
        try:
            self.stop_requested |= any(bool(answer) for answer in answers)
        except ValueError as error:
            raise SpikesimError(
                f"a listener of {hook.name} returned an array: return True to stop, or nothing"
            ) from error


def _culprit(hook: HookCaller, error: Exception) -> str:
    """The listener that raised, which pluggy does not report: it is in the traceback."""
    listeners = [impl for impl in hook.get_hookimpls() if impl.plugin_name != _INNERMOST]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for listener in listeners:
            if getattr(listener.function, "__code__", None) is frame.f_code:
                return repr(listener.plugin_name)
    return " or ".join(repr(listener.plugin_name) for listener in listeners)
