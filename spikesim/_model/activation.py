"""Activations: the class, and the built-in ones in NumPy. The engines hold them in lanes too."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Set
from types import ModuleType
from typing import Any, ClassVar

import attrs
import numpy as np

from .._plugins.registry import build_part
from .._spec.arrays import Reals
from .._spec.checks import flag, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_DEGREE
from .._spec.notation import parse, parse_value
from . import probing
from .functions import Formula, Function, native
from .probing import Plain


@attrs.frozen(eq=False, repr=False)
class Activation(Function):
    """A function of one number, used as the student or as the teacher.

    It can be called on an array of any shape. It keeps its own copy of the variables that `f` and
    `df` read, as they are when it is made.

    Args:
        name: What results call it.
        f: A plain function of one number, written with `math` or NumPy.
        df: Its slope, which is checked against `f`. Without one, finite differences give it to
            about 1e-10.
        params: The numbers that `f` was built from, which are saved with results.

    Example:
        >>> import math
        >>> elu = Activation("elu", lambda x: x if x > 0 else math.exp(x) - 1)
        >>> elu([-1.0, 2.0]).round(2)
        array([-0.63,  2.  ])
        >>> model = Model(elu, d=1000)
    """

    _kind: ClassVar[str] = "activation"

    def _examine(self, label: str) -> tuple[Reals, str, bool]:
        is_coarse = probing.check_slopes(label, self.f, self.df)
        return probing.GRID[None], probing.activation_digest(label, self.f), is_coarse

    def _description(self) -> dict[str, Any]:
        described = super()._description()
        if self.formula is None:
            return described | {"derivative": "given" if self.df else "finite differences"}
        return described | ({"coefficients": list(self.coefficients)} if self.coefficients else {})

    @classmethod
    def polynomial(cls, coefficients: Iterable[float], *, name: str | None = None) -> "Activation":
        """The polynomial Σ cₖxᵏ.

        Args:
            coefficients: c₀, c₁, …, lowest power first. Or a polynomial object of NumPy or SciPy,
                which stands for its own function, whatever its basis.
            name: What results call it. By default its formula.

        Example:
            >>> print(Activation.polynomial([0, -3, 0, 1]))
            x^3-3*x
        """
        terms = [real("a coefficient", term) for term in _by_rising_power(coefficients)]
        while terms[1:] and terms[-1] == 0:
            terms.pop()
        whole("the polynomial's degree", len(terms) - 1, 0, MAX_DEGREE)
        powers = ["", "x", *(f"x^{power}" for power in range(2, len(terms)))][: len(terms)]
        name = name or _sum_of(zip(terms[::-1], powers[::-1], strict=True)) or "0"
        slopes = [power * term for power, term in enumerate(terms)][1:] or [0.0]
        f, df = functools.partial(_horner, terms), functools.partial(_horner, slopes)
        falling = terms[::-1] if len(terms) > 1 else [0.0, *terms]  # the engines begin at degree 1
        return _native(name, f, df, "polynomial", len(falling) - 1, *falling)

    @classmethod
    def hermite(
        cls, coefficients: Mapping[int, float], normalize: bool = False, *, name: str | None = None
    ) -> "Activation":
        """Σ cₖHeₖ(x), in the probabilists' Hermite polynomials 1, x, x² − 1, x³ − 3x, …

        Args:
            coefficients: `{k: cₖ}`.
            normalize: Use Heₖ/√k! instead, each of which has mean square 1 on a standard normal.
            name: What results call it. By default its formula.

        Example:
            >>> Activation.hermite({2: 1, 3: 0.5}).coefficients
            (-1.0, -1.5, 1.0, 0.5)
        """
        if not isinstance(coefficients, Mapping):
            raise SettingError(
                f"coefficients must map degrees to numbers, as {{3: 1}} does, not {coefficients!r}"
            )
        weights = np.zeros(MAX_DEGREE + 1)
        for key, weight in coefficients.items():
            degree = whole("a Hermite degree", key, 0, MAX_DEGREE)
            norm = math.sqrt(math.factorial(degree)) if flag("normalize", normalize) else 1
            weights[degree] = real("a coefficient", weight) / norm
        name = name or _sum_of((weight, f"He{k}") for k, weight in enumerate(weights))
        return cls.polynomial(np.polynomial.hermite_e.herme2poly(weights), name=name)

    @property
    def coefficients(self) -> tuple[float, ...] | None:
        """A polynomial's coefficients, lowest power first. None unless built as a polynomial."""
        if self.formula is None or self.formula[0] != "polynomial":
            return None
        rising = self.formula[1][:0:-1]
        return rising if rising[-1] else rising[:1]


def _native(
    name: str, f: Plain, df: Plain, formula: str, *numbers: float, params: Mapping | None = None
) -> Activation:
    return native(Activation, name, f, df, (formula, tuple(map(float, numbers))), params)


def _by_rising_power(polynomial: Any) -> Iterable[float]:
    if isinstance(polynomial, np.poly1d):
        terms = polynomial.coeffs[::-1]
        if hasattr(polynomial, "weights"):  # SciPy multiplies its roots out, which leaves rounding
            beside = np.convolve(np.abs(terms), [1, 0, 1])[1:-1]
            return [float(f"{c:.12g}") for c in np.where(np.abs(terms) < 1e-12 * beside, 0, terms)]
        return terms
    if hasattr(polynomial, "mapparms"):  # a series of numpy.polynomial
        return polynomial.convert(kind=np.polynomial.Polynomial).coef
    if not isinstance(polynomial, Iterable) or isinstance(polynomial, Mapping | Set | str | bytes):
        raise SettingError(f"coefficients must be a list such as [0, -3, 0, 1], not {polynomial!r}")
    return polynomial


def _horner(terms: list[float], x: Any) -> Any:
    total = terms[-1] if len(terms) > 1 else 0 * x + terms[0]
    for term in terms[-2::-1]:
        total = total * x + term if term else total * x
    return total


def _sum_of(terms: Iterable[tuple[float, str]]) -> str:
    text = "".join(
        f"{'-' if weight < 0 else '+'}{symbol}"
        if symbol and abs(weight) == 1
        else f"{weight:+.12g}{'*' if symbol else ''}{symbol}"
        for weight, symbol in terms
        if weight
    )
    return text.removeprefix("+")


def as_activation(name: str, value: object) -> Activation:
    """The `Activation` that a setting names."""
    if isinstance(value, Activation):
        return value
    if isinstance(value, str):
        return build_part("activation", *parse(value))
    hint = " Wrap a function as Activation('name', f)." if callable(value) else ""
    raise SettingError(f"{name} must be a registered name or an Activation, not {value!r}.{hint}")


def formula_of(function: Function) -> Formula | None:
    """The name of the engines' own formula for a function, and its numbers, if they have one."""
    function.check_unchanged()  # the engines and theory all ask this before they use it
    return function.formula


def _hinge_slope(left: float, x: Reals) -> Reals:
    is_right = np.greater(x, 0)
    return is_right + left * ~is_right if left else is_right + 0.0  # np.where is slower


def _hinge(left: float, x: Reals) -> Reals:
    return (np.maximum if left <= 1 else np.minimum)(x, left * x if left else 0.0)


def _hinged(name: str, left: float, params: dict[str, float] | None = None) -> Activation:
    f, df = functools.partial(_hinge, left), functools.partial(_hinge_slope, left)
    return _native(name, f, df, "hinge", left, params=params)


def leaky_relu(slope: float = 0.1) -> Activation:
    """x above 0, and slope·x below."""
    slope = real("slope", slope)
    return _hinged("leaky_relu", slope, {"slope": slope})


def _special() -> ModuleType:
    import scipy.special  # slow to import, and most runs never get here

    return scipy.special


def _tanh_slope(x: Reals) -> Reals:
    return 1 - np.tanh(x) ** 2


def _erf(x: Reals) -> Reals:
    return _special().erf(x)


def _erf_slope(x: Reals) -> Reals:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


def _gelu(x: Reals) -> Reals:
    return x * _special().ndtr(x)


def _gelu_slope(x: Reals) -> Reals:
    return _special().ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _sigmoid(x: Reals) -> Reals:
    return _special().expit(x)


def _sigmoid_slope(x: Reals) -> Reals:
    return _sigmoid(x) * _sigmoid(-x)


def _softplus(x: Reals) -> Reals:
    return np.logaddexp(0, x)


def _scaled_erf(x: Reals) -> Reals:
    return _erf(x * math.sqrt(0.5))


def _scaled_erf_slope(x: Reals) -> Reals:
    return math.sqrt(2 / math.pi) * np.exp(-x * x / 2)


def _flat(x: Reals) -> Reals:
    return 0.0 * x


def polynomial(coefficients: Iterable[float]) -> Activation:
    """`Activation.polynomial` by name: polynomial:coefficients=[0,-3,0,1]."""
    return Activation.polynomial(coefficients)


def hermite(coefficients: Any = None, normalize: bool = False, **weights: float) -> Activation:
    """`Activation.hermite` by name: hermite:3=1,5=0.01."""
    if (coefficients is None) == (not weights):
        raise SettingError("give each degree its weight, as in hermite:3=1,5=0.01")
    by_degree = {parse_value(degree): weight for degree, weight in weights.items()}
    return Activation.hermite(by_degree or coefficients, normalize)


# The package's own code uses these, since a plugin may take their names.
LINEAR = Activation.polynomial([0, 1], name="linear")
SIGN = _native("sign", np.sign, _flat, "sign")


def built_in() -> list[Activation | Callable[..., Activation]]:
    return [
        *(Activation.hermite({k: 1}, name=f"hermite{k}") for k in range(1, 9)),
        LINEAR,
        Activation.polynomial([0, 0, 1], name="square"),
        _hinged("abs", -1.0),
        _hinged("relu", 0.0),
        leaky_relu,
        _native("tanh", np.tanh, _tanh_slope, "tanh"),
        _native("erf", _erf, _erf_slope, "erf"),
        _native("sigmoid", _sigmoid, _sigmoid_slope, "sigmoid"),
        _native("softplus", _softplus, _sigmoid, "softplus"),
        _native("gelu", _gelu, _gelu_slope, "gelu"),
        _native("scaled_erf", _scaled_erf, _scaled_erf_slope, "scaled_erf"),
        SIGN,
        polynomial,
        hermite,
    ]
