"""What llama.cpp and PyTorch make of a model costs little beside it."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from adopted import adopt, wait_until
from compare import assert_same_tree, digest
from harness import run, tree_size
from llama_gguf import write_gguf
from test_gguf import assert_same_completion

WIDTH = 1024
MATRIX = "blk.0.ffn_down.weight"


@pytest.fixture(scope="module")
def weights():
    return np.random.default_rng(1).normal(0, 0.02, (2 * WIDTH, WIDTH)).astype(np.float16)


def write_matrix(path, matrix, kind=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(8)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor(MATRIX, matrix, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


# Each limit is a little above the share of the scales in a block.
@pytest.mark.parametrize(
    ("kind", "limit"),
    {
        "Q4_0": 0.10,
        "Q4_1": 0.16,
        "Q5_0": 0.08,
        "Q5_1": 0.14,
        "Q8_0": 0.07,
        "Q2_K": 0.20,
        "Q3_K": 0.13,
        "Q4_K": 0.11,
        "Q5_K": 0.09,
        "Q6_K": 0.09,
        "IQ4_NL": 0.11,
        "IQ4_XS": 0.07,
        "MXFP4": 0.06,
    }.items(),
)
def test_a_block_type_costs_about_its_scales(tensorfs, source, weights, kind, limit):
    full, quantized = source / "f16.gguf", source / "quantized.gguf"
    write_matrix(full, weights)
    if kind == "MXFP4":  # llama-quantize keeps it for experts
        mxfp4 = gguf.GGMLQuantizationType.MXFP4
        write_matrix(quantized, gguf.quantize(weights.astype(np.float32), mxfp4), mxfp4)
    else:
        run("llama-quantize", "--pure", full, quantized, kind)
    assert gguf.GGUFReader(quantized).tensors[0].tensor_type.name == kind

    tensorfs.add(full, "f16")
    assert tensorfs.json("add", quantized, "quantized")["stored"] < limit * quantized.stat().st_size
    assert digest(tensorfs.mount / "models/quantized" / quantized.name) == digest(quantized)


@pytest.mark.parametrize("block", [(2 * WIDTH, WIDTH), (1, WIDTH), (128, 128)], ids=["tensor", "row", "block"])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8], ids=str)
def test_scaled_bytes_cost_almost_nothing(tensorfs, source, weights, dtype, block):
    full = torch.from_numpy(weights).bfloat16()
    largest = torch.finfo(dtype).max if dtype.is_floating_point else 127
    blocks = full.float().view(-1, block[0], WIDTH // block[1], block[1])
    scaled = (blocks / (blocks.abs().amax((1, 3), keepdim=True) / largest)).clamp(-largest, largest).view(-1, WIDTH)
    for name, tensor in {
        "full": full,
        "small": (scaled if dtype.is_floating_point else scaled.round()).to(dtype),
    }.items():
        (source / name).mkdir()
        save_file({"w": tensor}, source / name / "model.safetensors")

    tensorfs.add(source / "full", "full")
    assert tensorfs.json("add", source / "small", "small")["stored"] < 0.03 * tree_size(source / "small")
    assert_same_tree(tensorfs.mount / "models", source)


def test_llama_cpp_runs_a_copy_whose_source_came_later(smollm, source, tmp_path):
    write_gguf(smollm, source / "f16.gguf")
    run("llama-quantize", source / "f16.gguf", source / "q4.gguf", "Q4_K_M")
    with adopt(tmp_path) as folder:
        shutil.copyfile(source / "q4.gguf", folder.path / "q4.gguf")
        folder.settle()
        shutil.copyfile(smollm / "model.safetensors", folder.path / "model.safetensors")
        folder.settle()

        assert folder.space_after_gc() < 0.72 * (smollm / "model.safetensors").stat().st_size
        assert digest(folder.path / "q4.gguf") == digest(source / "q4.gguf")
        assert_same_completion(folder.path / "q4.gguf", source / "q4.gguf")


def test_a_copy_that_is_run_again_gets_a_warm_copy(smollm, source, tmp_path):
    write_gguf(smollm, source / "f16.gguf")
    run("llama-quantize", source / "f16.gguf", source / "q4.gguf", "Q4_K_M")
    with adopt(tmp_path) as folder:
        shutil.copyfile(source / "f16.gguf", folder.path / "f16.gguf")
        folder.settle()  # Loads count only once the copy rests on its source.
        shutil.copyfile(source / "q4.gguf", folder.path / "q4.gguf")
        for _ in range(2):
            folder.settle()
            assert digest(folder.path / "q4.gguf") == digest(source / "q4.gguf")

        size = (source / "q4.gguf").stat().st_size
        wait_until("it has a warm copy", lambda: json.loads(folder.run("du", "--json"))["warm"] == size)
        folder.settle()
        assert_same_completion(folder.path / "q4.gguf", source / "q4.gguf")
