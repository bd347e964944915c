// Conveniences only: every page works without them.
"use strict";

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input")) {
    event.preventDefault();
    document.getElementById("search").focus();
  }
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Over plain HTTP, only a page from this machine has navigator.clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

// A comparison reads both models, which can take a minute.
for (const slow of document.querySelectorAll("[data-slow]")) {
  const label = slow.querySelector("button") ?? slow;
  const usual = label.textContent;
  slow.addEventListener(label === slow ? "click" : "submit", (event) => {
    if (!event.ctrlKey && !event.metaKey && !event.shiftKey) label.textContent = slow.dataset.slow;
  });
  addEventListener("pageshow", () => (label.textContent = usual));
}

async function showFiguresWhenMeasured(notice) {
  const measured = new URL(notice.dataset.measuring, location.origin + location.pathname);
  let response;
  // The pauses grow, so that an open tab does not keep a store that changes all the time being measured.
  for (let pause = 500; (response = await fetch(measured)).status === 202; pause *= 2) {
    await new Promise((resume) => setTimeout(resume, Math.min(pause, 60_000)));
  }
  if (!response.ok) return;
  if (document.activeElement.matches("input")) {
    notice.textContent = "The figures are ready. Load the page again to see them.";
  } else {
    location.reload();
  }
}

document.querySelectorAll("[data-measuring]").forEach(showFiguresWhenMeasured);
