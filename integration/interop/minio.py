"""A real MinIO over HTTPS on loopback, for tests."""

import os
import shutil
import ssl
import subprocess
import time
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

import pytest

from harness import run
from seaweedfs import BUCKET, KEY, SECRET, free_ports
from seaweedfs import PREFIX as SEAWEEDFS_PREFIX

PACKAGE = "minio-server=2025.01.20.14.49.07"
PREFIX = SEAWEEDFS_PREFIX.with_name(PACKAGE.replace("=", "-"))
REGION = "eu-test-1"


def install() -> None:
    if (PREFIX / "bin/minio").exists():
        return
    if not shutil.which("micromamba"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("micromamba is missing")
    run("micromamba", "create", "--yes", "--prefix", PREFIX, "--channel", "conda-forge", PACKAGE)


class MinIO:
    """Has a certificate of its own, which clients must be given."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.certificate = directory / "certs/public.crt"
        (self.port,) = free_ports(1)
        (directory / "data" / BUCKET).mkdir(parents=True)
        self.certificate.parent.mkdir()
        files = ["-out", str(self.certificate), "-keyout", str(self.certificate.with_name("private.key"))]
        names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", *files, *names)

    def url(self, prefix: str, region: str = REGION) -> str:
        return f"s3://{BUCKET}/{prefix}?endpoint=https://127.0.0.1:{self.port}&region={region}"

    def start(self) -> None:
        """Returns once the server takes writes."""
        command = [str(PREFIX / "bin/minio"), "server", "data", "--certs-dir=certs", f"--address=127.0.0.1:{self.port}"]
        environment = {
            "HOME": str(self.directory),
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_SITE_REGION": REGION,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # or it would ask its makers for news
            "MINIO_CALLHOME_ENABLE": "off",
        }
        log = self.directory / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, "--quiet"], cwd=self.directory, env=environment, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"MinIO did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.2)

    def is_ready(self) -> bool:
        context = ssl.create_default_context(cafile=self.certificate)
        connection = HTTPSConnection("127.0.0.1", self.port, timeout=10, context=context)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
