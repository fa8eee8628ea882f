"""Writes that either finish or leave the earlier file as it was."""

import os
import re
import shutil
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import psutil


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
    """A scratch path with the same suffix, which replaces `path` if the block ends without error.

    Use it as ``with atomic_path("table.csv") as scratch: frame.to_csv(scratch)``.
    """
    check_writable(path)
    target = Path(path).resolve()
    host = f"{zlib.crc32(socket.gethostname().encode()):08x}"
    _remove_leftovers(target, host)
    # A plain file beside the target, so that it gets the permissions of any other file there.
    scratch = target.with_name(f".writing-{host}-{os.getpid()}-{token_hex(4)}{Path(path).suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _remove_leftovers(target: Path, host: str) -> None:
    """What killed processes of this machine were writing in the target's folder."""
    for entry in target.parent.glob(".writing-*"):
        with suppress(OSError):
            writer = re.match(rf"\.writing-{host}-(\d+)-", entry.name)
            if writer and not psutil.pid_exists(int(writer[1])):
                entry.unlink()
            elif entry.is_dir() and not entry.is_symlink():  # as release 0.1 left them
                (entry / target.name).unlink(missing_ok=True)
                entry.rmdir()
