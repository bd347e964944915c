import hashlib
import json

import numpy as np
import pytest

from compare import assert_same_tree
from harness import shared


def generated_weights(rng, record):
    """Quantized values are noise; scales are small positive floats."""
    if record["dtype"] == "float16":
        return (rng.random(record["nbytes"] // 2, np.float32) * 0.02).astype(np.float16).tobytes()
    return rng.bytes(record["nbytes"])


def write_llama(directory, sampled):
    """Fills the shards of Llama 2 7B's real manifest, or a few of them, with generated weights."""
    manifest = json.loads(shared("samples/tvm/llama-2-7b-q4f16_1.ndarray-cache.json").read_bytes())
    rng = np.random.default_rng(1)
    if sampled:
        chosen = rng.choice(len(manifest["records"]), 8, replace=False)
        manifest["records"] = [manifest["records"][i] for i in sorted(chosen)]
    for shard in manifest["records"]:
        data = b"".join(generated_weights(rng, record) for record in shard["records"])
        shard["md5sum"] = hashlib.md5(data).hexdigest()
        (directory / shard["dataPath"]).write_bytes(data)
    (directory / "ndarray-cache.json").write_text(json.dumps(manifest, indent=4))
    return manifest["records"]


@pytest.mark.parametrize("sampled", [True, pytest.param(False, marks=pytest.mark.soak)], ids=["sample", "whole"])
def test_llama_2_7b(tensorfs, source, sampled):
    shards = write_llama(source, sampled)
    size = sum(shard["nbytes"] for shard in shards) if sampled else 3_791_790_080
    assert sum(path.stat().st_size for path in source.glob("*.bin")) == size

    assert_same_tree(tensorfs.add(source, "llama"), source)
    view = tensorfs.mount / "tvm/llama"
    for name in ["ndarray-cache.json", "tensor-cache.json"]:
        assert (view / name).read_bytes() == (source / "ndarray-cache.json").read_bytes()
    for shard in shards:
        assert hashlib.md5((view / shard["dataPath"]).read_bytes()).hexdigest() == shard["md5sum"]
