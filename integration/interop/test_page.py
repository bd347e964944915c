"""A real browser goes through the page of `tensorfs serve`."""

import functools
import hashlib
import http.server
import json
import math
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import snapshot_download
from playwright.sync_api import Page, expect
from safetensors.numpy import load_file

from browser import figures, names, open_measured, photograph, save, small_weights, visit
from harness import BINARY, Tensorfs, run
from serving import serve

BASE = "distilbert/distilbert-base-uncased"
TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STEPS = ["run1/checkpoint-500", "run1/checkpoint-1000", "run1/checkpoint-1500"]
TOKEN = "token-of-this-test"


@pytest.fixture(scope="module")
def family(tmp_path_factory: pytest.TempPathFactory) -> Tensorfs:
    """A real model, its real fine-tune, a cast of that, and steps in which noise changes its upper layers."""
    top = tmp_path_factory.mktemp("family")
    fs = Tensorfs(top / "store", top / "mnt")
    for name in BASE, TUNED:
        source = Path(snapshot_download(name, allow_patterns=["config.json", "vocab.txt", "model.safetensors"]))
        fs.add(source, name)
    tensors = load_file(source / "model.safetensors")
    fs.add(
        save({name: t.astype(ml_dtypes.bfloat16) for name, t in tensors.items()}, top / "cast"), "serving/sst-2-bf16"
    )
    random = np.random.default_rng(1)
    for step in STEPS:
        for name, tensor in tensors.items():
            if ".layer.4." in name or ".layer.5." in name:
                tensors[name] = tensor * (1 + 1e-3 * random.standard_normal(tensor.shape, np.float32))
        fs.run("add", "--each", save(tensors, top / step))
        shutil.rmtree(top / step)
    return fs


@pytest.fixture(scope="module")
def served(family: Tensorfs) -> Iterator[str]:
    with serve(family.store) as url:
        yield url


@pytest.fixture
def page(browser, served: str) -> Iterator[Page]:
    with visit(browser, served) as tab:
        yield tab


@pytest.fixture
def empty(tmp_path: Path) -> Tensorfs:
    return Tensorfs(tmp_path / "store", tmp_path / "mnt")


def assert_among(shown: dict[str, int], printed: dict, count: int) -> None:
    assert len(shown) >= count
    assert shown == {key: printed[key] for key in shown}


def test_the_figures_of_the_page_du_status_and_related_agree(page, family):
    du, status = family.json("du"), family.json("status")["store"]
    open_measured(page)
    photograph(page, "overview", whole=False)
    totals = figures(page.locator("#total"))
    sums = {"disk": du["on_disk"], "saved": du["logical"] - du["on_disk"], "extra": du["on_disk"] - du["stored"]}
    assert_among(totals, du | du["saved"] | sums, 10)
    assert (status["plain"], status["stored"]) == (totals["logical"], totals["stored"])
    assert totals["logical"] == totals["stored"] + totals["dedup"] + totals["coding"] + totals["deltas"]
    assert min(totals["dedup"], totals["coding"], totals["deltas"]) > 10 << 20
    assert totals["disk"] == sum(p.stat().st_size for p in family.store.rglob("*") if p.is_file())

    models = {model["name"]: model for model in du["models"]}
    assert sorted(names(page)) == sorted(models)
    for row in page.locator("#models tbody tr").all():
        assert_among(figures(row), models[row.locator("th").inner_text()], 4)
    tiles = page.locator(".treemap li").all()
    portions = [models[tile.locator(".name").text_content() or ""]["portion"] for tile in tiles]
    area = "e => e.offsetWidth * e.offsetHeight / e.parentNode.offsetWidth / e.parentNode.offsetHeight"
    assert [tile.evaluate(area) for tile in tiles] == pytest.approx([p / sum(portions) for p in portions], abs=0.01)
    assert sum(portions) > 0.99 * du["stored"]

    open_measured(page, "?under=run1/")
    assert_among(figures(page.locator("#total")), family.json("du", "run1/")["total"], 4)

    related = {name: {r["name"]: r for r in family.json("related", name)} for name in models}
    assert related[TUNED][BASE]["leans_on"] > 0
    for name, relations in related.items():
        open_measured(page, "?" + urlencode({"model": name}))
        assert_among(figures(page.locator("#total")), models[name], 4)
        rows = page.locator("#relations tbody tr").all()
        others = [row.locator("th").inner_text() for row in rows]
        closeness = {other: r["shares"] + r["leans_on"] + r["base_for"] for other, r in relations.items()}
        assert [closeness[other] for other in others] == list(closeness.values())
        for row, other in zip(rows, others, strict=True):
            relation = relations[other]
            assert_among(figures(row), relation, 4)
            assert relation["leans_on"] == related[other][name]["base_for"]
            assert relation["common"] <= models[name]["shared"] + models[name]["exclusive"]


def test_search_and_sort_by_keyboard(page, family):
    open_measured(page)
    assert names(page) == [model["name"] for model in family.json("du", "--sort", "takes")["models"]]
    page.keyboard.press("/")
    page.keyboard.type("CHECK run1")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for order in STEPS, STEPS[::-1]:
        tab_to(page, "Name")
        assert names(page) == order
    tab_to(page, STEPS[0])
    expect(page.locator("h1")).to_have_text(STEPS[0])


def tab_to(page: Page, text: str) -> None:
    """Follows the next link with that text, without a mouse."""
    page.wait_for_load_state()
    for _ in range(50):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == text:
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"Tab does not reach {text}")


def test_a_model(page, family):
    open_measured(page, "?" + urlencode({"model": TUNED}))
    photograph(page, "model")
    under_base = page.locator(f'.family li:has(> div > a:text-is("{BASE}")) > ul > li > div > a')
    assert TUNED in under_base.all_text_contents()
    expect(page.locator("#views")).to_contain_text("/views/tvm")

    original = Path(snapshot_download(TUNED, allow_patterns=["config.json"])) / "config.json"
    with page.expect_download() as download:
        page.get_by_role("link", name="config.json").click()
    assert Path(download.value.path()).read_bytes() == original.read_bytes()

    tensors = family.json("inspect", TUNED)["tensors"]
    expect(page.locator("#tensors .pager")).to_contain_text(f"1–25 of {len(tensors)}")  # noqa: RUF001
    page.get_by_label("Filter tensors").fill("word_embeddings")
    page.get_by_label("Filter tensors").press("Enter")
    expect(page.locator("#tensors tbody tr")).to_have_count(1)
    expect(page.locator("#tensors tbody tr")).to_contain_text("30522 × 768")  # noqa: RUF001


def test_two_models_compared(page, family):
    open_measured(page, "?" + urlencode({"model": STEPS[0]}))
    page.get_by_label("Model to compare with").fill(TUNED)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#layers summary:has(i) .name")).to_have_text(
        [f"distilbert.transformer.layer.{n}" for n in (4, 5)]
    )
    layer = [t for t in family.json("diff", TUNED, STEPS[0])["tensors"] if ".layer.5." in t["name"]]
    want = math.sqrt(sum(t["floats"]["relative"] ** 2 * t["bytes"] for t in layer) / sum(t["bytes"] for t in layer))
    shown = page.locator("#layers summary", has_text="layer.5").locator("data").get_attribute("value")
    assert float(shown or "") == pytest.approx(want) == pytest.approx(1e-3, rel=0.05)

    page.goto("/views/?" + urlencode({"from": BASE, "to": TUNED}))
    page.locator("#layers summary", has_text="layer.5").press("Enter")
    expect(page.get_by_text("layer.5.ffn.lin1.weight")).to_be_visible()
    photograph(page, "compare")


def test_dark_mode_and_a_narrow_screen(browser, served):
    queries = {"overview": {}, "model": {"model": TUNED}, "compare": {"from": BASE, "to": TUNED}}
    with visit(browser, served, color_scheme="dark", viewport={"width": 360, "height": 740}) as page:
        for name, query in queries.items():
            open_measured(page, "?" + urlencode(query))
            photograph(page, name + "-narrow-dark")
            paper, ink = page.evaluate("""['backgroundColor', 'color'].map(
                key => Number(getComputedStyle(document.body)[key].match(/\\d+/)[0]))""")
            assert paper < 64 < 192 < ink


HOSTILE = [
    "<img src=x onerror=alert(1)>/</script><script>alert(2)</script>",
    "\"'><svg onload=alert(3)>&amp; $(touch made) `touch made`",
    "javascript:alert(4)?a=b&model=c#d%2F+ \\",
    "api/models/{{.Name}}",
    "--help",
    "w" * 255,
    "gpj.\u202eexe\nnext\x1b[2J",
]
ESCAPES = str.maketrans({"\u202e": "\\u202e", "\n": "\\n", "\x1b": "\\x1b"})


def test_hostile_names_stay_text(browser, empty, tmp_path):
    hostile_file, hostile_tensor = "<b>#?%41 \"'.html", "</td><script>alert(5)</script>.0.<i>"
    weights = small_weights(1)["layers.0.weight"]
    for i, name in enumerate(HOSTILE):
        source = save({hostile_tensor: weights * (1 + i / 1000), "same": weights}, tmp_path / f"source-{i}")
        (source / hostile_file).write_text(f"<script>alert({i})</script>")
        empty.run("add", "--", source, name)
    with serve(empty.store) as url, visit(browser, url, viewport={"width": 700, "height": 900}) as page:
        for i, name in enumerate(HOSTILE):
            open_measured(page)
            page.locator("#models").get_by_role("link", name=name.translate(ESCAPES), exact=True).click()
            expect(page.locator("h1")).to_have_text(name.translate(ESCAPES))
            expect(page.locator("#tensors tbody th").first).to_have_text(hostile_tensor)
            expect(page.locator("main :is(script, img, svg, b:not(.gauge b))")).to_have_count(0)
            with page.expect_download() as download:
                page.get_by_role("link", name=hostile_file).click()
            assert Path(download.value.path()).read_text() == f"<script>alert({i})</script>"

            work = tmp_path / f"work-{i}"
            work.mkdir()
            line, path = page.locator("#export code").inner_text(), f"{BINARY.parent}:{os.environ['PATH']}"
            run("env", "-C", work, "bash", "-ec", line, PATH=path)
            (out,) = work.iterdir()
            assert (out / hostile_file).read_text() == f"<script>alert({i})</script>"
        photograph(page, "hostile-model")
        page.locator("#relations").get_by_role("link", name="Compare").first.click()
        expect(page.locator("#layers summary .name").first).to_have_text("</td><script>alert(5)</script>.0")
        for key in "q", "under", "model", "sort", "from":
            open_measured(page, "?" + urlencode({key: '"><img src=x onerror=alert(6)>/'}))
            expect(page.locator("main img")).to_have_count(0)
        open_measured(page)
        photograph(page, "hostile-overview")


def test_a_browser_gives_the_token(browser, empty, tmp_path):
    empty.add(save(small_weights(1), tmp_path / "m"), "private-model")
    (tmp_path / "token").write_text(TOKEN)
    with serve(empty.store, "--token-file", tmp_path / "token") as url:
        with visit(browser, url, http_credentials={"username": "me", "password": "wrong"}) as page:
            response = page.goto("/views/")
            assert response
            assert response.status == 401
            assert "private-model" not in page.content()
        with visit(browser, url, http_credentials={"username": "me", "password": TOKEN}) as page:
            page.goto("/")
            page.locator("#models").get_by_role("link", name="private-model").click()
            with page.expect_download() as download:
                page.get_by_role("link", name="config.json").click()
            assert Path(download.value.path()).read_text() == "{}"
            assert TOKEN not in page.content() + page.url


def test_an_empty_store_that_fills(browser, empty, tmp_path):
    with serve(empty.store) as url, visit(browser, url) as page:
        open_measured(page)
        expect(page.locator("h1")).to_have_text("The store is empty")
        photograph(page, "empty")
        assert not empty.store.exists()
        for seed in 1, 2:
            empty.add(save(small_weights(seed), tmp_path / str(seed)), "m")
        page.reload()
        page.locator("#models").get_by_role("link", name="m", exact=True).click()
        page.get_by_role("link", name="What changed").click()
        expect(page.locator("#total")).to_contain_text("1 tensor changed")


def test_only_the_owner_sees_an_adopted_folder(browser, empty, tmp_path):
    folder = tmp_path / "closed/secret-project"
    empty.add(save(small_weights(1), folder / "secret-model"), "m")
    folder.parent.chmod(0o700)
    empty.run("adopt", folder, "--settle", "0s", "--no-service")
    try:
        (du,) = empty.json("du")["folders"]
        assert [r["name"] for r in empty.json("related", "m")] == ["secret-project/secret-model"]
        with serve(empty.store) as url, visit(browser, url) as page:
            open_measured(page)
            photograph(page, "folder")
            assert_among(figures(page.locator("#folders")), du, 4)
            assert sorted(names(page)) == ["m", "secret-project/secret-model"]
        with serve(empty.store, "--allow-anyone") as url, visit(browser, url) as page:
            open_measured(page)
            expect(page.locator("#folders")).to_have_count(0)
            assert "secret" not in page.content()
            open_measured(page, "?model=m")
            assert "secret" not in page.content()
            expect(page.locator("#relations a")).to_have_count(0)
    finally:
        empty.run("release", folder)


FETCH_SHARDS = """async ([model, token]) => {
    const get = (path) => fetch(model + path, {headers: {Authorization: "Bearer " + token}});
    const manifest = await (await get("ndarray-cache.json")).json();
    const shard = await get(manifest.records[0].dataPath);
    const sum = new Uint8Array(await crypto.subtle.digest("SHA-256", await shard.arrayBuffer()));
    return {manifest, etag: shard.headers.get("ETag"), sum: [...sum]};
}"""


@pytest.fixture
def other_origin(tmp_path: Path) -> Iterator[str]:
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_another_origin_reads_a_tvm_view_only_if_allowed(browser, empty, other_origin, tmp_path):
    empty.add(save(small_weights(1), tmp_path / "m"), "m")
    empty.run("export", "m", tmp_path / "tvm", "--as", "tvm")
    token_file = tmp_path / "token"
    token_file.write_text(TOKEN)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(other_origin)
        with serve(empty.store, "--token-file", token_file, "--allow-origin", other_origin) as url:
            read = page.evaluate(FETCH_SHARDS, [url + "/views/tvm/m/resolve/main/", TOKEN])
        assert read["manifest"] == json.loads((tmp_path / "tvm/ndarray-cache.json").read_text())
        assert bytes(read["sum"]) == hashlib.sha256((tmp_path / "tvm/params_shard_0.bin").read_bytes()).digest()
        assert read["etag"]
        with serve(empty.store, "--token-file", token_file) as url, pytest.raises(Exception, match="Failed to fetch"):
            page.evaluate(FETCH_SHARDS, [url + "/views/tvm/m/resolve/main/", TOKEN])
