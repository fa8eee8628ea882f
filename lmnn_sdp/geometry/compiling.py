"""Compiles kernels on first use, and keeps them in a disk cache that cannot change an answer.

Numba's own cache knows only the kernel's file, trusts whatever bytes it finds, and lets two
processes give one file name to two signatures. Here each entry is sealed with a hash of the
sources, the signature and its own bytes. One whose seal fails is compiled again.
"""

import hashlib
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
from numba import njit
from numba.core import caching, serialize

# Kernels have these modules' code and constants compiled into them.
_INLINED = ("simd.py", "layout.py", "compiling.py")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache the code where a folder is writable."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(Exception):
        compiled._cache = _SealedCache(function)
    return compiled


class _SealedCache(caching.FunctionCache):
    """A cache only saves time, so no failure of it reaches the caller."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        files = [Path(inspect.getfile(function)), *map(Path(__file__).with_name, _INLINED)]
        sources = b"".join(file.read_bytes() for file in files) + llvmlite.__version__.encode()
        self._cache_file: Any = _SealedFiles(self._cache_file, hashlib.sha256(sources).digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(sig, target_context)
        with suppress(Exception):  # a damaged index would block every later save
            self.flush()

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class _SealedFiles:
    def __init__(self, files: Any, sources: bytes) -> None:
        self._files, self._sources, self.flush = files, sources, files.flush

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps(data)
        self._files.save(key, (self._seal(key, payload), payload))

    def load(self, key: Any) -> Any:
        seal, payload = self._files.load(key) or (None, b"")
        return pickle.loads(payload) if seal == self._seal(key, payload) else None

    def _seal(self, key: Any, payload: bytes) -> bytes:
        return hashlib.sha256(self._sources + repr(key).encode() + payload).digest()
