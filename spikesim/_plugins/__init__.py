"""The registry of names. It knows no built-in: the package's top hands them over."""

from collections.abc import Callable

# Each returns a plugin. They are called at first use, so that importing spikesim stays quick.
built_in_plugins: list[Callable[[], object]] = []
