"""Holds each table of element types against the list of the installed package."""

import ctypes
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors
import torch
import tvm_ffi
from tvm.contrib import tvmjs

from harness import BINARY

VALUES = 512


def inspect(path):
    """Returns the tensors by name, and the damage."""
    command: list[str | Path] = [BINARY, "--store", path.with_name("store"), "inspect", path, "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return {tensor["name"]: tensor for tensor in report["tensors"]}, report["damage"]


def test_ggml(source):
    library = ctypes.CDLL(str(Path(sys.base_prefix) / "lib/libggml-base.so"))
    library.ggml_row_size.argtypes, library.ggml_row_size.restype = [ctypes.c_int, ctypes.c_int64], ctypes.c_size_t
    sizes = {}
    for kind in gguf.GGMLQuantizationType:
        header = b"GGUF" + struct.pack("<IQQQ", 3, 1, 0, len(kind.name)) + kind.name.encode()
        header += struct.pack("<IQIQ", 1, VALUES, kind, 0)
        (source / kind.name).write_bytes(header + bytes(-len(header) % 32 + 9 * VALUES))
        sizes[kind.name] = library.ggml_row_size(kind, VALUES)

    tensors, _ = inspect(source)
    assert {name: tensor["bytes"] for name, tensor in tensors.items()} == sizes
    assert all(tensor["dtype"] == name for name, tensor in tensors.items() if tensor["encoding"] != "plain")


def safetensors_file(dtype, size):
    header = json.dumps({"w": {"dtype": dtype, "shape": [8], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


def test_safetensors(source):
    with pytest.raises(safetensors.SafetensorError) as refusal:
        safetensors.deserialize(safetensors_file("?", 0))
    dtypes = re.findall(r"`(\w+)`", str(refusal.value))
    accepted = set()
    for dtype in dtypes:
        for size in (4, 6, 8, 16, 32, 64):
            content = safetensors_file(dtype, size)
            (source / f"{dtype}-{size}").write_bytes(content)
            try:
                safetensors.deserialize(content)
            except safetensors.SafetensorError:
                continue
            accepted.add(f"{dtype}-{size}")

    command: list[str | Path] = [BINARY, "--store", source.with_name("store"), "inspect", source, "--json"]
    files = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["files"]
    assert len(accepted) == len(dtypes) > 20
    assert {file["path"] for file in files if "format" in file} == accepted


def test_torch(source):
    dtypes = torch.storage._new_dtypes() | torch.storage._dtype_to_storage_type_map().keys()
    # Half of a storage, so that its size tells whether the width is known.
    views = {
        str(dtype).removeprefix("torch."): torch.zeros(VALUES, dtype=torch.uint8).view(dtype)[:8]
        for dtype in dtypes
        if not str(dtype).startswith("torch.q")
    }
    torch.save(views, source / "m.pt")

    tensors, _ = inspect(source)
    assert {name: (t["dtype"], t["bytes"]) for name, t in tensors.items()} == {
        name: (name, view.nbytes) for name, view in views.items()
    }


def test_onnx(source):
    arrays = {
        name: np.zeros(VALUES + 1, onnx.helper.tensor_dtype_to_np_dtype(number))
        for name, number in onnx.TensorProto.DataType.items()
        if name not in ("UNDEFINED", "STRING")
    }
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    want = {tensor.name: (arrays[tensor.name].dtype.name, len(tensor.raw_data)) for tensor in initializers}
    for tensor in initializers:  # Without a stated length, only the type gives the size.
        (source / tensor.name).write_bytes(tensor.raw_data + bytes(9))
        onnx.external_data_helper.set_external_data(tensor, tensor.name)
        tensor.ClearField("raw_data")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], initializers))
    (source / "m.onnx").write_bytes(model.SerializeToString())

    tensors, _ = inspect(source)
    assert {name: (tensor["dtype"], tensor["bytes"]) for name, tensor in tensors.items()} == want


def test_tvm(source):
    dtypes = [value for value in vars(tvm_ffi._dtype).values() if isinstance(value, tvm_ffi.dtype)]
    whole = [str(dtype) for dtype in dtypes if dtype.bits % 8 == 0 and "complex" not in dtype]
    assert len(whole) > 20
    for name in whole:
        array = np.zeros(VALUES, getattr(ml_dtypes, name, name))
        tvmjs.dump_tensor_cache({name: array}, source / name, encode_format="raw", show_progress=False)

    tensors, damage = inspect(source)
    assert ({name: tensor["dtype"] for name, tensor in tensors.items()}, damage) == ({n: n for n in whole}, [])
    # A wrong shape is noticed only in a type whose width is known.
    for manifest in source.glob("*/tensor-cache.json"):
        manifest.write_text(re.sub(rf"\[\s*{VALUES}\s*\]", "[3]", manifest.read_text()))
    assert len(inspect(source)[1]) == len(whole)
