"""Each kind of program that downloads from the Hub, unchanged, against `serve`."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from compare import assert_same_tree
from harness import Tensorfs, run
from llama_gguf import write_gguf
from serving import client_environment, serve

NAME = "org/model"
HF = Path(sys.executable).with_name("hf")


@pytest.fixture
def tensorfs(tmp_path):
    """An empty store that is not mounted, as serving needs no FUSE."""
    return Tensorfs(store=tmp_path / "store", mount=tmp_path / "unused")


@pytest.fixture
def client(tensorfs, tmp_path):
    with serve(tensorfs.store) as url:
        yield client_environment(url, tmp_path / "home")


@pytest.fixture
def small(tensorfs, source):
    (source / "dir").mkdir()
    (source / "dir/weights.bin").write_bytes(bytes(range(256)) * 10_000)
    (source / "config.json").write_text("{}")
    (source / "empty").touch()
    return tensorfs.json("add", source, NAME)["id"][:40]


@pytest.mark.parametrize("version", ["0.20.0", "0.36.0", "1.0.0"])
def test_older_huggingface_hub(client, small, source, tmp_path, version):
    library = tmp_path / "library"
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", library, f"huggingface_hub=={version}")
    script = """
import json, sys
import huggingface_hub as hub
name = sys.argv[1]
branches = {branch.name: branch.target_commit for branch in hub.list_repo_refs(name).branches}
found = [hub.__version__, hub.model_info(name).sha, branches, sorted(hub.list_repo_files(name))]
print(json.dumps([found, hub.snapshot_download(name)]))
"""
    found, snapshot = json.loads(run(sys.executable, "-c", script, NAME, PYTHONPATH=str(library), **client))

    assert found == [version, small, {"main": small}, ["config.json", "dir/weights.bin", "empty"]]
    assert_same_tree(Path(snapshot), source)


def test_hf_cache_verify(client, small):
    run(HF, "download", NAME, **client)
    run(HF, "cache", "verify", NAME, "--fail-on-missing-files", "--fail-on-extra-files", **client)

    (downloaded,) = Path(client["HF_HUB_CACHE"]).glob(f"*/snapshots/{small}/config.json")
    downloaded.write_text("[]")
    with pytest.raises(AssertionError, match="Verification failed"):
        run(HF, "cache", "verify", NAME, **client)


def test_paths_commits_and_auth_check(client, small):
    script = """
import json, sys
import huggingface_hub as hub
name = sys.argv[1]
hub.auth_check(name)
paths = [[type(info).__name__, info.path] for info in hub.get_paths_info(name, ["dir", "absent", "config.json"])]
print(json.dumps([paths, [commit.commit_id for commit in hub.list_repo_commits(name)]]))
"""
    found = json.loads(run(sys.executable, "-c", script, NAME, **client))

    assert found == [[["RepoFolder", "dir"], ["RepoFile", "config.json"]], [small]]


def test_pipeline_finds_its_task(tensorfs, client, smollm, source):
    shutil.copytree(smollm, source, dirs_exist_ok=True, ignore=shutil.ignore_patterns("README.md"))
    tensorfs.run("add", source, NAME)
    script = """
import sys, transformers
pipeline = transformers.pipeline(model=sys.argv[1])
print(pipeline.task, pipeline("The capital of France is", max_new_tokens=2, do_sample=False))
"""
    output = run(sys.executable, "-c", script, NAME, **client)

    assert output.startswith("text-generation ")
    assert "Paris" in output


def test_llama_cpp(tensorfs, client, smollm, source):
    write_gguf(smollm, source / "model-F16.gguf")
    commit = tensorfs.json("add", source, NAME)["id"][:40]
    greedy = ["--temp", "0", "--n-predict", "4", "--ctx-size", "64", "--threads", "1", "--no-conversation"]

    output = run("llama-completion", "-hf", f"{NAME}:F16", "--prompt", "The capital of France is", *greedy, **client)

    assert "Paris" in output
    assert_same_tree(Path(client["LLAMA_CACHE"]) / "models--org--model/snapshots" / commit, source)
