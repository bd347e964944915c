"""Runs the commands of docs/walkthroughs.md and of the README's first example, in a new home directory.

With $TENSORFS_INSTALLED set, they use the tensorfs on the PATH and not the one in bin/.
"""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from compare import assert_same_tree
from harness import BINARY, REPOSITORY, tree_size


@dataclass
class Shell:
    home: Path
    environment: dict[str, str]
    started: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def run(self, script: str) -> str:
        """Returns what a script printed. What it starts in the background goes on until the test ends."""
        log = self.home.parent / f"output-{len(self.started)}"
        with log.open("wb") as output:  # a pipe would stay open as long as a daemon runs
            bash = subprocess.Popen(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=self.home,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.started.append(bash)
        assert bash.wait(timeout=600) == 0, f"{script}\n{log.read_text()}"
        return log.read_text()

    @property
    def store(self) -> Path:
        return self.home / ".local/share/tensorfs"


@pytest.fixture
def shell(tmp_path: Path) -> Iterator[Shell]:
    home, programs = tmp_path / "home", tmp_path / "programs"
    home.mkdir()
    programs.mkdir()
    # Nothing may install a service on this machine.
    (programs / "systemctl").symlink_to(shutil.which("false") or "")
    binary = shutil.which("tensorfs") if os.environ.get("TENSORFS_INSTALLED") else BINARY
    (programs / "tensorfs").write_text(
        f'#!/bin/sh\nif [ "$1" = adopt ]; then set -- "$@" --no-service; fi\nexec "{binary}" "$@"\n'
    )
    (programs / "tensorfs").chmod(0o755)
    shell = Shell(
        home, {"HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}", "HF_HUB_DISABLE_TELEMETRY": "1"}
    )
    yield shell
    for bash in shell.started:
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGTERM)
    for mount in ".cache/huggingface", "mnt", "run1":
        subprocess.run(["tensorfs", "unmount", home / mount], env=shell.environment, capture_output=True)


def blocks(heading: str) -> list[str]:
    sections = (REPOSITORY / "docs/walkthroughs.md").read_text().split("\n## ")
    (section,) = [text for text in sections if text.startswith(heading + "\n")]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def weights(step: int) -> bytes:
    """Returns a file of 4 MiB, which is close to that of any other step."""
    values = np.random.default_rng(0).normal(0, 0.02, (1024, 1024))
    noise = np.random.default_rng(step).normal(0, 1e-6, values.shape)
    return save({"weight": (values + noise).astype(np.float32)})


def write_model(directory: Path, step: int) -> None:
    directory.mkdir(parents=True)
    (directory / "model.safetensors").write_bytes(weights(step))
    (directory / "config.json").write_text("{}")


def write_cache(home: Path) -> dict[Path, bytes]:
    """Writes a cache of two models that were downloaded an hour ago, and returns its weights by path."""
    files = {}
    for step, name in enumerate(["base", "tuned"]):
        repository, content, commit = (
            home / f".cache/huggingface/hub/models--org--{name}",
            weights(step),
            str(step) * 40,
        )
        blob, link = repository / "blobs" / hashlib.sha256(content).hexdigest(), repository / "snapshots" / commit
        for directory in blob.parent, link, repository / "refs":
            directory.mkdir(parents=True)
        blob.write_bytes(content)
        os.utime(blob, (time.time() - 3600,) * 2)
        (link / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
        (repository / "refs/main").write_text(commit)
        files[link / "model.safetensors"] = content
    return files


def assert_shrunk(shell: Shell, files: dict[Path, bytes]) -> None:
    assert (shell.home / ".cache/huggingface").is_mount()
    assert all(path.read_bytes() == content for path, content in files.items())
    assert len(weights(0)) / 2 < tree_size(shell.store) < 0.8 * sum(map(len, files.values()))


def test_the_first_example_of_the_readme(shell):
    files = write_cache(shell.home)
    example = re.search(r"```console\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    assert example
    assert "saved" in shell.run("\n".join(re.findall(r"^\$ (.*)", example[1], re.MULTILINE)))
    assert_shrunk(shell, files)


def test_shrink_a_hugging_face_cache(shell):
    adopt, release = blocks("Shrink a Hugging Face cache")
    files = write_cache(shell.home)
    shell.run(adopt)
    assert_shrunk(shell, files)
    shell.run(release)
    assert not (shell.home / ".cache/huggingface").is_mount()
    assert all(path.read_bytes() == content for path, content in files.items())


def test_keep_a_training_run(shell):
    adopt, prune, undo, back_up = blocks("Keep a training run")
    run = shell.home / "run1"
    for step in 500, 1000:
        write_model(run / f"checkpoint-{step}", step)
    shell.run(adopt)
    assert run.is_mount()
    assert len(weights(0)) / 2 < tree_size(shell.store) < 0.8 * 2 * len(weights(0))
    assert (run / "checkpoint-1000/model.safetensors").read_bytes() == weights(1000)
    write_model(run / "checkpoint-1500", 1500)
    shell.run(prune)
    assert [path.name for path in run.iterdir()] == ["checkpoint-1500"]
    assert (shell.home / "best/model.safetensors").read_bytes() == weights(1000)
    assert "run1/checkpoint-1000" in shell.run(undo)
    assert (run / "checkpoint-500/model.safetensors").read_bytes() == weights(500)
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint-1500", "checkpoint-500"]
    shell.run(back_up + "tensorfs --store new-store diff best ./best")
    assert_same_tree(shell.home / "run1-again", run)
    shell.run("tensorfs release run1")
    assert (run / "checkpoint-1500/model.safetensors").read_bytes() == weights(1500)


def test_archive_checkpoints_by_name(shell):
    keep, prune, load = blocks("Archive checkpoints by name")
    for step in 500, 1000, 1500:
        write_model(shell.home / f"run1/checkpoint-{step}", step)
    assert re.search(r"^run1/checkpoint-500 +- +4\.0 MiB +- ", shell.run(keep), re.MULTILINE)  # it leans on that
    assert not list((shell.home / "run1").iterdir())
    shell.run(prune)
    assert re.findall(r"^\S+", shell.run("tensorfs ls"), re.MULTILINE) == [
        "NAME",
        "archive/run1/checkpoint-1500",
        "best",
    ]
    shell.run(load)
    assert (shell.home / "best.safetensors").read_bytes() == weights(1000)
    assert (shell.home / "resume/model.safetensors").read_bytes() == weights(1500)


def test_share_models_with_a_team(shell):
    start, download, push = blocks("Share models with a team")
    write_model(shell.home / "llama", 0)
    shell.run(start.replace("0.0.0.0:8700", "127.0.0.1:0"))
    address, deadline = None, time.monotonic() + 120
    while not address and time.monotonic() < deadline:
        time.sleep(0.05)
        address = re.search(r"127\.0\.0\.1:\d+", (shell.home.parent / "output-0").read_text())
    assert address
    shell.run(download.replace("models.example:8700", address[0]))
    assert (shell.home / "their-llama/model.safetensors").read_bytes() == weights(0)
    shell.run(push + "tensorfs --store ~/their-store diff team/llama ./llama")


def test_recover_from_damage(shell):
    back_up, bad_sector, lost_pack, lost_store = blocks("Recover from damage")
    write_model(shell.home / "llama", 0)
    shell.run(back_up)

    def cure(script: str) -> None:
        shell.run("if tensorfs diff llama ./llama; then exit 1; fi")
        shell.run(script + "tensorfs diff llama ./llama\ntensorfs backup")

    (pack,) = (shell.store / "packs").iterdir()
    pack.chmod(0o600)
    with pack.open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(4096))
    cure(bad_sector)
    for pack in (shell.store / "packs").iterdir():
        pack.unlink()
    cure(lost_pack)
    shutil.rmtree(shell.store)
    cure(lost_store)
