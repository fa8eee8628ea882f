"""Writes that either finish or leave the earlier file as it was."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the error that writing to `path` would raise after a long computation."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device, not a file.")
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise PermissionError(f"Cannot write {path}: permission denied.")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path of the same name, which replaces `path` if the block ends without error.

    Use it as ``with atomic_path("table.csv") as scratch: frame.to_csv(scratch)``.
    """
    check_writable(path)
    target = Path(path).resolve()
    # A folder rather than a file, so that the scratch keeps its suffix and the usual permissions.
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
