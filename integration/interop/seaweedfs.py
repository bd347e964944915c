"""A real S3 server on loopback, for tests. As a script it runs one for the benchmark, until its input ends."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from harness import run

PACKAGES = ("seaweedfs=4.18", "rclone=1.73.3")
PREFIX = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorfs" / "-".join(PACKAGES).replace("=", "-")
)
BUCKET = "models"
KEY, SECRET = "dummy", "dummy-secret"
# With these, no client reads the user's AWS settings or asks a cloud's metadata service.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_SESSION_TOKEN": "",
    "AWS_PROFILE": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
}


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class SeaweedFS:
    """Keeps its data and its ports from one start to the next."""

    def __init__(self, directory: Path) -> None:
        if not (PREFIX / "bin/weed").exists():
            run("micromamba", "create", "--yes", "--prefix", PREFIX, "--channel", "conda-forge", *PACKAGES)
        self.directory = directory
        flags = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self.ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['-s3.port']}"
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def url(self, prefix: str, bucket: str = BUCKET) -> str:
        return f"s3://{bucket}/{prefix}?endpoint={self.endpoint}"

    def rclone_environment(self) -> dict[str, str]:
        """Lets rclone reach the server as `:s3:`."""
        settings = {
            "PROVIDER": "SeaweedFS",
            "ENDPOINT": self.endpoint,
            "ACCESS_KEY_ID": KEY,
            "SECRET_ACCESS_KEY": SECRET,
        }
        return ENVIRONMENT | {"RCLONE_CONFIG": os.devnull} | {f"RCLONE_S3_{k}": v for k, v in settings.items()}

    def rclone(self, *arguments: str | Path) -> str:
        once = ("--retries=1", "--low-level-retries=1", "--timeout=20s")
        return run(PREFIX / "bin/rclone", *once, *arguments, **self.rclone_environment())

    def start(self) -> None:
        """Returns once an object can be written and read."""
        command = [str(PREFIX / "bin/weed"), "server", "-s3", "-dir=.", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += ["-volume.max=100", "-master.volumeSizeLimitMB=1000", "-volume.minFreeSpace=100MiB"]
        command += [f"{flag}={port}" for flag, port in self.ports.items()]
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, cwd=self.directory, env={"HOME": str(self.directory)}, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 180
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.5)

    def answers(self) -> bool:
        try:
            socket.create_connection(("127.0.0.1", self.ports["-s3.port"])).close()
            self.rclone("copyto", "--ignore-times", self.directory / "s3.json", f":s3:{BUCKET}/probe")
            return bool(self.rclone("cat", f":s3:{BUCKET}/probe"))
        except (OSError, AssertionError):
            return False

    def freeze(self) -> None:
        """Returns once every thread has stopped. Until the signal has been taken, the server still answers."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():  # It has no flag to put these elsewhere.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def can_install() -> bool:
    return (PREFIX / "bin/weed").exists() or shutil.which("micromamba") is not None


if __name__ == "__main__":
    server = SeaweedFS(Path(sys.argv[1]))
    server.start()
    try:
        environment = [f"{name}={value}" for name, value in server.rclone_environment().items()]
        found = {"URL": server.url("bench"), "Path": f":s3:{BUCKET}/bench", "Rclone": str(PREFIX / "bin/rclone")}
        print(json.dumps(found | {"Environment": environment}), flush=True)
        sys.stdin.read()
    finally:
        server.kill()
