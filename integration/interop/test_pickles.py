"""Tensors in plain pickles and .pt2 archives, as Python and PyTorch write them."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

from compare import assert_same_tensors, load_safetensors
from test_containers import assert_costs_as_safetensors, found


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_pickle(tensorfs, source, protocol, wrap):
    rng = np.random.default_rng(1)
    arrays = {"single": rng.normal(0, 0.02, (500, 700)).astype(np.float32), "tokens": rng.integers(50_000, size=9)}
    (source / "w.pkl").write_bytes(pickle.dumps({name: wrap(array) for name, array in arrays.items()}, protocol))

    assert_same_tensors(found(tensorfs, source / "w.pkl"), arrays)
    assert_costs_as_safetensors(tensorfs, source / "w.pkl", arrays)


def test_pickled_bfloat16(tensorfs, source):
    arrays = {"brain": np.linspace(0, 1, 5000).astype(ml_dtypes.bfloat16)}
    (source / "w.pkl").write_bytes(pickle.dumps(arrays))

    assert_same_tensors(found(tensorfs, source / "w.pkl"), arrays)


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.second.weight = self.first.weight
        self.scale = torch.nn.Parameter(torch.randn(8).bfloat16())
        self.shift = torch.arange(8)

    def forward(self, x):
        return self.second(self.first(x)) * self.scale + self.shift


def test_exported_program(tensorfs, source):
    module = Tied()
    torch.export.save(torch.export.export(module, (torch.ones(8),)), source / "model.pt2")
    tensorfs.add(source, "exported")

    want = module.state_dict() | {"constants.shift": module.shift}
    assert_same_tensors(load_safetensors(tensorfs.mount / "safetensors/exported"), want)
