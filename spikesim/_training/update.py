"""The update of one coordinate. NumPy runs it on arrays, and the kernels on lanes."""

from typing import Any

from numpy import sqrt

PLAIN, MOMENTUM, ADAM = range(3)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a·b + c. The kernels replace this and `sqrt` with versions that work on lanes."""
    product = a * b
    product += c  # in place, which spares NumPy an array
    return product


def update(
    method: int,
    theta: Any,
    factor: Any,
    source: Any,
    mean: Any,
    square: Any,
    decay: Any,
    numbers: tuple[float, ...],
) -> tuple[Any, Any, Any]:
    """The parameter after a step, and what the method keeps: its `mean` and `square` of gradients.

    The gradient is factor·source. `decay` is the weight decay or, on the sphere, −gradient·θ,
    which projects the gradient. `numbers` come from `step_numbers`.
    """
    size, beta1, beta2, eps, unbias_mean, unbias_square = numbers
    if method == PLAIN:
        return fma(-size * factor, source, fma(-size * decay, theta, theta)), mean, square
    if method == MOMENTUM:
        mean = fma(beta1, mean, fma(factor, source, decay * theta))
        return fma(-size, mean, theta), mean, square
    gradient = factor * source
    mean = fma(beta1, mean, (1 - beta1) * gradient)
    square = fma(beta2, square, (1 - beta2) * gradient * gradient)
    direction = unbias_mean * mean / fma(unbias_square, sqrt(square), eps)
    return fma(-size, fma(decay, theta, direction), theta), mean, square


def step_numbers(
    method: int, size: float, beta1: float, beta2: float, eps: float, count: float
) -> tuple[float, ...]:
    """The constants of the `count`-th update, counted from 1. `beta1` is also SGD's momentum."""
    if method != ADAM:
        return size, beta1, beta2, eps, 1.0, 1.0
    return size, beta1, beta2, eps, 1 / (1 - beta1**count), 1 / sqrt(1 - beta2**count)
