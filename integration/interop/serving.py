"""Runs `tensorfs serve`, and a connection to it that breaks once, both on 127.0.0.1."""

import re
import select
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from harness import BINARY


@contextmanager
def serve(store: Path, *flags: str | Path) -> Iterator[str]:
    """Yields the server's URL."""
    command: list[str | Path] = [BINARY, "--store", store, "serve", "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            assert url, "the server did not start"
            yield url[0]
        finally:
            server.terminate()
    assert server.returncode == 0


def client_environment(url: str, home: Path) -> dict[str, str]:
    """The variables of a client whose cache is in home. As its proxy, the server refuses every other host."""
    return {
        **dict.fromkeys(["HF_ENDPOINT", "MODEL_ENDPOINT", "http_proxy", "https_proxy"], url),
        **dict.fromkeys(["HF_HUB_CACHE", "LLAMA_CACHE"], str(home / "hub")),
        **dict.fromkeys(["HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"], "1"),
        "no_proxy": "127.0.0.1",
        "HF_HOME": str(home),
        "HF_TOKEN": "",
    }


@contextmanager
def break_once(url: str, after: int) -> Iterator[tuple[str, bytearray]]:
    """Yields a URL that relays to url but hangs up once `after` bytes have come back, and all that clients sent."""
    requests, broken = bytearray(), threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            client, relayed = self.request, 0
            with socket.create_connection(("127.0.0.1", urlsplit(url).port or 0)) as server:
                while relayed < after or broken.is_set():
                    sender = select.select([client, server], [], [])[0][0]
                    if not (data := sender.recv(1 << 16)):
                        return
                    if sender is client:
                        requests.extend(data)
                        server.sendall(data)
                    else:
                        relayed += len(data)
                        client.sendall(data)
                broken.set()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}", requests
        finally:
            relay.shutdown()
