"""Tensors in Flax, HDF5, tar and zip files, as their own libraries write them."""

import os
import tarfile
import zipfile

import flax.serialization
import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch

from compare import assert_same_tensors, assert_same_tree
from harness import Tensorfs


@pytest.fixture
def arrays():
    rng = np.random.default_rng(1)
    return {
        "single": rng.normal(0, 0.02, (500, 700)).astype(np.float32),
        "half": rng.normal(0, 0.02, (300, 77)).astype(np.float16),
        "double": rng.normal(size=9),
        "tokens": rng.integers(50_000, size=1000),
        "mask": rng.integers(2, size=(3, 1, 4), dtype=np.uint8),
        "scalar": np.array(0.5, np.float32),
        "empty": np.zeros((0, 3), np.int16),
    }


def found(tensorfs, path):
    """Reads each plain tensor from where tensorfs says that it lies."""
    content, arrays = path.read_bytes(), {}
    for tensor in tensorfs.json("inspect", path)["tensors"]:
        if tensor["encoding"] == "plain":
            dtype = getattr(ml_dtypes, tensor["dtype"], tensor["dtype"])
            values = content[tensor["offset"] :][: tensor["bytes"]]
            arrays[tensor["name"]] = np.frombuffer(values, dtype).reshape(tensor["shape"])
    return arrays


def assert_costs_as_safetensors(tensorfs, path, arrays):
    """Alone it takes at most 5 points more than the same tensors as safetensors, and after them under 10%."""
    plain = path.parent.with_name("plain.safetensors")
    safetensors.numpy.save_file(arrays, plain)
    other = Tensorfs(tensorfs.store.with_name("other"), tensorfs.mount)
    reference, after, alone = other.json("add", plain), other.json("add", path), tensorfs.json("add", path.parent, "m")

    assert alone["stored"] / alone["bytes"] < reference["stored"] / reference["bytes"] + 0.05
    assert after["stored"] / after["bytes"] < 0.1
    assert_same_tree(tensorfs.mount / "models/m", path.parent)


def test_flax(tensorfs, source, arrays):
    arrays["brain"] = arrays["single"].astype(ml_dtypes.bfloat16)
    state = {"step": 70_000, "rate": -0.1, "name": "x" * 300, "none": None, "z": 1j, "params": {"layers": [arrays]}}
    (source / "checkpoint_7").write_bytes(flax.serialization.to_bytes(state))

    want = {f"params.layers.0.{name}": array for name, array in arrays.items()}
    assert_same_tensors(found(tensorfs, source / "checkpoint_7"), want)
    assert_costs_as_safetensors(tensorfs, source / "checkpoint_7", arrays)


def test_flax_array_in_pieces(tensorfs, source, arrays, monkeypatch):
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 1 << 20)
    (source / "flax_model.msgpack").write_bytes(flax.serialization.to_bytes(arrays))

    assert "single" not in found(tensorfs, source / "flax_model.msgpack")
    assert_costs_as_safetensors(tensorfs, source / "flax_model.msgpack", arrays)


@pytest.mark.parametrize(("libver", "track_order"), [("earliest", False), ("earliest", True), ("latest", False)])
def test_hdf5(tensorfs, source, arrays, libver, track_order):
    # So many links take a tree of three levels, and a heap with blocks of blocks.
    want = {f"many/{'long ' * 40}{i}": np.array([i]) for i in range(3000)}
    want |= {f"layers/é/{name}": array for name, array in arrays.items()}
    with h5py.File(source / "m.h5", "w", libver=libver, track_order=track_order) as file:
        file.create_group("many", track_order=track_order)
        for name, array in want.items():
            file[name] = array
        for i in range(20):
            file["layers/é/single"].attrs[f"note {i}"] = "x" * 200
        file["layers/up"], file["soft"] = file["layers"], h5py.SoftLink("/layers")
        file.create_dataset("chunked", data=arrays["half"], compression="gzip")
        file.create_dataset("unwritten", (5,), "f4")
        file["big_endian"], file["text"] = arrays["half"].astype(">f4"), "text"

    assert_same_tensors(found(tensorfs, source / "m.h5"), want)
    listed = {tensor["name"] for tensor in tensorfs.json("inspect", source / "m.h5")["tensors"]}
    assert listed - want.keys() == {"chunked", "unwritten", "big_endian", "text"}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("m.weights.h5", "float32"), ("legacy.h5", "float32"), ("m.keras", "float32"), ("m.keras", "bfloat16")],
)
def test_keras(tensorfs, source, name, dtype):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    model = keras.Sequential([keras.Input((900,)), *(keras.layers.Dense(n, dtype=dtype) for n in (700, 10))])
    (model.save_weights if name.endswith(".weights.h5") else model.save)(source / name)

    assert_costs_as_safetensors(tensorfs, source / name, {str(i): w for i, w in enumerate(model.get_weights())})


def test_a_missing_shard_of_keras_is_named(tensorfs, source):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    model = keras.Sequential([keras.Input((500,)), *(keras.layers.Dense(500) for _ in range(3))])
    model.save_weights(source / "m.weights.json", max_shard_size=0.001)
    tensorfs.add(source, "whole")
    (source / "m_00001.weights.h5").unlink()

    with pytest.raises(AssertionError, match=r"m_00001\.weights\.h5 is missing"):
        tensorfs.add(source, "part")


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, None])
def test_archive(tensorfs, source, tmp_path, arrays, tar_format):
    inner, deep = tmp_path / "inner", "long " * 30
    (inner / deep).mkdir(parents=True)
    torch.save({"single": torch.from_numpy(arrays["single"])}, inner / "model_weights.ckpt")
    safetensors.numpy.save_file({"half": arrays["half"]}, inner / deep / "m.safetensors")
    np.savez(inner / "more.npz", tokens=arrays["tokens"])
    if tar_format is None:
        with zipfile.ZipFile(source / "packed", "w") as zipped:
            for path in inner.rglob("*"):
                zipped.write(path, path.relative_to(inner))
    else:
        with tarfile.open(source / "packed", "w", format=tar_format) as tar:
            tar.add(inner, ".")

    places = {"single": "model_weights.ckpt", "half": f"{deep}/m.safetensors", "tokens": "more.npz"}
    want = {f"{member}:{name}": arrays[name] for name, member in places.items()}
    assert_same_tensors(found(tensorfs, source / "packed"), want)
    assert_costs_as_safetensors(tensorfs, source / "packed", want)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_hdf5_spread_over_files_is_not_taken_for_cut(tensorfs, source, arrays, libver):
    with h5py.File(source / "m%d.h5", "w", driver="family", memb_size=1 << 20, libver=libver) as file:
        file["w"] = arrays["single"]

    assert_same_tree(tensorfs.add(source, "m"), source)
