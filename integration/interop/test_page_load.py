"""Every line of the page's "Load it" is pasted into a shell whose default store is another one."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import torch
from playwright.sync_api import Page, expect
from safetensors.numpy import save_file
from transformers import BertConfig, BertForSequenceClassification

from browser import DESKTOP, PHONE, open_model, photograph, save, small_weights, visit
from compare import assert_same_tree
from harness import BINARY, Tensorfs, run
from serving import serve

NAME = "lab/classifier"


@dataclass(frozen=True)
class Shell:
    """A new user's, with a home of its own. Its default store has other models of the same names, mounted at ~/mnt."""

    home: Path
    default: Tensorfs

    def run(self, *command: str | Path) -> str:
        environment = {
            "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "HF_HOME": str(self.home / "hf"),
            "HF_ENDPOINT": "http://127.0.0.1:0",  # the lines must name their server themselves
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "XDG_STATE_HOME": str(self.home / "state"),
            "TENSORFS_STORE": str(self.default.store),
        }
        return run("env", "-C", self.home, *command, **environment)

    def paste(self, lines: str) -> str:
        return self.run("bash", "-ec", lines)


@pytest.fixture
def shell(tmp_path: Path) -> Iterator[Shell]:
    home = tmp_path / "home"
    shell = Shell(home, Tensorfs(tmp_path / "default", home / "mnt"))
    shell.default.add(save(small_weights(9), home / "other"), NAME)
    shell.paste("tensorfs mount ~/mnt --daemon")
    yield shell
    for mount in home.glob("mnt*"):
        subprocess.run([BINARY, "unmount", mount], check=True, env=os.environ | {"HOME": str(home)})


@pytest.fixture
def fs(tmp_path: Path) -> Tensorfs:
    return Tensorfs(tmp_path / "it's a store", tmp_path / "unused")


def copied(page: Page) -> dict[str, str]:
    """Presses every Copy button."""
    lines = {}
    for button in page.locator("#load button").all():
        button.click()
        expect(button).to_have_text("Copied")
        button.evaluate("e => e.textContent = 'Copy'")  # at once, so that the next press is waited for too
        lines[button.evaluate("e => e.parentElement.id")] = page.evaluate("navigator.clipboard.readText()")
    assert len(lines) == page.locator("#load pre").count()
    return lines


def copied_at_both_widths(page: Page, photo: str) -> dict[str, str]:
    """A phone must show all that a desktop does, and copy the same lines."""
    seen = []
    for screen in DESKTOP, PHONE:
        page.set_viewport_size(screen)
        photograph(page, photo)
        seen.append((copied(page), page.locator("#load :is(h3, pre, p):visible").all_inner_texts()))
    assert seen[0] == seen[1]
    assert len(seen[0][1]) == page.locator("#load :is(h3, pre, p)").count()
    return seen[0][0]


def paste_all(shell: Shell, lines: dict[str, str], source: Path) -> None:
    """Each line must give the files of source. Those for transformers and WebLLM are left to the caller."""
    for key in lines.keys() - {"transformers", "tvm"}:
        output = shell.paste(lines[key])
        if key == "download":
            found = Path(output.split()[-1].removeprefix("path="))
        else:  # the last word is the directory
            found = shell.home / lines[key].split()[-1].removeprefix("~/")
        assert_same_tree(found, source)


def classifier(seed: int, directory: Path) -> float:
    """Saves one, and returns the sum of its head."""
    torch.manual_seed(seed)
    config = BertConfig(vocab_size=64, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
    model = BertForSequenceClassification(config)
    model.save_pretrained(directory)
    return model.classifier.weight.sum().item()


def test_the_lines_give_this_version_of_this_model(browser, fs, shell, tmp_path):
    head = classifier(1, tmp_path / "first")
    fs.add(tmp_path / "first", NAME)
    with serve(fs.store) as url:
        with visit(browser, url) as page:
            open_model(page, NAME)
            lines = copied_at_both_widths(page, "load")
            expect(page.locator("#tvm")).to_contain_text("no mlc-chat-config.json")
        assert list(lines) == ["transformers", "download", "mount", "export"]

        classifier(2, tmp_path / "second")
        fs.add(tmp_path / "second", NAME)
        report = "\nprint(type(model).__name__, model.classifier.weight.sum().item())"
        loaded = shell.run(sys.executable, "-c", lines["transformers"] + report)
        assert loaded.split() == ["BertForSequenceClassification", str(head)]
        paste_all(shell, lines, tmp_path / "first")

        # The mount is there by now, and the lines of another version work beside those of the first.
        with visit(browser, url) as page:
            open_model(page, NAME)
            paste_all(shell, copied(page), tmp_path / "second")


def test_a_name_that_clients_refuse_gets_a_hint_that_works(browser, fs, shell, tmp_path):
    names = ["lab/run7/step-1000", "my model", "model.git", "-v", "o" * 97 + "/m", "modèle", "a--b"]
    for i, name in enumerate(names):
        fs.run("add", "--", save(small_weights(i), tmp_path / str(i)), name)
    with serve(fs.store) as url, visit(browser, url) as page:
        for i, name in enumerate(names):
            open_model(page, name)
            lines = copied_at_both_widths(page, "load-refused")
            assert list(lines) == ["mount", "export"]
            paste_all(shell, lines, tmp_path / str(i))
            cure = page.locator("#download code").inner_text()
            shell.paste(cure)
        open_model(page, cure.split()[-1])
        paste_all(shell, {"download": copied(page)["download"]}, tmp_path / str(i))


def test_a_model_in_an_adopted_folder(browser, fs, shell, tmp_path):
    folder = tmp_path / "runs"
    for name, seed in ("one", 1), ("two", 2):
        save(small_weights(seed), folder / name)
    fs.run("adopt", folder, "--settle", "0s", "--no-service")
    try:
        with serve(fs.store) as url, visit(browser, url) as page:
            open_model(page, "runs/two")
            lines = copied(page)
            assert list(lines) == ["download", "mount", "export"]
            paste_all(shell, lines, save(small_weights(2), tmp_path / "same"))
    finally:
        fs.run("release", folder)


def test_transformers_and_webllm_get_lines_only_for_what_they_can_load(browser, fs, tmp_path):
    own_code = {"AutoModelForCausalLM": "modeling_own.OwnForCausalLM", "AutoTokenizer": ["a.B", None]}
    cases = {
        "headless": ({"model_type": "bert"}, "AutoModel.from_pretrained"),
        "own-code": ({"model_type": "own", "architectures": ["OwnForCausalLM"], "auto_map": own_code}, "own code"),
        "hostile": ({"model_type": "bert", "architectures": ["X; import os"]}, "not the name of a class"),
        "other-weights": ({"model_type": "bert", "architectures": ["BertModel"]}, "has neither"),
    }
    for name, (config, _) in cases.items():
        source = save(small_weights(1), tmp_path / name)
        (source / "config.json").write_text(json.dumps(config))
        if name == "other-weights":
            (source / "model.safetensors").rename(source / "unet.safetensors")
        fs.add(source, name)
    fs.run("export", "headless", tmp_path / "mlc", "--as", "tvm")
    (tmp_path / "mlc/mlc-chat-config.json").write_text("{}")
    fs.add(tmp_path / "mlc", "api/models/for mlc")

    with serve(fs.store) as url, visit(browser, url) as page:
        for name, (_, says) in cases.items():
            open_model(page, name)
            expect(page.locator("#transformers")).to_contain_text(says)
            expect(page.locator("#tvm")).to_contain_text("no mlc-chat-config.json")
            lines = copied_at_both_widths(page, "load-" + name)
            assert lines.keys() & {"transformers", "tvm"} == ({"transformers"} if name == "headless" else set())
        open_model(page, "api/models/for mlc")
        address = copied_at_both_widths(page, "load-mlc")["tvm"]
        opener = build_opener(ProxyHandler({}))  # urlopen keeps the proxy that an earlier test has set
        for file in (tmp_path / "mlc").iterdir():
            with opener.open(address + file.name) as response:
                assert response.read() == file.read_bytes()


def test_a_model_that_a_mirror_has_in_part(browser, fs, shell, tmp_path):
    source, shards = tmp_path / "source", [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    source.mkdir()
    for n, shard in enumerate(shards):
        save_file({str(n): np.full(8, n, np.float32)}, source / shard)
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(shards))}))
    (source / "config.json").write_text('{"model_type": "bert"}')
    upstream = Tensorfs(tmp_path / "upstream", tmp_path / "unused")
    others = ["lab/added", "lab/moved"]
    for name in NAME, *others:
        upstream.add(source, name)

    with serve(upstream.store) as hub:
        with serve(fs.store, "--upstream", hub) as url:  # as it ends, it stores what has arrived
            opener = build_opener(ProxyHandler({}))
            for name, file in product([NAME, *others], ["config.json", "model.safetensors.index.json", shards[0]]):
                with opener.open(f"{url}/{name}/resolve/main/{file}") as response:
                    response.read()
        fs.run("tag", NAME, "tagged")
        fs.run("mv", "lab/moved", "renamed")

        with serve(fs.store) as url, visit(browser, url) as page:
            for name, says in ("tagged", "every shard"), ("renamed", "the upstream\u2019s name"):
                open_model(page, name)
                expect(page.locator("#partial li")).to_have_text(shards[1:])
                expect(page.locator("#load")).to_contain_text(says)
                assert "transformers" not in copied(page)
            open_model(page, "lab/added")
            shell.paste(f"HF_ENDPOINT={hub} " + page.locator("#download p code").inner_text())
            paste_all(shell, {"download": copied(page)["download"]}, source)

        with serve(fs.store, "--upstream", hub) as url, visit(browser, url) as page:
            open_model(page, NAME)
            expect(page.locator("#partial li")).to_have_text(shards[1:])
            lines = copied_at_both_widths(page, "load-partial")
            assert lines["download"].split()[-1] in lines["transformers"]
            paste_all(shell, {"download": lines["download"]}, source)


def test_a_server_for_others_keeps_a_private_path_to_itself(browser, fs, shell, tmp_path):
    tmp_path.chmod(0o700)
    source = save(small_weights(1), tmp_path / "m")
    (source / "mlc-chat-config.json").write_text("{}")
    fs.add(source, NAME)
    (tmp_path / "token").write_text("of-this-test")
    credentials = {"username": "me", "password": "of-this-test"}
    with (
        serve(fs.store, "--token-file", tmp_path / "token") as url,
        visit(browser, url, http_credentials=credentials) as page,
    ):
        open_model(page, NAME)
        assert tmp_path.name not in page.content()
        lines = copied_at_both_widths(page, "load-token")
        assert list(lines) == ["download"]
        expect(page.locator("#tvm")).to_contain_text("sends no token")
        expect(page.locator("#load")).to_contain_text("HF_TOKEN")
        export = page.locator("#export code").inner_text().replace("DIR", f'"{fs.store}"')
        paste_all(shell, {"download": "export HF_TOKEN=of-this-test\n" + lines["download"], "export": export}, source)
