"""Push, pull and the lazy mount against a real S3 server."""

import errno
import os
import random
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import torch
from safetensors.torch import save_file

from compare import assert_same_tree
from harness import BINARY, SMOLLM, Tensorfs, run, shared, tree_size
from logits import logits_digest
from seaweedfs import BUCKET, SeaweedFS, can_install

MIB = 1 << 20
STATED_SECONDS_TO_EIO = 20

pytestmark = pytest.mark.usefixtures("only_local_aws")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not can_install():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("micromamba is missing")
    server = SeaweedFS(tmp_path_factory.mktemp("seaweedfs"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def prefix(tmp_path):
    return f"team/{tmp_path.name}"


@pytest.fixture
def url(s3, prefix):
    return s3.url(prefix)


@pytest.fixture
def machine(tmp_path):
    return lambda name: Tensorfs(store=tmp_path / name, mount=tmp_path / f"{name}-mnt")


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    path = tmp_path_factory.mktemp("family")
    run(sys.executable, shared("make-family"), path, "32")
    return path


@contextmanager
def mounted(fs, *flags):
    fs.run("mount", fs.mount, "--daemon", *flags)
    try:
        yield fs.mount
    finally:
        run("fusermount3", "-uz", fs.mount)


def holding(fs, family, *names):
    for name in names:
        fs.run("add", family / name, name)
    return fs


def ids(fs):
    return {model["name"]: model["id"] for model in fs.json("ls")}


def fail(fs, *arguments):
    done = subprocess.run([BINARY, "--store", fs.store, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done
    return done.stderr


def check_upkeep(url, machine, source):
    """Merges, removes and collects, which need a server's deletions and its objects' times."""
    fs = machine("keeper")
    for step in range(12):
        (source / "noise").write_bytes(random.Random(step).randbytes(100_000))
        fs.run("add", source, f"run/{step}")
        fs.run("push", url)
    fs.run("rm", "--remote", url, "run/", "--keep-last", "1")
    assert fs.json("gc", "--remote", url)["deleted_packs"] == 0
    assert fs.json("gc", "--remote", url, "--grace", "0")["freed_bytes"] > 11 * 100_000
    assert fs.json("gc", "--remote", url)["waiting_bytes"] == 0
    assert fs.json("verify", "--remote", url)["damage"] == []
    assert [model["name"] for model in fs.json("ls", "--remote", url)] == ["run/11"]
    with mounted(machine("lazy"), "--remote", url) as lazy:
        assert_same_tree(lazy / "models/run/11", source)


def remote_size(s3, prefix):
    return sum(map(int, s3.rclone("lsf", "-R", "--files-only", "--format=s", f":s3:{BUCKET}/{prefix}").split()))


def test_family_goes_there_and_back(s3, prefix, url, machine, family):
    a, b, held = machine("a"), machine("b"), 0
    for name, most in {"base": 0.7, "resharded": 0.01, "tuned": 0.25, "tvm": 0.01}.items():
        sent = holding(a, family, name).json("push", url)["bytes"]
        before, held = held, remote_size(s3, prefix)
        print(f"{name}: {sent / tree_size(family / name):.2%}")
        assert sent <= held - before < most * tree_size(family / name)

    b.run("pull", url)

    assert ids(b) == ids(a)
    b.run("verify")
    with mounted(b) as mount:
        for name in ids(a):
            assert_same_tree(mount / "models" / name, family / name)


def test_opposite_bases(url, machine, family):
    a, b = holding(machine("a"), family, "base", "tuned"), machine("b")
    b.run("add", family / "tuned", "b/tuned")
    b.run("add", family / "base", "b/base")
    a.run("push", url, "tuned")
    b.run("push", url)
    a.run("push", url)
    for fs in (a, b, machine("c")):
        fs.run("pull", url)
        fs.run("gc")
        fs.run("verify")
        assert ids(fs) == ids(a)


def test_four_push_at_once(url, machine, family):
    pushers = [holding(machine(name), family, name) for name in ("base", "tuned", "partial", "tvm")]
    for fs in pushers:
        fs.run("tag", fs.store.name, "common")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda fs: fs.run("push", url), pushers))

    everything = machine("all")
    everything.run("pull", url)
    everything.run("verify")
    assert len(everything.json("log", "common")) == 4
    for fs in pushers:
        assert ids(everything)[fs.store.name] == ids(fs)[fs.store.name]
        fs.run("pull", url, "common")
        assert ids(fs)["common"] == ids(everything)["common"]


@pytest.mark.parametrize("harm", ["scratched", "cut", "missing"])
def test_damaged_pack(s3, prefix, url, machine, family, tmp_path, harm):
    a, b = holding(machine("a"), family, "base"), machine("b")
    a.run("push", url)
    packs = f":s3:{BUCKET}/{prefix}/packs"
    sizes = dict(line.split(";") for line in s3.rclone("lsf", "--format=ps", packs).split())
    pack, copy = f"{packs}/{max(sizes, key=lambda name: int(sizes[name]))}", tmp_path / "pack"
    with mounted(machine("lazy"), "--remote", url) as mount:
        s3.rclone("moveto", pack, copy)
        data = bytearray(copy.read_bytes())
        data[len(data) // 2] ^= 1
        copy.write_bytes(data if harm == "scratched" else data[: len(data) // 2])
        if harm != "missing":
            s3.rclone("copyto", copy, pack)
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            (mount / "models/base/model.safetensors").read_bytes()

    assert pack.rpartition("/")[2] in fail(b, "pull", url)
    assert ids(b) == {}


def test_mistakes_get_one_line(s3, url, machine, monkeypatch):
    fs = machine("a")

    def says(location, words):
        message = fail(fs, "pull", location)
        assert words in message
        assert message.count("\n") == 1

    says(url, "holds no tensorfs remote")
    says(s3.url("x", bucket="absent"), "no such bucket")
    with socket.socket() as ours:  # bound, so nobody else's, and not listening
        ours.bind(("127.0.0.1", 0))
        says(f"s3://{BUCKET}?endpoint=http://127.0.0.1:{ours.getsockname()[1]}", "check the endpoint")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    says(url, "access is denied (SignatureDoesNotMatch)")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "")
    says(url, "no usable AWS credentials")


@contextmanager
def counting_proxy(s3, prefix):
    """Yields a URL, and a list of the sizes of what the server has sent through it."""
    sizes: list[int] = []

    def copy(source, sink, seen):
        with suppress(OSError):
            while data := source.recv(MIB):
                seen.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", s3.ports["-s3.port"])) as server:
                threading.Thread(target=copy, args=(self.request, server, []), daemon=True).start()
                copy(server, self.request, sizes)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"s3://{BUCKET}/{prefix}?endpoint=http://127.0.0.1:{proxy.server_address[1]}", sizes
        proxy.shutdown()


def digest_of_tensor(model, name):
    """Maps the file as safetensors does. A page fault in this process would stop the proxy's threads."""
    script = """
import hashlib, json, mmap, sys
with open(sys.argv[1], "rb") as file:
    data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
length = int.from_bytes(data[:8], "little")
start, end = json.loads(bytes(data[8 : 8 + length]))[sys.argv[2]]["data_offsets"]
print(hashlib.sha256(data[8 + length :][start:end]).hexdigest())
"""
    return run(sys.executable, "-c", script, model / "model.safetensors", name)


def test_lazy_mount_of_a_real_model(s3, prefix, url, machine, smollm, monkeypatch):
    a = machine("a")
    a.run("add", smollm, SMOLLM)
    a.run("push", url)
    monkeypatch.setenv("GOMAXPROCS", "32")  # read-ahead must not grow with the machine

    size_of = {tensor["name"]: tensor["bytes"] for tensor in a.json("inspect", SMOLLM)["tensors"]}
    for part in ("layers.1.input_layernorm", "layers.15.mlp.up_proj", "embed_tokens"):
        name = f"model.{part}.weight"
        with counting_proxy(s3, prefix) as (proxied, sizes), mounted(machine(part), "--remote", proxied) as mount:
            assert digest_of_tensor(mount / "models" / SMOLLM, name) == digest_of_tensor(smollm, name)
            time.sleep(2)  # for read-ahead to end
        print(f"{name}: {size_of[name] / MIB:.1f} MiB fetched {sum(sizes) / MIB:.1f} MiB")
        assert sum(sizes) <= size_of[name] + 16 * MIB

    with mounted(machine("lazy"), "--remote", url) as mount:
        assert logits_digest(mount / "models" / SMOLLM) == logits_digest(smollm)


def test_one_tensor_that_does_not_compress(s3, prefix, url, machine, source):
    size = 20 * MIB + 12345
    save_file({name: torch.randint(256, (size,), dtype=torch.uint8) for name in "abc"}, source / "model.safetensors")
    a = machine("a")
    a.run("add", source, "m")
    a.run("push", url)
    with counting_proxy(s3, prefix) as (proxied, sizes), mounted(machine("lazy"), "--remote", proxied) as mount:
        assert digest_of_tensor(mount / "models/m", "b") == digest_of_tensor(source, "b")
        time.sleep(2)  # for read-ahead to end
    print(f"{size / MIB:.1f} MiB fetched {sum(sizes) / MIB:.1f} MiB")
    assert sum(sizes) <= size + 16 * MIB


@pytest.mark.parametrize("how", ["frozen", "killed"])
def test_server_stops_and_comes_back(s3, url, machine, family, how):
    holding(machine("a"), family, "base", "tuned").run("push", url)
    lazy, weights = machine("lazy"), "model.safetensors"
    with mounted(lazy, "--remote", url) as mount:
        assert_same_tree(mount / "models/base", family / "base")
        cached, other = (mount / "models" / name / weights for name in ("base", "tuned"))
        other.stat()
        s3.freeze() if how == "frozen" else s3.kill()
        try:
            with cached.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert_same_tree(cached.parent, family / "base")
            start = time.monotonic()
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                other.read_bytes()
            print(f"{how}: EIO after {time.monotonic() - start:.1f} s")
            assert time.monotonic() - start < STATED_SECONDS_TO_EIO
        finally:
            s3.process.send_signal(signal.SIGCONT) if how == "frozen" else s3.start()
        time.sleep(1)
        assert_same_tree(other.parent, family / "tuned")


def test_a_compile_on_one_mount_is_a_hit_on_another(url, machine):
    entry = "neuron/cache/neuronxcc-2.15.128.0+56dc5a86/MODULE_1234+ade7b014"
    files = {
        "model.hlo_module.pb": b"graph",
        "compile_flags.json": b"[]",
        "model.neff": os.urandom(MIB),
        "model.done": b"",
    }
    with mounted(machine("a"), "--remote", url, "--push") as a, mounted(machine("b"), "--remote", url, "--push") as b:
        assert not (b / entry).exists()
        (a / entry).mkdir(parents=True)
        for name, data in files.items():
            (a / entry / name).write_bytes(data)
        deadline = time.monotonic() + 120
        while not (b / entry / "model.done").exists():
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert {path.name: path.read_bytes() for path in (b / entry).iterdir()} == files


def test_upkeep(url, machine, source):
    check_upkeep(url, machine, source)
