"""Save one f32 model in other types and containers, each in a directory of its own.

usage: derive.py MODEL_DIR DIR
"""

import sys
import tarfile
from pathlib import Path

import flax.serialization
import h5py
import safetensors.numpy
import safetensors.torch
import torch


def place(folder: str, name: str) -> Path:
    path = Path(sys.argv[2], folder, name)
    path.parent.mkdir(parents=True)
    return path


if __name__ == "__main__":
    original = Path(sys.argv[1], "model.safetensors")
    tensors = safetensors.torch.load_file(original)
    for folder, dtype in {"bf16": torch.bfloat16, "f16": torch.float16}.items():
        cast = {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
        safetensors.torch.save_file(cast, place(folder, "model.safetensors"))

    arrays = safetensors.numpy.load_file(original)
    place("flax", "flax_model.msgpack").write_bytes(flax.serialization.to_bytes(arrays))
    with h5py.File(place("keras", "model.weights.h5"), "w") as keras:
        for name, array in arrays.items():
            keras.create_dataset(f"layers/{name}/vars/0", data=array)
    with tarfile.open(place("tar", "model.tar"), "w") as archive:
        archive.add(original, original.name)
