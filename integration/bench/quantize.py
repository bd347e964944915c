"""Quantize the matrices of BERT models with llama-quantize, each file to one type.

usage: quantize.py DIR TYPES MODEL_DIR...

Writes DIR/MODEL/f16.gguf, and DIR/MODEL/TYPE.gguf for each of the comma-separated types.
The importance matrix is random, so that the quantizers do not round as they do without one.
"""

import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

LAYERS = 12


def matrices_of(model: Path) -> dict[str, NDArray[np.float16]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, LAYERS)
    return {
        names[name.removeprefix("bert.").removesuffix(".weight")] + ".weight": weight.astype(np.float16)
        for name, weight in load_file(model / "model.safetensors").items()
        if ".encoder." in name and weight.ndim == 2
    }


def write_gguf(path: Path, matrices: dict[str, NDArray[np.float16]]) -> None:
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_block_count(LAYERS)
    writer.add_context_length(512)
    writer.add_embedding_length(768)
    writer.add_feed_forward_length(3072)
    writer.add_head_count(12)
    writer.add_layer_norm_eps(1e-12)
    for name, matrix in matrices.items():
        writer.add_tensor(name, matrix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_importance(path: Path, matrices: dict[str, NDArray[np.float16]]) -> None:
    random = np.random.default_rng(1)
    with path.open("wb") as file:
        file.write(struct.pack("<i", len(matrices)))
        for name, matrix in matrices.items():
            calls, columns = 1, matrix.shape[1]
            file.write(struct.pack("<i", len(name)) + name.encode() + struct.pack("<ii", calls, columns))
            file.write(np.array(random.lognormal(size=columns), "<f4").tobytes())


if __name__ == "__main__":
    for model in map(Path, sys.argv[3:]):
        folder, matrices = Path(sys.argv[1], model.name), matrices_of(model)
        folder.mkdir(parents=True)
        full, importance = folder / "f16.gguf", folder / "importance.dat"
        write_gguf(full, matrices)
        write_importance(importance, matrices)
        for kind in sys.argv[2].split(","):
            target = folder / f"{kind}.gguf"
            subprocess.run(["llama-quantize", "--pure", "--imatrix", importance, full, target, kind], check=True)
