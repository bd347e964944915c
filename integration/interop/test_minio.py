"""Push, pull and the lazy mount against a real MinIO over HTTPS."""

import random

import pytest

from compare import assert_same_tree
from harness import Tensorfs
from minio import REGION, MinIO
from seaweedfs import KEY, SECRET
from test_remote import check_upkeep, fail, mounted

pytestmark = pytest.mark.usefixtures("only_local_aws")


@pytest.fixture(scope="module")
def server(minio_installed, tmp_path_factory):
    server = MinIO(tmp_path_factory.mktemp("minio"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def url(server, only_local_aws, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.certificate))
    return server.url(f"a team/{tmp_path.name}")


@pytest.fixture
def machine(tmp_path):
    return lambda name: Tensorfs(store=tmp_path / name, mount=tmp_path / f"{name}-mnt")


def push_noise(fs, source, url, size):
    (source / "noise").write_bytes(random.Random(size).randbytes(size))
    fs.run("add", source, "m")
    fs.run("push", url)


def test_push_pull_and_mount(url, machine, source):
    push_noise(machine("a"), source, url, 40 << 20)  # A full pack is just over MinIO's limit for one signed chunk.
    assert machine("a").json("push", url)["bytes"] == 0

    machine("b").run("pull", url)
    with mounted(machine("b")) as pulled, mounted(machine("lazy"), "--remote", url) as lazy:
        assert_same_tree(pulled / "models/m", source)
        assert_same_tree(lazy / "models/m", source)


def test_a_mount_reads_the_keys_again(url, machine, source, tmp_path, monkeypatch):
    push_noise(machine("a"), source, url, 1 << 20)
    with mounted(machine("lazy"), "--remote", url):
        pass  # A mount that knows the remote starts even while it is refused.
    keys = tmp_path / "keys"
    keys.write_text("[default]\naws_access_key_id=withdrawn\naws_secret_access_key=withdrawn\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "does not know this access key" in fail(machine("b"), "pull", url)

    with mounted(machine("lazy"), "--remote", url) as mount:
        keys.write_text(f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
        assert_same_tree(mount / "models/m", source)


def test_mistakes_name_their_cure(server, url, machine, monkeypatch):
    fs = machine("a")
    assert f"add region={REGION}" in fail(fs, "pull", server.url("x", region="us-west-2"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "check the secret key" in fail(fs, "pull", url)
    monkeypatch.delenv("AWS_CA_BUNDLE")
    assert "AWS_CA_BUNDLE" in fail(fs, "pull", url)


def test_upkeep(url, machine, source):
    check_upkeep(url, machine, source)
