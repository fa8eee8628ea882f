"""The errors that code written for metric-learn may catch."""

from numpy.linalg import LinAlgError


class NonPSDError(LinAlgError):
    """A `prior` or an `init` has a negative eigenvalue."""


class PreprocessorError(Exception):
    """The preprocessor raised an error, which is this one's cause."""


class _Unbounded(ValueError, RuntimeError):
    """A bad setting, for which metric-learn raises RuntimeError."""
