import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import IncompleteSnapshotError

import logits
from compare import assert_same_tree
from harness import SMOLLM, run

DISTILGPT2 = "distilbert/distilgpt2"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


def offline_logits(cache, name, *revisions):
    output = run(sys.executable, logits.__file__, name, *revisions, HF_HUB_CACHE=str(cache), HF_HUB_OFFLINE="1")
    return output.split()


def add_revision(snapshot, commit):
    """Files a fine-tune of snapshot as a Xet download does: a link to a link to a blob that repositories share."""
    revision = shutil.copytree(snapshot, snapshot.with_name(commit), symlinks=True)
    weights = safetensors.torch.load_file(snapshot / "model.safetensors")
    weights["model.norm.weight"] = weights["model.norm.weight"] * 1.5
    repository, blob = snapshot.parents[1], "blobs/ab/" + "ab" * 32
    (repository.parent / blob).parent.mkdir(parents=True)
    safetensors.torch.save_file(weights, repository.parent / blob, {"format": "pt"})
    (repository / "blobs" / commit).symlink_to(f"../../{blob}")
    (revision / "model.safetensors").unlink()
    (revision / "model.safetensors").symlink_to(f"../../blobs/{commit}")


def test_cache_filled_by_both_clients_can_be_deleted(tensorfs, cache):
    smollm = run(sys.executable, logits.__file__, SMOLLM, "main", HF_HUB_CACHE=str(cache)).split()
    part = ["*.json", "*.txt", "model.safetensors"]
    snapshot = snapshot_download(DISTILGPT2, cache_dir=cache, allow_patterns=part)
    distilgpt2 = logits.logits_digest(snapshot)

    tensorfs.run("add", cache)
    assert_same_tree(tensorfs.mount / "models" / DISTILGPT2, Path(snapshot))
    shutil.rmtree(cache)

    assert offline_logits(tensorfs.mount / "hf", SMOLLM, "main") == smollm
    assert offline_logits(tensorfs.mount / "hf", DISTILGPT2, "main") == [distilgpt2]
    found = snapshot_download(DISTILGPT2, cache_dir=tensorfs.mount / "hf", local_files_only=True, allow_patterns=part)
    assert_same_tree(Path(found), tensorfs.mount / "models" / DISTILGPT2)
    with pytest.raises(IncompleteSnapshotError):
        snapshot_download(DISTILGPT2, cache_dir=tensorfs.mount / "hf", local_files_only=True)


@pytest.mark.parametrize("main_is_newest", [True, False])
def test_every_revision_keeps_its_commit(tensorfs, smollm, cache, main_is_newest):
    repository = shutil.copytree(smollm.parents[1], cache / smollm.parents[1].name, symlinks=True)
    old, new = smollm.name, "f" * 40
    add_revision(repository / "snapshots" / old, new)
    main = new if main_is_newest else old
    (repository / "refs/main").write_text(main)
    expected = {commit: logits.logits_digest(repository / "snapshots" / commit) for commit in (old, new)}
    assert expected[old] != expected[new]

    tensorfs.run("add", cache)
    shutil.rmtree(cache)

    loaded = offline_logits(tensorfs.mount / "hf", SMOLLM, "main", old, new)
    assert loaded == [expected[main], expected[old], expected[new]]


def test_model_added_from_a_directory(tensorfs, smollm):
    tensorfs.add(smollm, "lab/smollm")

    assert offline_logits(tensorfs.mount / "hf", "lab/smollm", "main") == [logits.logits_digest(smollm)]
