"""An adopted Hugging Face cache with a limit of a third of its size, and a backup in a directory or in a real MinIO."""

import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from adopted import Adopted, adopt, wait_until
from compare import assert_same_tree
from harness import BINARY, SMOLLM, Tensorfs
from minio import MinIO
from seaweedfs import KEY, SECRET
from test_remote import mounted

# The first is stored as deltas of the second, or the second of the first. The last shares nothing with them.
MODELS = (SMOLLM, "HuggingFaceTB/SmolLM2-135M", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
MORE_MODELS = ("distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2", "dslim/bert-base-NER")
UNREACHABLE = "cannot be reached"

pytestmark = pytest.mark.usefixtures("only_local_aws")


def output_of(model: str, cache: Path) -> str:
    """Loads a model from a Hugging Face cache, as the class that it was saved as."""
    options: dict[str, Any] = {"cache_dir": cache, "local_files_only": True}
    kind = transformers.AutoConfig.from_pretrained(model, **options).to_dict()["architectures"][0]
    with torch.inference_mode():
        output = getattr(transformers, kind).from_pretrained(model, **options)(torch.arange(100, 116)[None])[0]
    assert output.isfinite().all()
    return hashlib.sha256(output.float().numpy().tobytes()).hexdigest()


def repository_of(model: str, cache: Path) -> Path:
    return cache / f"models--{model.replace('/', '--')}"


def size_of(root: Path) -> int:
    """Unlike tree_size, it follows no links."""
    return sum(path.lstat().st_size for path in root.rglob("*"))


@dataclass(frozen=True)
class PlainCache:
    path: Path
    outputs: dict[str, str]


def plain_cache(path: Path, models: tuple[str, ...]) -> PlainCache:
    for model in models:
        snapshot = Path(snapshot_download(model, allow_patterns=["config.json", "model.safetensors"]))
        shutil.copytree(snapshot.parents[1], repository_of(model, path), symlinks=True)
    return PlainCache(path, {model: output_of(model, path) for model in models})


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    cache = plain_cache(tmp_path_factory.mktemp("plain"), MODELS)
    yield cache
    shutil.rmtree(cache.path)


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    cache = plain_cache(tmp_path_factory.mktemp("larger"), MORE_MODELS + MODELS)
    yield cache
    shutil.rmtree(cache.path)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Is emptied afterwards, once the processes that keep a backup current have ended by themselves."""

    def is_in_use() -> bool:
        for arguments in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if f"--store\0{tmp_path}/".encode() in arguments.read_bytes():
                    return True
        return False

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield tmp_path
    wait_until("no process uses a store", lambda: not is_in_use())
    shutil.rmtree(tmp_path)


@pytest.fixture
def minio(minio_installed, home, only_local_aws, monkeypatch):
    server = MinIO(home / "minio")
    server.start()
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.certificate))
    yield server
    server.kill()


@contextmanager
def keys() -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        yield


@pytest.fixture(autouse=True)
def no_keys(only_local_aws, monkeypatch):
    """Only the commands that name the URL get them. The daemon has been started before."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@contextmanager
def unmounted(directory: Path) -> Iterator[str]:
    """Each outage yields what must be named as its cause. A disk that is not mounted leaves an empty directory."""
    away = directory.rename(directory.with_name("away"))
    directory.mkdir()
    try:
        yield "is its disk mounted?"
    finally:
        directory.rmdir()  # which fails if anything has been written there
        away.rename(directory)


@contextmanager
def killed(server: MinIO) -> Iterator[str]:
    server.kill()
    try:
        yield "connection refused"
    finally:
        server.start()


@contextmanager
def stopped(server: MinIO) -> Iterator[str]:
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    try:
        yield "no answer"
    finally:
        server.process.send_signal(signal.SIGCONT)


def backup_status(folder: Adopted) -> Any:
    """status exits with 1 while evicted data cannot be read."""
    done = subprocess.run([BINARY, "--store", folder.store, "status", "--json"], capture_output=True, timeout=900)
    status = json.loads(done.stdout)["backup"]
    assert done.returncode == (0 if status["healthy"] else 1), done.stderr
    return status


def assert_loads(folder: Adopted, plain: PlainCache, model: str) -> None:
    for blob in repository_of(model, folder.path).glob("blobs/*"):
        with blob.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert output_of(model, folder.path) == plain.outputs[model]


def check_limit(folder: Adopted, plain: PlainCache, url: str) -> None:
    shutil.copytree(plain.path, folder.path, symlinks=True, dirs_exist_ok=True)
    folder.wait_for_version()
    limit = size_of(plain.path) // 3
    with keys():
        folder.run("backup", url, "--max-local", str(limit))

    def has_settled() -> bool:
        """The daemon may commit once more, and the backup then follows by itself."""
        status = backup_status(folder)
        return bool(status["current"] and status["local"] <= limit)

    wait_until("the backup is current, and the store within its limit", has_settled)
    assert backup_status(folder)["evicted"] > limit / 2

    for model in plain.outputs:
        assert_loads(folder, plain, model)

    def is_within_limit() -> bool:
        with suppress(FileNotFoundError):  # a pack has just come or gone
            return size_of(folder.store) <= limit
        return False

    wait_until("the daemon has the store within its limit", is_within_limit)


def check_outage(folder: Adopted, plain: PlainCache, outage: Any) -> None:
    evicted, local = MODELS[0], MODELS[-1]
    folder.run("pin", repository_of(local, folder.path))
    folder.run("backup", "--max-local", "1MiB")
    (weights,) = repository_of(evicted, folder.path).glob("snapshots/*/model.safetensors")
    with outage as cause:

        def fails_to_open() -> bool:
            """The daemon goes by the backup's last answer for a moment."""
            try:
                weights.open("rb").close()
            except OSError as error:
                assert error.errno == errno.EIO  # noqa: PT017
                return True
            return False

        wait_until("the evicted file fails to open", fails_to_open)
        assert_loads(folder, plain, local)
        status = backup_status(folder)
        assert not status["healthy"]
        assert UNREACHABLE in status["problem"]
        assert cause in status["problem"]
        log = (folder.state / "tensorfs/mount.log").read_text()
        assert any(weights.resolve().name in line and cause in line for line in log.splitlines()), log
    wait_until("the evicted file opens", lambda: not fails_to_open())
    assert_loads(folder, plain, evicted)
    folder.run("backup")
    assert backup_status(folder)["healthy"]


def check_recovery(home: Path, folder: Path, plain: PlainCache, url: str) -> None:
    new = Tensorfs(store=home / "store", mount=home / "mnt")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        with keys():
            recovered = new.json("recover", url)
        assert recovered["fetched"] < recovered["evicted"] / 20
        with mounted(new) as mount:
            assert output_of(SMOLLM, mount / "hf") == plain.outputs[SMOLLM]
        new.run("restore", folder, "--to", home / "restored")
    assert_same_tree(home / "restored", plain.path)


def check_all(home: Path, plain: PlainCache, url: str, outage: Any) -> None:
    with adopt(home / "old", UNREACHABLE) as folder:
        check_limit(folder, plain, url)
        check_outage(folder, plain, outage)
    check_recovery(home / "new", folder.path, plain, url)


def test_directory(home, plain):
    check_all(home, plain, f"file://{home}/nas", unmounted(home / "nas"))


def test_minio(home, plain, minio):
    check_all(home, plain, minio.url("a laptop"), killed(minio))


@pytest.mark.soak
def test_more_models_and_a_server_that_hangs(home, larger, minio):
    check_all(home, larger, minio.url("a laptop"), stopped(minio))
