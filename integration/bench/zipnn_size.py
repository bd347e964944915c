"""Print the bytes that ZipNN needs for some models: each alone, with deltas, and with deltas in a chain.

usage: zipnn_size.py MODEL_DIR...

ZipNN finds no base by itself. Here each tensor is given its namesake in the first model, or for a chain in the one
before, and the smaller of the two encodings counts. Headers and manifests are not counted.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from zipnn import ZipNN


def tensors(folder: Path) -> Iterator[tuple[str, torch.Tensor]]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".safetensors":
            yield from ((name.removeprefix("model."), tensor) for name, tensor in load_file(path).items())
        elif path.name == "optimizer.pt":
            for number, state in torch.load(path)["state"].items():
                yield from ((f"{number}.{name}", tensor) for name, tensor in state.items())
        elif path.name == "ndarray-cache.json":
            for shard in json.loads(path.read_text())["records"]:
                data = bytearray((folder / shard["dataPath"]).read_bytes())
                for r in shard["records"]:
                    count, offset = r["nbytes"] // 2, r["byteOffset"]
                    yield r["name"], torch.frombuffer(data, dtype=torch.bfloat16, count=count, offset=offset)


def raw(tensor: torch.Tensor) -> bytearray:
    """A copy, since ZipNN reorders bits in place."""
    return bytearray(tensor.flatten().view(torch.uint8).numpy())


def delta_size(tensor: torch.Tensor, base: torch.Tensor | None) -> int:
    if base is None:
        return tensor.nbytes
    coder = ZipNN(bytearray_dtype=str(tensor.dtype).removeprefix("torch."), delta_compressed_type="byte")
    return len(coder.compress(raw(tensor), delta_second_data=raw(base)))


def sizes(folders: list[Path]) -> tuple[int, int, int]:
    first: dict[str, torch.Tensor] = {}
    previous: dict[str, torch.Tensor] = {}
    alone_total = delta_total = chained_total = 0
    for folder in folders:
        current = dict(tensors(folder))
        for name, tensor in current.items():
            dtype = str(tensor.dtype).removeprefix("torch.")
            alone = min(tensor.nbytes, len(ZipNN(bytearray_dtype=dtype).compress(raw(tensor))))
            alone_total += alone
            delta_total += min(alone, delta_size(tensor, first.get(name)))
            chained_total += min(alone, delta_size(tensor, previous.get(name)))
        first, previous = first or current, current
    return alone_total, delta_total, chained_total


if __name__ == "__main__":
    print(*sizes([Path(arg) for arg in sys.argv[1:]]))
