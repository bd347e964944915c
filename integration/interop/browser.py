"""Drives Debian's Chromium, at servers on 127.0.0.1 only, and makes small models for it to look at."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import Browser, Dialog, Locator, Page, ViewportSize, expect, sync_playwright
from safetensors.numpy import save_file

from harness import REPOSITORY

SCREENSHOTS = REPOSITORY / "bin/screenshots"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_MS = 120_000
DESKTOP, PHONE = ViewportSize(width=1180, height=900), ViewportSize(width=390, height=844)


def save(tensors: dict[str, np.ndarray], directory: Path) -> Path:
    directory.mkdir(parents=True)
    save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text("{}")
    return directory


def small_weights(seed: int) -> dict[str, np.ndarray]:
    return {"layers.0.weight": np.random.default_rng(seed).normal(0, 0.02, (600, 512)).astype(np.float32)}


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextmanager
def visit(browser: Browser, origin: str, **options: Any) -> Iterator[Page]:
    """Yields a new tab. It must meet no script error, dialog or breach of policy, and ask only origin for anything."""
    faults: list[str] = []

    def note_dialog(dialog: Dialog) -> None:
        faults.append(dialog.message)
        dialog.dismiss()

    options.setdefault("viewport", DESKTOP)
    with browser.new_context(base_url=origin, permissions=["clipboard-read", "clipboard-write"], **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", note_dialog)
        page.on("console", lambda line: faults.append(line.text) if "Content Security Policy" in line.text else None)
        page.on("request", lambda request: None if request.url.startswith(origin) else faults.append(request.url))
        yield page
    assert not faults


def open_measured(page: Page, query: str = "") -> None:
    """Opens a page, and waits for it to load again if its figures were not ready."""
    page.goto("/views/" + query)
    expect(page.locator("main:not(:has([data-measuring]))")).to_be_visible()
    page.wait_for_load_state()


def open_model(page: Page, ref: str) -> None:
    open_measured(page, "?" + urlencode({"model": ref}))


def names(page: Page) -> list[str]:
    page.wait_for_load_state()
    return page.locator("#models tbody th").all_text_contents()


def figures(within: Locator) -> dict[str, int]:
    """Returns the exact bytes behind the rounded figures."""
    read = "all => Object.fromEntries(all.map(e => [e.dataset.figure, Number(e.querySelector('data').value)]))"
    return within.locator("[data-figure]").evaluate_all(read)


def photograph(page: Page, name: str, whole: bool = True) -> None:
    """Saves a screenshot to look at. No page may be wider than its window."""
    page.screenshot(path=SCREENSHOTS / f"{name}-{page.evaluate('innerWidth')}.png", full_page=whole)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
