"""weight x (tr(M prior⁻¹) - log det(M prior⁻¹) - d), which keeps M near a prior at full rank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from lmnn_sdp._types import Floats
from lmnn_sdp.geometry.rounding import eigenvalues_at_least, gamma

# With its diagonal scaled to 1, a prior with a smaller eigenvalue is singular but for rounding.
SINGULAR = 1e-13


@dataclass(frozen=True, eq=False)
class LogDet:
    weight: float
    prior: Floats
    name: ClassVar = "logdet"

    @classmethod
    def of_strength(cls, strength: float, unit: float, prior: Floats) -> Self:
        sizes = np.sqrt(np.diag(prior).clip(np.finfo(float).tiny))
        if np.linalg.eigvalsh(prior / sizes / sizes[:, None])[0] < SINGULAR * len(prior):
            raise ValueError(
                "prior is singular, and the logdet penalty needs a positive definite one. "
                "Add a multiple of the identity, or use penalty='frobenius'."
            )
        return cls(strength, prior)

    @cached_property
    def _root(self) -> Floats:
        return np.linalg.cholesky(self.prior)

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.linalg.inv(self._root)

    def value(self, M: Floats) -> float:
        ratio = self._inverse_root @ M @ self._inverse_root.T
        try:
            logs = 2 * np.log(np.diag(np.linalg.cholesky(ratio)))
        except np.linalg.LinAlgError:
            return np.inf
        return self.weight * float(np.sum(np.diag(ratio) * (1 + gamma(4 * len(M))) - logs - 1))

    def gradient(self, M: Floats) -> Floats:
        return self.weight * (self._inverse_root.T @ self._inverse_root - np.linalg.inv(M))

    def bound(self, c: float, S: Floats) -> float:
        """The least value is weight x log det(I + prior S / weight)."""
        sizes = np.abs(self._root)
        values = eigenvalues_at_least(self._root.T @ S @ self._root, sizes.T @ np.abs(S) @ sizes)
        if not values[0] > -self.weight:
            return -np.inf
        return c + self.weight * float(np.log1p(values / self.weight).sum())

    def expression(self, M: Any) -> Any:
        import cvxpy as cp

        ratio = self._inverse_root @ M @ self._inverse_root.T
        return self.weight * (cp.trace(ratio) - cp.log_det(ratio) - len(self.prior))
