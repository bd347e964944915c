"""Each client loads a real model through an empty mirror, and again from a new one with the upstream gone."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

import ollama_server
from compare import assert_same_tree
from harness import BINARY, REPOSITORY, Tensorfs, run, tree_size
from llama_gguf import write_gguf
from serving import client_environment, serve

NAME = "org/model"
PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def hub_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("hub") / "hub"
    run("go", "build", "-C", REPOSITORY, "-o", program, "./integration/internal/hubtest/serve")
    return program


@pytest.fixture(scope="module")
def gguf(smollm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gguf")
    write_gguf(smollm, directory / "model-F16.gguf")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def model(smollm, source):
    return shutil.copytree(smollm, source, dirs_exist_ok=True)


@pytest.fixture
def tensorfs(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")
    yield Tensorfs(store=tmp_path / "store", mount=tmp_path / "unused")
    shutil.rmtree(tmp_path)


@contextmanager
def upstream(program: Path, model: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields the URL of a Hub that has the model, and a list that in the end has each file that it has sent."""
    with subprocess.Popen([program, NAME, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hub:
        assert hub.stdout
        sent: list[str] = []
        yield hub.stdout.readline().strip(), sent
        sent.extend(hub.communicate()[0].splitlines())


@pytest.fixture
def load_twice(tensorfs, hub_program, tmp_path):
    """Calls load with a mirror's URL and an empty home, with the upstream and without. Returns what that has sent."""

    def twice(model: Path, load: Callable[[str, Path], None]) -> list[str]:
        with upstream(hub_program, model) as (hub, sent), serve(tensorfs.store, "--upstream", hub) as mirror:
            load(mirror, tmp_path / "first")
        with serve(tensorfs.store, "--upstream", hub) as mirror:
            load(mirror, tmp_path / "second")
        assert len(sent) == len(set(sent))
        assert tree_size(tensorfs.store) < 0.75 * tree_size(model)
        return sent

    return twice


def test_huggingface_hub(load_twice, model):
    script = """
import json, sys
import huggingface_hub as hub
name = sys.argv[1]
snapshot = hub.snapshot_download(name)
hub.auth_check(name)
(weights,) = hub.get_paths_info(name, ["model.safetensors", "absent"])
commits = [hub.model_info(name, files_metadata=True).sha, hub.list_repo_commits(name)[0].commit_id]
print(json.dumps([snapshot, weights.size, commits]))
"""

    def load(url, home):
        client = client_environment(url, home)
        snapshot, size, commits = json.loads(run(sys.executable, "-c", script, NAME, **client))
        assert_same_tree(Path(snapshot), model)
        assert size == (model / "model.safetensors").stat().st_size
        assert commits == [Path(snapshot).name] * 2
        run(Path(sys.executable).with_name("hf"), "cache", "verify", NAME, "--fail-on-missing-files", **client)

    assert sorted(load_twice(model, load)) == sorted(path.name for path in model.iterdir())


def test_transformers(load_twice, model):
    script = """
import sys, transformers
print(transformers.pipeline(model=sys.argv[1])(sys.argv[2], max_new_tokens=2, do_sample=False))
"""

    def load(url, home):
        assert "Paris" in run(sys.executable, "-c", script, NAME, PROMPT, **client_environment(url, home))

    assert "model.safetensors" in load_twice(model, load)


def test_llama_cpp(load_twice, gguf):
    greedy = ["--temp", "0", "--n-predict", "4", "--ctx-size", "64", "--threads", "1", "--no-conversation"]

    def load(url, home):
        client = client_environment(url, home)
        assert "Paris" in run("llama-completion", "-hf", f"{NAME}:F16", "--prompt", PROMPT, *greedy, **client)

    assert load_twice(gguf, load) == ["model-F16.gguf"]


@pytest.fixture
def pull_and_run(request):
    """Returns the template that Ollama has pulled with the model."""
    ollama_server.install()
    request.getfixturevalue("only_local_aws")  # which leaves Ollama no way to another host either

    def pull(url: str, home: Path) -> str:
        name = f"{url.removeprefix('http://')}/{NAME}:F16"
        with ollama_server.serve(home / "models", home) as ollama:
            ollama.run("pull", "--insecure", name)
            assert "Paris" in ollama.run("run", name, PROMPT)
            return ollama.run("show", "--template", name)

    return pull


def test_ollama(load_twice, gguf, pull_and_run):
    def load(url, home):
        assert "from the Hub" in pull_and_run(url, home)

    assert load_twice(gguf, load) == ["model-F16.gguf"]


def test_ollama_pulls_a_model_that_was_added(tensorfs, gguf, pull_and_run, source, tmp_path):
    (source / "model-F16.gguf").hardlink_to(gguf / "model-F16.gguf")
    (source / "template").write_text("{{ .Prompt }}{{/* from the file */}}")
    (source / "params").write_text('{"temperature": 0, "num_predict": 4, "num_thread": 1}')
    tensorfs.run("add", source, NAME)

    with serve(tensorfs.store) as url:
        assert "from the file" in pull_and_run(url, tmp_path / "home")


def test_a_file_from_the_hub_is_not_fetched_again(tensorfs, hub_program, source, tmp_path):
    (source / "config.json").write_text("{}")
    (source / "weights.bin").write_bytes(bytes(range(256)) * 10_000)
    script = """
import sys, huggingface_hub as hub
print([hub.hf_hub_download(sys.argv[1], name) for name in ("config.json", "weights.bin")])
"""
    with upstream(hub_program, source) as (hub, sent), serve(tensorfs.store, "--upstream", hub) as mirror:
        paths = [
            run(sys.executable, "-c", script, NAME, **client_environment(url, tmp_path / "home"))
            for url in (hub, mirror)
        ]

    assert paths[0] == paths[1]
    assert sorted(sent) == ["config.json", "weights.bin"]


def test_add(tensorfs, hub_program, model, tmp_path):
    with upstream(hub_program, model) as (hub, _):
        run(BINARY, "--store", tensorfs.store, "add", f"hf://{NAME}", **client_environment(hub, tmp_path / "home"))

    tensorfs.run("export", NAME, tmp_path / "out")
    assert_same_tree(tmp_path / "out", model)
