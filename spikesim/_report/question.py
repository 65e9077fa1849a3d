"""What a report is asked."""

import attrs

from .._checks import checked, whole
from .._limits import MAX_BATCH, MAX_STEPS
from .._model import Model
from .._optimizers import Optimizer
from ..theory._flow import checked_level
from ..theory._law import law_of


@attrs.frozen
class Question:
    model: Model
    optimizer: Optimizer | None = None
    batch: int = checked(whole, 1, MAX_BATCH, default=1)
    steps: int | None = checked(whole, 0, MAX_STEPS, default=None)
    level: float = attrs.field(default=0.9, converter=checked_level)

    def __attrs_post_init__(self) -> None:
        law_of(self.model)  # nothing at all can be said of another law
