"""A folder that tensorfs has adopted, and that absorbs each file a moment after it is written."""

import gc
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import BINARY, run


def wait_until(what: str, done: Callable[[], bool], pause: float = 0.2) -> None:
    deadline = time.monotonic() + 600
    while not done():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)


def disk_usage(root: Path) -> int:
    """Counts the blocks of everything under root, without following links."""
    return sum(512 * path.lstat().st_blocks for path in root.rglob("*"))


@dataclass(frozen=True)
class Adopted:
    path: Path
    store: Path
    state: Path
    beneath: Path  # leads to the real directory under the mount

    def run(self, *arguments: str | Path) -> str:
        return run(BINARY, "--store", self.store, *arguments, XDG_STATE_HOME=str(self.state))

    def mount(self) -> None:
        self.run("adopt", self.path, "--no-service", "--settle=50ms", "--min-size=64KiB")

    def unmount(self) -> None:
        gc.collect()  # A tensor that maps a file keeps the mount busy.
        self.run("unmount", self.path)

    def status(self) -> Any:
        return json.loads(self.run("status", "--json"))["folders"][0]

    def worker(self) -> int:
        """Returns the process that serves the folder. Between two, it waits for the second."""
        return int(os.getxattr(self.path, "user.tensorfs.pid"))

    def kill_worker(self) -> None:
        """Returns once another one serves."""
        old = self.worker()
        os.kill(old, signal.SIGKILL)
        wait_until("the worker is replaced", lambda: self.worker() != old, pause=0.001)

    def settle(self) -> None:
        """Returns once every large file is in the store, from where the next read has to fetch it."""
        gc.collect()
        wait_until("all is absorbed", lambda: not self.status()["waiting"])
        status = self.status()
        assert status["absorbed"]
        assert status["left_alone"] == status["missing"] == status["damage"] == []
        for path in self.path.rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def wait_for_version(self) -> None:
        """Returns once the daemon, unasked, has a version with as many files and bytes as the folder."""

        def has_caught_up() -> bool:
            status = self.status()
            version = status["version"]
            return (version["files"], version["bytes"], version["lacking"]) == (status["files"], status["plain"], 0)

        self.settle()
        wait_until("the version has caught up", has_caught_up)

    def space_after_gc(self) -> int:
        """What has been removed stays in an old version until then."""
        self.run("gc")
        return disk_usage(self.store / "packs")


@contextmanager
def adopt(home: Path, *expected: str) -> Iterator[Adopted]:
    """Mounts a new folder, which lies in home with its store. In the end the store and the log must be clean,
    but for lines with one of the expected texts."""
    path = home / "folder"
    path.mkdir(parents=True)
    beneath = os.open(path, os.O_RDONLY)
    adopted = Adopted(path, home / "store", home / "state", Path(f"/proc/self/fd/{beneath}"))
    adopted.mount()
    try:
        yield adopted
    finally:
        os.close(beneath)
        try:
            adopted.unmount()
        except AssertionError:
            subprocess.run(["fusermount3", "-uz", adopted.path])
            raise
    adopted.run("verify")
    log = (adopted.state / "tensorfs/mount.log").read_text()
    # restore offers the mount a stub first, which that refuses for a file that it has never absorbed.
    harmless = ("level=INFO", "name=.tensorfs-restoring-", *expected)
    assert all(any(text in line for text in harmless) for line in log.splitlines()), log
