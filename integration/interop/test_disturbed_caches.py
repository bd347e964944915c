"""huggingface_hub fills caches, people's habits disturb them, and hf/ must resolve offline all that they did."""

import hashlib
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, file_download
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from harness import Tensorfs
from serving import serve

NAMES = ["org/first", "second"]
SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
FILES = ["config.json", "model.safetensors.index.json", *SHARDS, "sub/vocab.txt", "empty"]


@dataclass(frozen=True)
class Upstream:
    """A server that stands in for the Hub. Each name has two commits, of which the second is main."""

    url: str
    commits: dict[str, list[str]]

    def fetch(self, cache: Path, name: str, revision: str = "main", only: list[str] | None = None) -> Path:
        found = hub.snapshot_download(name, revision=revision, cache_dir=cache, allow_patterns=only, endpoint=self.url)
        return Path(found)


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("upstream"), np.random.default_rng(1)
    store = Tensorfs(root / "store", root / "unmounted")
    (root / "m/sub").mkdir(parents=True)
    (root / "m/sub/vocab.txt").write_text("a b c")
    (root / "m/empty").touch()
    (root / "m/model.safetensors.index.json").write_text(json.dumps({"weight_map": {shard: shard for shard in SHARDS}}))
    commits: dict[str, list[str]] = {name: [] for name in NAMES}
    for step in range(2):
        safetensors.numpy.save_file({SHARDS[0]: rng.normal(size=500)}, root / "m" / SHARDS[0])  # both names share it
        for name in NAMES:
            (root / "m/config.json").write_text(json.dumps([name, step]))
            safetensors.numpy.save_file({SHARDS[1]: rng.normal(size=500)}, root / "m" / SHARDS[1])
            commits[name].append(store.json("add", root / "m", name)["id"][:40])
    with serve(store.store) as url:
        yield Upstream(url, commits)


@pytest.fixture(autouse=True)
def only_our_server(upstream, monkeypatch):
    """The client has read HF_ENDPOINT already. As its proxy, the server refuses every other host."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, upstream.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", upstream.url)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("https_proxy", upstream.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    hub.close_session()
    yield
    hub.close_session()


def resolve(cache, name, revision, file):
    """Returns what each of the client's three ways finds offline: a snapshot's name and the file's bytes."""

    def in_snapshot():
        return Path(hub.snapshot_download(name, allow_patterns=file, **offline), file)

    offline = {"revision": revision, "cache_dir": cache, "local_files_only": True}
    ways = {
        "download": lambda: hub.hf_hub_download(name, file, **offline),
        "lookup": lambda: hub.try_to_load_from_cache(name, file, cache, revision),
        "snapshot": in_snapshot,
    }
    found = {}
    for way, find in ways.items():
        try:
            path = find()
        except LocalEntryNotFoundError:
            continue
        if isinstance(path, str | Path) and Path(path).is_file():
            found[name, revision, file, way] = Path(path).relative_to(cache), Path(path).read_bytes()
    return found


def resolve_all(cache, upstream):
    found: dict[tuple[str, str, str, str], tuple[Path, bytes]] = {}
    for name in NAMES:
        for revision in ["main", "stable", "refs/pr/1", "local", *upstream.commits[name]]:
            for file in FILES:
                found |= resolve(cache, name, revision, file)
    return found


def repositories(cache):
    return sorted(cache.glob("models--*"))


def snapshots(cache):
    return sorted(cache.glob("models--*/snapshots/*"))


def share_blobs(cache, rng):
    """What the client does after a Xet download."""
    for blob in sorted(cache.glob("models--*/blobs/*")):
        if (size := blob.stat().st_size) > 1000:
            xet_hash = hashlib.sha256(blob.read_bytes()).hexdigest()
            assert publish_blob_to_shared_store(
                blob_path=str(blob), xet_hash=xet_hash, cache_dir=cache, expected_size=size
            )


def write_refs(cache, rng):
    snapshot = rng.choice(snapshots(cache))
    for ref in ("stable", "refs/pr/1"):
        path = snapshot.parents[1] / "refs" / ref
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(snapshot.name + rng.choice(["", "\n"]))


def add_a_snapshot_by_hand(cache, rng):
    snapshot = rng.choice(snapshots(cache))
    local = shutil.copytree(snapshot, snapshot.with_name("local"), symlinks=rng.random() < 0.5)
    (local / "config.json").unlink(missing_ok=True)
    (local / "config.json").write_text("patched")
    (snapshot.parents[1] / "refs").mkdir(exist_ok=True)
    (snapshot.parents[1] / "refs/stable").write_text("local")


def edit_in_place(cache, rng):
    rng.choice(sorted(cache.glob("models--*/snapshots/*/config.json"))).write_text("edited through its link")


def delete_a_small_blob(cache, rng):
    for link in cache.glob("models--*/snapshots/*/sub/vocab.txt"):
        if link.is_symlink():
            link.resolve().unlink(missing_ok=True)


def copy_following_links(cache, rng):
    original = cache.rename(cache.with_name("original"))
    # The lock of a deleted blob, without its dangling link, would look like an interrupted download.
    shutil.rmtree(original / ".locks")
    shutil.copytree(original, cache, ignore=lambda at, names: [n for n in names if not Path(at, n).exists()])
    if rng.random() < 0.5:
        for blobs in cache.glob("models--*/blobs"):
            shutil.rmtree(blobs)


def leave_litter(cache, rng):
    for directory in [cache, *repositories(cache), *sorted(cache.glob("models--*/*"))]:
        (directory / rng.choice([".DS_Store", "Thumbs.db", "desktop.ini"])).write_text("x")
        (directory / "._refs").write_bytes(b"\x00\x05\x16\x07")
    for blob in sorted(cache.glob("models--*/blobs/[0-9a-f]*[0-9a-f]"))[:2]:
        if blob.exists():
            blob.with_suffix(".incomplete").write_text("an earlier try")


# In an order in which each can follow those before it.
HABITS = [
    share_blobs,
    write_refs,
    add_a_snapshot_by_hand,
    edit_in_place,
    delete_a_small_blob,
    copy_following_links,
    leave_litter,
]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.soak) for n in range(6, 60))])
def test_hf_resolves_what_the_cache_did(tensorfs, upstream, tmp_path, monkeypatch, seed):
    rng, cache = random.Random(seed), tmp_path / "hub"
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", seed % 6 == 5)
    for name in NAMES:
        if has_older := rng.random() < 0.6:
            upstream.fetch(cache, name, upstream.commits[name][0])
        # Some shards of a newer commit would count as an interrupted download.
        wishes = [None, ["*.json"], ["config.json", "sub/*"], *([] if has_older else [["*.json", SHARDS[0]]])]
        upstream.fetch(cache, name, only=rng.choice(wishes))
    for habit in HABITS:
        if rng.random() < 0.6:
            habit(cache, rng)
    before = resolve_all(cache, upstream)
    assert before

    tensorfs.run("add", cache)
    tensorfs.run("diff", cache)
    tensorfs.run("add", cache, "--move")

    assert not resolve_all(cache, upstream)
    after = resolve_all(tensorfs.mount / "hf", upstream)
    assert {key: after.get(key) for key in before} == before


@pytest.mark.parametrize("stop_at", ["config.json", *SHARDS])
def test_ctrl_c_leaves_the_whole_revision_current(tensorfs, upstream, tmp_path, monkeypatch, stop_at):
    name, cache = NAMES[0], tmp_path / "hub"
    whole = upstream.fetch(cache, name, upstream.commits[name][0])
    get = file_download.http_get

    def interrupt(url, *arguments, **options):
        if url.endswith(stop_at):
            raise KeyboardInterrupt
        get(url, *arguments, **options)

    monkeypatch.setattr(file_download, "http_get", interrupt)
    for file in FILES[: FILES.index(stop_at)]:
        hub.hf_hub_download(name, file, cache_dir=cache, endpoint=upstream.url)
    with pytest.raises(KeyboardInterrupt):
        hub.hf_hub_download(name, stop_at, cache_dir=cache, endpoint=upstream.url)

    tensorfs.run("add", cache)
    for file in FILES:
        path = hub.hf_hub_download(name, file, cache_dir=tensorfs.mount / "hf", local_files_only=True)
        assert Path(path).read_bytes() == (tensorfs.mount / "models" / name / file).read_bytes()
        assert Path(path).read_bytes() == (whole / file).read_bytes()
