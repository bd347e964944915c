import gc
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from playwright.sync_api import Browser

import minio
from browser import chromium
from harness import SMOLLM, Tensorfs
from seaweedfs import ENVIRONMENT


@pytest.fixture
def tensorfs(tmp_path: Path) -> Iterator[Tensorfs]:
    """An empty store, already mounted, so every test also adds while mounted."""
    fs = Tensorfs(store=tmp_path / "store", mount=tmp_path / "mnt")
    fs.mount.mkdir()
    fs.run("mount", fs.mount, "--daemon")
    yield fs
    gc.collect()  # A tensor that maps a file keeps the mount busy.
    try:
        fs.run("unmount", fs.mount)
    except AssertionError:
        subprocess.run(["fusermount3", "-uz", fs.mount])
        raise


@pytest.fixture
def source(tmp_path: Path) -> Path:
    """An empty directory for the files that a test will add."""
    path = tmp_path / "source"
    path.mkdir()
    return path


@pytest.fixture(scope="session")
def smollm() -> Path:
    """A real bf16 model, as a snapshot directory of links in the Hugging Face cache."""
    return Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


@pytest.fixture(scope="session")
def minio_installed() -> None:
    """Its scope has it run before only_local_aws, which cuts off the package server too."""
    minio.install()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as launched:
        yield launched


@pytest.fixture
def only_local_aws(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Hides the user's AWS settings, and leads every request that is not for a test's server to a closed port."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    endpoints = [f"AWS_ENDPOINT_URL{service}" for service in ("", "_STS", "_SSO", "_SSO_OIDC", "_SIGNIN")]
    with socket.socket() as ours:  # bound, so nobody else's, and not listening
        ours.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{ours.getsockname()[1]}"
        for name, value in (ENVIRONMENT | dict.fromkeys([*endpoints, "HTTP_PROXY", "HTTPS_PROXY"], closed)).items():
            monkeypatch.setenv(name, value)
        yield
