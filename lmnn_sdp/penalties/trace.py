"""weight x tr M, which favours a low rank."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.geometry.rounding import eigenvalues_at_least


@dataclass(frozen=True, eq=False)
class Trace:
    weight: float
    name: ClassVar = "trace"
    prior: ClassVar = None

    @classmethod
    def of_strength(cls, strength: float, unit: float, prior: Floats) -> Self:
        return cls(strength / unit)

    def value(self, M: Floats) -> float:
        return self.weight * float(np.trace(M))

    def gradient(self, M: Floats) -> Floats:
        return self.weight * np.eye(len(M))

    def bound(self, c: float, S: Floats) -> float:
        """The least value is 0 once the minorant is scaled so that S + weight I is PSD."""
        return c * self.weight / max(self.weight, -eigenvalues_at_least(S)[0])

    def expression(self, M: Any) -> Any:
        import cvxpy as cp

        return self.weight * cp.trace(M)
