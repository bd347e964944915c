"""Real programs write to an adopted folder while it absorbs, and read back from the store."""

import json
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import orbax.checkpoint as ocp
import pytest
import safetensors.torch
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed

import logits
import ollama_server
from adopted import adopt, disk_usage, wait_until
from compare import assert_same_tensors, digest, file_digests
from harness import BINARY, SMOLLM, run, tree_size
from llama_gguf import write_gguf
from test_onnx import WIDTH, infer, perceptron
from test_orbax import by_name, training_state

SMOLLM_BASE = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture
def folder(tmp_path):
    with adopt(tmp_path) as adopted:
        yield adopted


@pytest.fixture
def killable(tmp_path):
    """A folder whose log may tell of workers that have died."""
    with adopt(tmp_path, "worker") as adopted:
        yield adopted


def test_hugging_face_cache(folder, smollm):
    def hf(*arguments):
        return run(Path(sys.executable).with_name("hf"), *arguments, HF_HOME=str(folder.path))

    def download(name):
        hf("download", name, "--include", "*.json", "--include", "*.txt", "--include", "model.safetensors")

    def listed():
        return sorted(entry["id"] for entry in json.loads(hf("cache", "ls", "--format", "json")))

    download(SMOLLM)
    folder.wait_for_version()
    offline = run(sys.executable, logits.__file__, SMOLLM, "main", HF_HOME=str(folder.path), HF_HUB_OFFLINE="1")
    assert offline.split() == [logits.logits_digest(smollm)]
    one_model = disk_usage(folder.store / "packs")

    download(SMOLLM_BASE)
    folder.wait_for_version()
    plain = disk_usage(folder.path)
    taken = disk_usage(folder.beneath) + disk_usage(folder.store)
    print(f"the two models take {taken:,} bytes for {plain:,}, or {taken / plain:.1%}")
    assert plain > 2 * (smollm / "model.safetensors").stat().st_size
    assert taken <= 0.62 * plain

    assert listed() == [f"model/{SMOLLM_BASE}", f"model/{SMOLLM}"]
    for name in (SMOLLM, SMOLLM_BASE):
        hf("cache", "verify", name, "--fail-on-extra-files")
    hf("cache", "rm", f"model/{SMOLLM_BASE}", "--yes")
    assert listed() == [f"model/{SMOLLM}"]
    assert folder.space_after_gc() <= 1.05 * one_model


def tiny_llama(vocabulary, **settings):
    set_seed(1)
    settings |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **settings))


def checkpoints(output):
    return sorted(path.name for path in output.glob("checkpoint-*"))


def train(output, last_step, resume=None, after_save=lambda: None, before_save=lambda: None):
    """Returns the loss of every step so far. Dropout makes them depend on the state of the random generator."""

    class Watcher(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if control.should_save:
                before_save()

        def on_save(self, args, state, control, **kwargs):
            after_save()
            control.should_training_stop = state.global_step == last_step

    tokens = torch.randint(512, (64, 16), generator=torch.Generator().manual_seed(1))
    saving: dict[str, Any] = {"max_steps": 16, "save_steps": 2, "save_total_limit": 2, "logging_steps": 1}
    arguments = TrainingArguments(output, per_device_train_batch_size=4, use_cpu=True, disable_tqdm=True, **saving)
    examples = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = Trainer(tiny_llama(512, attention_dropout=0.1), arguments, train_dataset=examples, callbacks=[Watcher()])
    trainer.train(resume_from_checkpoint=resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.fixture(scope="module")
def assert_resumes(tmp_path_factory):
    """Checks that a run ends as one in a plain folder does that was never stopped."""
    plain = tmp_path_factory.mktemp("plain")
    losses = train(plain, 16)
    assert len(set(losses)) == 16

    def check(output, resume, after_training=lambda: None, **hooks):
        assert train(output, 16, resume, **hooks) == losses
        after_training()
        assert checkpoints(output) == checkpoints(plain) == ["checkpoint-14", "checkpoint-16"]
        got, want = output / "checkpoint-16", plain / "checkpoint-16"
        assert digest(got / "model.safetensors") == digest(want / "model.safetensors")
        assert_same_tensors(optimizer_state(got), optimizer_state(want))

    return check


def optimizer_state(checkpoint):
    state = torch.load(checkpoint / "optimizer.pt")["state"]
    return {f"{index}.{name}": tensor for index, moments in state.items() for name, tensor in moments.items()}


def describe(root):
    """Maps root and every path under it to its mode, its time and the hash of its content."""
    stats = {name: (root / name).stat() for name in [".", *file_digests(root)]}
    return file_digests(root), {name: (stat.st_mode, stat.st_mtime_ns) for name, stat in stats.items()}


def test_trainer_rotates_and_resumes(folder, assert_resumes):
    output = folder.path / "run"
    # Rotation goes by the times of the directories, whose files have been absorbed by then.
    train(output, 8, after_save=folder.settle)
    assert checkpoints(output) == ["checkpoint-6", "checkpoint-8"]
    folder.settle()
    assert_resumes(output, True, folder.settle)


def test_trainer_through_ten_kills(killable, assert_resumes):
    output, delays, kills = killable.path / "run", random.Random(1), []

    def kill_after(seconds):
        time.sleep(seconds)
        killable.kill_worker()

    with ThreadPoolExecutor(1) as killer:

        def kill_soon():
            kills.append(killer.submit(kill_after, delays.uniform(0, 0.03)))

        def wait_for_kills():
            for kill in kills:
                kill.result()

        def absorb_through_a_kill():
            kill_soon()
            wait_for_kills()
            killable.settle()

        hooks = {"before_save": kill_soon, "after_save": wait_for_kills}
        train(output, 8, **hooks)
        absorb_through_a_kill()
        assert_resumes(output, True, absorb_through_a_kill, **hooks)
    assert len(kills) == 10


def test_llama_cpp_through_ten_kills(killable, smollm, tmp_path):
    plain, adopted = tmp_path / "f16.gguf", killable.path / "f16.gguf"
    write_gguf(smollm, plain)
    shutil.copy(plain, adopted)
    killable.settle()
    command = ["llama-completion", "--prompt", "The capital of France is", "--temp", "0", "--threads", "1"]
    command += ["--n-predict", "200", "--ignore-eos", "--ctx-size", "256", "--no-conversation", "--model"]
    expected = run(*command, plain)
    assert "Paris" in expected

    with subprocess.Popen([*command, adopted], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as llama:
        maps = Path(f"/proc/{llama.pid}/maps")
        wait_until("it maps the model", lambda: str(adopted) in maps.read_text() or llama.poll() is not None, 0.001)
        for _ in range(10):
            killable.kill_worker()
            time.sleep(0.05)  # A request that sees five workers die fails.
        assert llama.poll() is None
        assert llama.communicate(timeout=600)[0] == expected
    assert llama.returncode == 0


def test_trainer_resumes_from_a_checkpoint_that_was_rotated_away(folder, assert_resumes):
    output = folder.path / "run"
    checkpoint = output / "checkpoint-4"
    train(output, 4, after_save=folder.wait_for_version)
    saved = describe(checkpoint)
    assert {"model.safetensors", "optimizer.pt", "rng_state.pth", "scheduler.pt", "trainer_state.json"} < {*saved[0]}
    train(output, 8, resume=True)
    assert checkpoints(output) == ["checkpoint-6", "checkpoint-8"]

    assert str(checkpoint) in [loss["path"] for loss in json.loads(folder.run("restore", "--list", output, "--json"))]
    folder.run("restore", checkpoint)
    folder.settle()
    assert describe(checkpoint) == saved
    assert_resumes(output, str(checkpoint), folder.settle)


def test_trainer_resumes_on_an_empty_machine(tmp_path, assert_resumes):
    remote, output = (tmp_path / "remote").as_uri(), tmp_path / "new/run"
    with adopt(tmp_path / "lost") as folder:
        train(folder.path / "run", 8)
        folder.run("push", remote, folder.path)  # which does not wait for anything to settle
        saved = describe(folder.path / "run")
    shutil.rmtree(tmp_path / "lost")

    tensorfs = BINARY, "--store", tmp_path / "new/store"
    run(*tensorfs, "pull", remote, "@folder")
    run(*tensorfs, "restore", folder.path / "run", "--to", output)
    assert describe(output) == saved
    assert_resumes(output, True)


@pytest.mark.parametrize(
    ("save", "load"),
    [
        (torch.save, torch.load),
        (torch.save, lambda path: torch.load(path, mmap=True)),
        (safetensors.torch.save_file, safetensors.torch.load_file),
    ],
    ids=["torch", "torch-mmap", "safetensors"],
)
def test_saving_again_over_an_absorbed_file(folder, save, load):
    path, generator = folder.path / "weights", torch.Generator().manual_seed(1)
    for _ in range(2):
        weights = {name: torch.randn(700, 1000, generator=generator).bfloat16() for name in ("up", "down")}
        save(weights, path)
        folder.settle()
        assert_same_tensors(load(path), weights)
        assert folder.status()["absorbed"] == 1
        assert folder.status()["stored"] < 0.75 * path.stat().st_size  # which takes knowing the tensors


def test_orbax(folder):
    state = training_state(2, 256)
    with ocp.CheckpointManager(folder.path, options=ocp.CheckpointManagerOptions(max_to_keep=2)) as manager:
        for step in range(4):
            state["params"]["layer_0"]["kernel"] *= 1.01
            manager.save(step, args=ocp.args.StandardSave(state))
            if step == 1:
                manager.wait_until_finished()
                folder.settle()
    folder.settle()

    with ocp.CheckpointManager(folder.path) as manager:
        assert manager.all_steps() == [2, 3]
        restored = manager.restore(3, args=ocp.args.StandardRestore(state))
    assert_same_tensors(by_name(restored), by_name(state))


def test_onnxruntime_with_external_data(folder, source):
    rng = np.random.default_rng(1)
    shapes = {"up": (WIDTH, 1024), "bias": (1024,), "down": (1024, WIDTH)}
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    for directory in (source, folder.path):
        onnx.save(perceptron(weights), directory / "model.onnx", save_as_external_data=True, location="model.data")
    folder.settle()

    assert_same_tensors(infer(folder.path), infer(source))
    assert onnx.load(folder.path / "model.onnx") == onnx.load(source / "model.onnx")


def test_ollama(smollm, folder, source, tmp_path, request):
    ollama_server.install()
    request.getfixturevalue("only_local_aws")  # which leaves Ollama no way to another host either
    tiny_llama(49152).save_pretrained(source)
    config = json.loads((source / "config.json").read_bytes())
    (source / "config.json").write_text(json.dumps(config | {"rope_theta": 10000.0}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(smollm / name, source)
    write_gguf(source, tmp_path / "tiny.gguf")
    modelfile = f"FROM {tmp_path / 'tiny.gguf'}\nTEMPLATE {{{{ .Prompt }}}}\n"
    modelfile += "PARAMETER temperature 0\nPARAMETER num_predict 8\nPARAMETER num_thread 1\n"
    home, prompt = tmp_path / "home", "The capital of France is"
    with ollama_server.serve(tmp_path / "plain", home) as ollama:
        ollama.create("tiny", modelfile)
        expected = ollama.run("run", "tiny", prompt)
    assert len(expected.strip()) >= 8

    with ollama_server.serve(folder.path, home) as ollama:
        ollama.create("tiny", modelfile)
    folder.settle()

    # At its start it deletes what it does not know.
    with ollama_server.serve(folder.path, home) as ollama:
        ollama.create("twin", modelfile)  # finds the absorbed blob, and sets its times
        assert folder.status()["absorbed"] == 1
        assert ollama.names() == ["tiny:latest", "twin:latest"]
        assert ollama.run("run", "twin", prompt) == expected
        ollama.run("rm", "tiny", "twin")
        assert ollama.names() == []
    assert tree_size(folder.path / "blobs") == 0
    assert folder.space_after_gc() <= 0.05 * (tmp_path / "tiny.gguf").stat().st_size
