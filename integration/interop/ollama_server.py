"""Ollama's server on a loopback port of its own, and its command line."""

import json
import os
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from adopted import wait_until
from harness import run
from seaweedfs import PREFIX, free_ports

# It has a prefix of its own, because it crashes with the libraries of llama.cpp.
VERSION = "0.24.0"
PROGRAM = PREFIX.with_name(f"ollama-{VERSION}") / "bin/ollama"


def install() -> None:
    if not PROGRAM.exists():
        package = f"ollama={VERSION}=cpu*"
        run("micromamba", "create", "--yes", "--prefix", PROGRAM.parents[1], "--channel", "conda-forge", package)


@dataclass(frozen=True)
class Ollama:
    home: Path
    port: int

    def environment(self) -> dict[str, str]:
        return {"HOME": str(self.home), "OLLAMA_HOST": f"127.0.0.1:{self.port}", "OLLAMA_NO_CLOUD": "1"}

    def run(self, *arguments: str | Path) -> str:
        return run(PROGRAM, *arguments, **self.environment())

    def create(self, name: str, modelfile: str) -> None:
        (self.home / "Modelfile").write_text(modelfile)
        self.run("create", name, "--file", self.home / "Modelfile")

    def names(self) -> list[str]:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/api/tags") as answer:
            return sorted(model["name"] for model in json.load(answer)["models"])


@contextmanager
def serve(models: Path, home: Path) -> Iterator[Ollama]:
    home.mkdir(exist_ok=True)
    ollama, log = Ollama(home, free_ports(1)[0]), home / "log"
    environment = os.environ | ollama.environment() | {"OLLAMA_MODELS": str(models), "OLLAMA_CONTEXT_LENGTH": "256"}
    with log.open("wb") as output:
        server = subprocess.Popen([PROGRAM, "serve"], env=environment, stdout=output, stderr=output)

    def listens() -> bool:
        assert server.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ollama.port)) == 0

    try:
        wait_until("Ollama listens", listens)
        yield ollama
    finally:
        server.terminate()  # It ends its runners first.
        server.wait()
