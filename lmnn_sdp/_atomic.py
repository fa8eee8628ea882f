"""Writes that either finish or leave the earlier file as it was."""

import os
import re
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import psutil

# A process id says nothing of another machine or container, and may be reused: there age decides.
_ABANDONED_SECONDS = 24 * 3600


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
    """What killed processes were writing in the target's folder."""
    for entry in target.parent.glob(".writing-*"):
        with suppress(OSError, psutil.Error):
            if writer := re.match(r"\.writing-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}", entry.name):
                stale = time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS
                if stale or (writer[1] == host and _has_ended(int(writer[2]))):
                    entry.unlink()
            elif re.fullmatch(r"\.writing-\w{8}", entry.name) and not entry.is_symlink():
                (entry / target.name).unlink(missing_ok=True)  # release 0.1 wrote in such folders
                entry.rmdir()


def _has_ended(pid: int) -> bool:
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
