"""The public docstrings name every argument, and their examples run."""

import doctest
import inspect
import re

import matplotlib.pyplot as plt
import pytest

import spikesim
from spikesim import analysis, plot, testing, theory

MODULES = {module.__name__: module for module in (spikesim, analysis, plot, testing, theory)}


def public_things():
    """Every public function and class, and each method at the first class that has it."""
    found = {}
    for prefix, module in MODULES.items():
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.isfunction(thing) or inspect.isclass(thing):
                found[thing] = f"{prefix}.{name}"
            for own, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                function = getattr(member, "__func__", member)
                # A method without a docstring overrides one that has it.
                if own[0] != "_" and inspect.isfunction(function) and function.__doc__:
                    found.setdefault(function, f"{prefix}.{name}.{own}")
    return {name: thing for thing, name in found.items()}


PUBLIC = public_things()
WITH_EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in thing.__doc__]


def arguments(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return set()
    unseen = {"self", "cls"} | ({"count_steps"} if thing is spikesim.Run else set())
    return set(inspect.signature(thing).parameters) - unseen


def explained(thing):
    """The names with an entry or in backticks, here or where "the arguments of `X`" points."""
    text = inspect.getdoc(thing).partition("Example:")[0]
    names = {*re.findall(r"^ +\**(\w+): ", text, re.M), *re.findall(r"`(\w+)`", text)}
    for other in re.findall(r"the arguments of `(\w+)`", text):
        names |= explained(getattr(spikesim, other))
    return names


def test_every_argument_is_explained():
    missing = {name: arguments(thing) - explained(thing) for name, thing in PUBLIC.items()}
    assert not {name: left for name, left in missing.items() if left}


def run_examples(name, docstring, known):
    """Return the variables that they leave."""
    test = doctest.DocTestParser().get_doctest(docstring, dict(known), name, None, None)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert not outcome.failed, "".join(report)
    return test.globs


@pytest.fixture(scope="module")
def variables():
    """For each module: `from spikesim import *`, and what its own docstring's example makes."""
    star = {name: getattr(spikesim, name) for name in spikesim.__all__}
    star["__name__"] = "__main__"
    return {name: run_examples(name, module.__doc__, star) for name, module in MODULES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, variables, in_tmp_path, fresh_registry):
    module = max((prefix for prefix in MODULES if name.startswith(f"{prefix}.")), key=len)
    try:
        run_examples(name, PUBLIC[name].__doc__, variables[module])
    finally:
        plt.close("all")
