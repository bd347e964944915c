"""What the page says of stores in many states, on a desktop's screen and on a phone's."""

import fcntl
import os
import re
import shutil
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import Browser, Locator, Page, expect
from safetensors.numpy import save_file

from browser import DESKTOP, PHONE, figures, names, open_measured, open_model, photograph, save, small_weights, visit
from harness import BINARY, Tensorfs, run, tree_size
from serving import serve

type Open = Callable[..., Page]
type Tensors = dict[str, np.ndarray]

STEPS = [f"run/step-{100 * n}" for n in range(1, 21)]


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def show(request: pytest.FixtureRequest, browser: Browser) -> Iterator[Open]:
    """Serves a store, and returns a tab at its overview."""
    with ExitStack() as stack:

        def start(fs: Tensorfs, *flags: str | Path) -> Page:
            url = stack.enter_context(serve(fs.store, *flags))
            page = stack.enter_context(visit(browser, url, viewport=request.param))
            open_measured(page)
            return page

        yield start


def store_in(directory: Path) -> Tensorfs:
    return Tensorfs(directory / "store", directory / "mnt")


@pytest.fixture
def fs(tmp_path: Path) -> Tensorfs:
    return store_in(tmp_path)


def noise(seed: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(np.float32)


def tuned(tensors: Tensors, seed: int, by: float = 1e-3) -> Tensors:
    return {name: t + np.float32(by) * noise(seed, *t.shape) for name, t in tensors.items()}


def paste(line: Locator) -> None:
    run("bash", "-ec", line.inner_text(), PATH=f"{BINARY.parent}:{os.environ['PATH']}")


def search(page: Page, words: str) -> list[str]:
    page.locator("#search").fill(words)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return names(page)


def assert_one_saving(page: Page, on_disk: int) -> dict[str, int]:
    total = figures(page.locator("#total"))
    assert total["disk"] == on_disk
    assert total["dedup"] + total["coding"] + total["deltas"] - total["extra"] == total["logical"] - on_disk
    assert total.get("saved", 0) == max(0, total["logical"] - on_disk)
    return total


def assert_tiles_can_be_read(page: Page) -> None:
    cut = """all => all.filter(e => {
        const text = e.getBoundingClientRect(), tile = e.parentElement.getBoundingClientRect();
        return !e.checkVisibility({opacityProperty: true}) || e.scrollHeight > e.clientHeight + 1 ||
            e.scrollWidth > e.clientWidth + 1 || text.right > tile.right || text.bottom > tile.bottom;
    }).map(e => e.textContent)"""
    texts = page.locator(".treemap a > *")
    assert texts.count() >= 2
    assert texts.evaluate_all(cut) == []


@pytest.fixture(scope="module")
def training(tmp_path_factory: pytest.TempPathFactory) -> Tensorfs:
    """A base with two versions, and 20 steps that came at once. The base's name is newer than all of them."""
    top = tmp_path_factory.mktemp("training")
    fs, frozen, weights = store_in(top), {"embedding": noise(1, 256, 512)}, small_weights(2)
    fs.add(save(frozen | weights, top / "base"), "first-name")
    frozen["head"] = noise(3, 256, 512)  # so the steps are closer to each other than to the base
    for i, step in enumerate(STEPS):
        weights = tuned(weights, 10 + i)
        save(frozen | weights, top / step)
    fs.run("add", "--each", *(top / step for step in STEPS))
    time.sleep(1)  # times are in seconds
    fs.run("tag", "first-name", "zoo/base")
    fs.run("rm", "first-name")
    (top / "base/README.md").write_text("A second version.")
    fs.add(top / "base", "zoo/base")
    return fs


def test_the_saving_agrees_with_the_heading(show, training):
    page = show(training)
    photograph(page, "training")
    assert assert_one_saving(page, tree_size(training.store))["saved"] > 0
    assert_tiles_can_be_read(page)


def test_every_sort_figure_and_link_is_there(show, training):
    page = show(training)
    for column in "Name", "Plain size", "Takes", "Shared", "Removal frees", "Versions", "Added":
        page.locator("#models thead").get_by_role("link", name=column).click()
        expect(page.locator("#models [aria-sort]")).to_have_text(column)
    assert names(page) == ["zoo/base", *STEPS[::-1]]
    assert [model["name"] for model in training.json("du", "--sort", "time")["models"]] == names(page)
    for query in {}, {"model": "zoo/base"}, {"from": "zoo/base", "to": STEPS[0]}:
        open_measured(page, "?" + urlencode(query))
        page.locator("details").evaluate_all("all => all.forEach(e => e.open = true)")
        hidden = "all => all.filter(e => e.textContent && !e.checkVisibility()).map(e => e.outerHTML)"
        assert page.locator("tbody :is(th, td, a)").evaluate_all(hidden) == []
        photograph(page, "whole-" + next(iter(query), "overview"))
    for link in "Compare", "What changed":
        open_model(page, "zoo/base")
        page.get_by_role("link", name=link).first.click()
        expect(page.locator("h1")).to_contain_text("→")


def roots(page: Page) -> list[str]:
    return page.locator(".family > li > div > a").all_text_contents()


def test_the_base_is_at_the_root(show, training):
    page = show(training)
    for name in STEPS[-1], STEPS[9], STEPS[0], "zoo/base":
        open_model(page, name)
        assert roots(page) == ["zoo/base"]
        expect(page.locator(".family .subject a")).to_have_text(name)
        for siblings in page.locator(".family ul").all():
            steps = siblings.locator("> li > div > a").all_text_contents()
            assert steps == sorted(steps, key=STEPS.index)
        if name == STEPS[-1]:
            photograph(page, "last-step")


def test_the_lines_of_a_deep_family_meet(show, fs, tmp_path):
    """Each model has most in common with the one before."""
    chain = [f"generation-{n}" for n in range(16)]
    for n, name in enumerate(chain):
        save({str(i): noise(i, 64, 64) for i in range(n, n + 3)}, tmp_path / "m" / name)
    fs.run("add", "--each", *(tmp_path / "m" / name for name in chain))
    page = show(fs)
    open_model(page, "m/" + chain[-1])
    photograph(page, "deep-family")
    assert page.locator(".family a").all_text_contents() == ["m/" + name for name in chain]
    gaps = page.locator(".family ul > li").evaluate_all("""all => all.map(li => {
        const parent = li.parentElement.previousElementSibling, x = (e) => e.getBoundingClientRect().left;
        const stem = x(parent) + parseFloat(getComputedStyle(parent).backgroundPositionX);
        return x(li) + parseFloat(getComputedStyle(li, '::before').left) - stem;
    })""")
    assert gaps == pytest.approx([0] * 15, abs=0.5)
    assert page.locator(".subject").evaluate("e => e.offsetWidth") > 240


def test_a_fine_tune_of_a_removed_base(show, fs, tmp_path):
    fs.add(save(small_weights(1), tmp_path / "base"), "base")
    fs.add(save(tuned(small_weights(1), 2), tmp_path / "tuned"), "tuned")
    fs.run("rm", "base")
    page = show(fs)
    open_model(page, "tuned")
    photograph(page, "removed-base")
    (relation,) = fs.json("related", "tuned")
    assert figures(page.locator("#relations")) == {"nameless": relation["leans_on"]} == {"nameless": 600 * 512 * 4}
    expect(page.locator("#relations")).not_to_contain_text("No other model")


def test_an_adopted_folder_of_two_models(show, fs, tmp_path):
    folder = tmp_path / "secret"
    for name, seed in ("alpha", 1), ("beta", 2):
        save(small_weights(seed), folder / name)
    np.save(folder / "loose.npy", small_weights(3)["layers.0.weight"])
    fs.run("adopt", folder, "--settle", "0s", "--no-service")
    try:
        for name, seed in ("tuned", 1), ("of-loose", 3):
            fs.add(save(tuned(small_weights(seed), 4), tmp_path / name), name)
        page = show(fs)
        photograph(page, "two-adopted")
        assert figures(page.locator("#folders"))["unabsorbed"] == len("{}") * 2
        assert search(page, "beta") == ["secret/beta"]
        page.locator("#models").get_by_role("link", name="secret/beta").click()
        expect(page.locator("h1")).to_have_text("secret/beta")
        open_model(page, "tuned")
        assert roots(page) == ["secret/alpha"]
        open_model(page, "of-loose")
        expect(page.locator("#relations tbody th")).to_contain_text("Other files in")
        assert figures(page.locator("#relations"))["leans_on"] > 0

        # Others learn that there is a base, and no more.
        for flags, name in ([], "tuned"), (["--folder", folder], "of-loose"):
            page = show(fs, "--allow-anyone", *flags)
            open_model(page, name)
            assert list(figures(page.locator("#relations"))) == ["nameless"]
            assert "secret" not in page.content()
    finally:
        fs.run("release", folder)


def test_a_folder_with_nothing_absorbed(show, fs, tmp_path):
    folder = tmp_path / "notes"
    folder.mkdir()
    (folder / "log.txt").write_text("loss 0.25\n" * 50_000)
    fs.run("adopt", folder, "--settle", "0s", "--no-service")
    try:
        page = show(fs)
        photograph(page, "nothing-absorbed")
        assert "saved" not in assert_one_saving(page, fs.json("du")["on_disk"] + 500_000)
        expect(page.locator("#folders")).to_contain_text("tensorfs status --store")
        page = show(fs, "--allow-anyone")
        expect(page.locator("h1")).to_have_text("This server has no models to show")
        expect(page.locator("main")).to_contain_text("--folder")
    finally:
        fs.run("release", folder)


def test_the_advice_to_gc_says_what_it_costs(show, tmp_path):
    fs, folder = store_in(tmp_path / "two  spaces"), tmp_path / "runs"
    for seed in 1, 2:
        save(small_weights(seed), folder / str(seed))
    fs.run("adopt", folder, "--settle", "0s", "--no-service")
    try:
        shutil.rmtree(folder / "1")
        deadline = time.monotonic() + 60
        while fs.json("du")["old_versions"] < 500_000:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        page = show(fs)
        expect(page.locator("#total")).to_contain_text("cannot be restored")
        paste(page.locator("#total code"))
        assert fs.json("du")["old_versions"] < 500_000
    finally:
        fs.run("release", folder)


def test_all_models_removed(show, fs, tmp_path):
    fs.add(save(small_weights(1), tmp_path / "m"), "m")
    fs.run("rm", "m")
    page = show(fs)
    photograph(page, "all-removed")
    assert figures(page.locator("#total")) == {"disk": tree_size(fs.store), "dead": tree_size(fs.store / "packs")}
    paste(page.locator("#gc"))
    open_measured(page)
    expect(page.locator("h1")).to_have_text("The store is empty")


def cut_short(pack: Path) -> None:
    pack.chmod(0o600)
    os.truncate(pack, pack.stat().st_size // 2)


@pytest.mark.parametrize("lose", [Path.unlink, cut_short])
def test_what_is_lost_is_not_saved(show, fs, tmp_path, lose):
    fs.add(save(small_weights(1), tmp_path / "lost"), "lost")
    packs = list((fs.store / "packs").iterdir())
    fs.add(save({"w": noise(2, 8, 8)}, tmp_path / "sound"), "sound")
    fs.add(save(tuned(small_weights(1), 2), tmp_path / "tuned"), "tuned")
    for pack in packs:
        lose(pack)
    page = show(fs)
    photograph(page, "damaged")
    expect(page.get_by_role("alert")).to_contain_text("tensorfs verify")
    assert not figures(page.locator("#total")).keys() & {"saved", "dedup", "coding", "deltas", "logical"}
    expect(page.locator("#total")).not_to_contain_text("tensorfs gc")
    for name in "lost", "tuned":
        open_model(page, name)
        expect(page.locator("#relations")).to_contain_text("relatives may be missing")
        expect(page.locator("#relations")).not_to_contain_text(re.compile("No other model|was removed"))


def test_models_that_only_the_backup_has(show, fs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for seed, name in enumerate(["a", "b c"]):
        fs.add(save(small_weights(seed), tmp_path / name), name)
    page, backup = show(fs), tmp_path / "backup"
    fs.run("backup", backup.as_uri(), "--max-local", "1MiB")
    page.reload()  # perhaps before the server knows of the limit
    time.sleep(1)
    open_measured(page)
    assert page.locator("#models [data-figure=local]").all_text_contents() == ["in the backup"] * 2

    backup.rename(tmp_path / "unplugged")
    open_measured(page, "?from=a&to=b+c")
    expect(page.locator("main")).to_contain_text("only in the backup, which cannot be reached")
    photograph(page, "unreachable")
    (tmp_path / "unplugged").rename(backup)

    open_model(page, "b c")
    photograph(page, "evicted")
    paste(page.locator("p:has([data-figure=local]) code"))
    assert "b c" in fs.run("pin")


@pytest.fixture(scope="module")
def thousand(tmp_path_factory: pytest.TempPathFactory) -> Tensorfs:
    """Their sizes are so close that the largest are a small part of all."""
    top = tmp_path_factory.mktemp("thousand")
    sources = [save({"w": noise(n, 2000 + n)}, top / f"zoo/a-model-with-a-long-name-{n}") for n in range(1000)]
    store_in(top).run("add", "--each", *sources)
    shutil.rmtree(top / "zoo")
    return store_in(top)


def test_the_picture_of_a_thousand_models(show, thousand):
    page = show(thousand)
    photograph(page, "thousand", whole=False)
    tiles = page.locator(".treemap a[href] .name").all_text_contents()
    assert len(tiles) == page.locator(".treemap li").count() >= 8
    assert sorted(tiles) == sorted(names(page)[: len(tiles)])
    assert_tiles_can_be_read(page)
    expect(page.locator("#space")).to_contain_text(f"leaves out {1000 - len(tiles)} smaller")


def test_the_figures_follow_a_gc(show, thousand, tmp_path):
    fs = store_in(tmp_path)
    shutil.copytree(thousand.store, fs.store)
    fs.add(save(small_weights(1), tmp_path / "large"), "large")
    fs.run("rm", "large")
    page = show(fs)
    before = figures(page.locator("#total"))
    assert before["dead"] > 500_000
    fs.run("gc")
    with (fs.store / "lock").open("r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, 0)  # as by a gc that is deleting, which holds up the measurement
        page.reload()
        expect(page.get_by_role("status")).to_contain_text("These figures are from before")
        assert figures(page.locator("#total")) == before
    expect(page.locator("main:has(#models):not(:has(.notice))")).to_be_visible()
    assert figures(page.locator("#total"))["disk"] == tree_size(fs.store) < before["disk"] - 500_000


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Tensorfs:
    top = tmp_path_factory.mktemp("pair")
    fs = store_in(top)
    a = {f"layers.{n}.w": noise(n, 32, 32) for n in range(5)}
    a |= {f"layers.5.experts.{n}.w": noise(100 + n, 8, 8) for n in range(192)}
    a["layers.2.w"] = a["layers.2.w"].astype(np.float16)
    b = {name: t * np.float32(0.99) if "experts" in name else t for name, t in a.items()}
    b["layers.0.w"], b["layers.0.with-a-remark"] = a["layers.0.w"] * np.float32(0.95), noise(50, 3)
    b["layers.1.w"] = a["layers.1.w"] * np.float32(0.96)
    b["layers.2.w"] = a["layers.2.w"].astype(np.float32)
    b["layers.3.new"] = b.pop("layers.3.w")
    b["layers.5.experts.150.w"] = np.full((8, 8), np.nan, np.float32)
    for seed, (name, tensors) in enumerate({"a": a, "b": b}.items()):
        (top / name).mkdir()
        for shard, has_experts in enumerate([False, True], 1):
            own = {key: t for key, t in tensors.items() if ("experts" in key) == has_experts}
            save_file(own, top / name / f"model-0000{shard}-of-00002.safetensors")
        moments = {f"layers.{n}.w.moment": noise(1000 * seed + n + 500, 32, 32) for n in range(2)}
        save_file(moments, top / name / "optimizer.safetensors")
        fs.add(top / name, name)
    return fs


def test_bars_have_one_scale_for_each_file(show, pair):
    page = show(pair)
    open_measured(page, "?from=a&to=b")
    photograph(page, "two-files")
    expect(page.locator(".chart h3 .name")).to_have_text(["model-*-of-*.safetensors", "optimizer.safetensors"])
    bars = page.locator(".chart summary:has(i)").evaluate_all("""all => all.map(e => [
        Number(e.querySelector('data').value), e.querySelector('i').offsetWidth, e.querySelector('.track').clientWidth
    ])""")
    changes, widths, tracks = zip(*bars, strict=True)
    assert changes[:3] == pytest.approx([0.05, 0.04, 0.01], rel=1e-3)
    assert len(set(tracks)) == 1
    assert widths[:3] == pytest.approx([tracks[0], 0.8 * tracks[0], 0.2 * tracks[0]], abs=2)
    assert min(changes[3:]) > 1
    assert max(widths[3:]) == pytest.approx(tracks[0], abs=2)


def test_a_comparison_says_what_diff_says(show, pair):
    page = show(pair)
    open_measured(page, "?from=a&to=b")
    expect(page.locator("#not-finite li")).to_have_text("layers.5.experts.150.w: 64 not finite")
    printed = pair.run("diff", "a", "b")
    layers = page.locator(".chart details")
    for n, remark, tensor, says in (
        (2, "1 tensor float16 -> float32", "layers.2.w", "float16 -> float32"),
        (3, "1 tensor renamed", "layers.3.new", "was layers.3.w"),
        (5, "1 tensor not finite", "layers.5.experts.150.w", "64 not finite"),
    ):
        layers.nth(n).locator("summary").click()
        expect(layers.nth(n).locator("summary small")).to_have_text(remark)
        expect(layers.nth(n).locator("tbody th").first).to_have_text(tensor)
        expect(layers.nth(n).locator("tbody td").first).to_contain_text(says)
        assert re.search(f" {tensor} .*{says}", printed)
    expect(page.locator("summary:has(data:text-is('same')) .name")).to_have_text("layers.4")
    photograph(page, "remarks", whole=False)


def is_styled(page: Page) -> bool:
    return page.evaluate("getComputedStyle(document.body).margin == '0px' && document.images[0].naturalWidth > 0")


def test_a_mistyped_name_keeps_the_form(show, pair):
    page = show(pair)
    open_model(page, "b")
    page.get_by_label("Model to compare with").fill("aa")
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_role("alert")).to_contain_text("no model “aa”")
    photograph(page, "mistyped")
    assert is_styled(page)
    expect(page.get_by_label("First model")).to_have_value("aa")
    page.get_by_label("First model").fill(" a ")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#layers")).to_be_visible()


def test_an_old_link_leads_on(show, fs, tmp_path):
    for n in 1, 2:
        fs.add(save({"w": noise(n, 8)}, tmp_path / str(n)), "old")
    second, first = (version["id"][:12] for version in fs.json("log", "old"))
    fs.run("rm", f"old@{first}")
    fs.run("mv", "old", "new")
    page = show(fs)
    for ref, says in (
        (f"old@{second}", f"“old@{second}” is in the store under another name"),
        (f"new@{first}", f"“new” has no version {first}"),
        ("new@main", "“new@main” needs eight or more digits"),
    ):
        open_model(page, ref)
        assert says in page.inner_text("main")  # as it is shown, so with any capital that a style gives it
        photograph(page, "old-link")
        page.locator("main a.name").click()
        expect(page.locator("h1")).to_have_text("new")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_wrong_token(browser, screen, pair, tmp_path):
    (tmp_path / "token").write_text("right")
    wrong = {"username": "me", "password": "wrong"}
    with (
        serve(pair.store, "--token-file", tmp_path / "token") as url,
        visit(browser, url, viewport=screen, http_credentials=wrong) as page,
    ):
        page.goto("/views/?model=a")
        expect(page.locator("h1")).to_have_text("The token is missing or wrong")
        photograph(page, "wrong-token")
        assert is_styled(page)
        page.set_extra_http_headers({"Authorization": "Bearer right"})
        page.get_by_role("link", name="Sign in again").click()
        expect(page.locator("h1")).to_have_text("a")


def test_names_in_other_scripts(show, fs, tmp_path):
    persian, accented = "مدل\u200cها", unicodedata.normalize("NFD", "modèle")  # noqa: RUF001
    source = save({"w": noise(1, 8)}, tmp_path / "m")
    for name in persian, accented, "ll\u200cama":
        fs.add(source, name)
    page = show(fs)
    for words, want in (persian, persian), ("مدلها", persian), ("MODÈLE", accented), ("llama", "ll\\u200cama"):
        assert search(page, words) == [want]
    open_model(page, "modèle")
    assert page.locator("h1").text_content() == accented
