"""What a write leaves in its folder, also when the writer is killed."""

import os
import stat
import subprocess
import sys

import psutil
import pytest

from lmnn_sdp._atomic import atomic_path

WRITER = """
import sys
from lmnn_sdp._atomic import atomic_path
with atomic_path(sys.argv[1]) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def write(path):
    with atomic_path(path) as scratch:
        scratch.write_text("whole")


def names(folder):
    return {entry.name for entry in folder.iterdir()}


@pytest.fixture
def writer(tmp_path):
    """A process that is half way through replacing a.txt."""
    write(tmp_path / "a.txt")
    command = [sys.executable, "-c", WRITER, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


@pytest.mark.parametrize("reaped", [True, False])
def test_the_next_write_clears_up_after_a_kill(tmp_path, writer, reaped):
    writer.kill()
    if reaped or not psutil.LINUX:
        writer.wait()
    else:
        os.waitid(os.P_PID, writer.pid, os.WEXITED | os.WNOWAIT)
    write(tmp_path / "b.txt")
    assert names(tmp_path) == {"a.txt", "b.txt"}
    assert (tmp_path / "a.txt").read_text() == "whole"


def test_a_live_writer_is_left_alone(tmp_path, writer):
    write(tmp_path / "a.txt")
    writer.communicate()
    assert writer.returncode == 0 and (tmp_path / "a.txt").read_text() == "half"


def test_leftovers_of_other_machines_go_when_old_and_those_of_release_0_1_at_once(tmp_path):
    old, recent = ".writing-00000000-1-0123abcd.txt", ".writing-00000000-2-0123abcd.txt"
    for name in (old, recent, ".writing-ab_12cd3/a.txt", ".writing-notes/a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.utime(tmp_path / old, (0, 0))
    write(tmp_path / "a.txt")
    assert names(tmp_path) == {"a.txt", recent, ".writing-notes"}


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_a_new_file_has_ordinary_permissions_and_a_replaced_one_keeps_its_own(tmp_path):
    path, plain = tmp_path / "a.txt", tmp_path / "plain.txt"
    plain.touch()
    write(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o604)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604
