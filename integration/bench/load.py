"""Time loads with the safetensors library, or with transformers.

usage: load.py WARM_UP_PATH USER_ID

Prints "ready", then reads one path a line.
Answers a file with the seconds it took to get all its tensors into memory of their own, and a directory with those
until its model has predicted one token.
"""

import os
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, logging


@torch.no_grad()
def use(path: str) -> object:
    if Path(path).is_dir():
        model = AutoModelForCausalLM.from_pretrained(path)
        return model, model(torch.tensor([[1]]))
    # Without the copy, the tensors would be maps of pages that nobody has read.
    return [tensor.clone() for tensor in load_file(path).values()]


def load(path: str) -> float:
    start = time.perf_counter()
    loaded = use(path)
    seconds = time.perf_counter() - start
    del loaded
    return seconds


if __name__ == "__main__":
    logging.disable_progress_bar()
    load(sys.argv[1])
    # Only now, since the user may be unable to read that file, or Python's modules.
    os.setgid(int(sys.argv[2]))
    os.setuid(int(sys.argv[2]))
    print("ready", flush=True)
    for line in sys.stdin:
        print(load(line.rstrip("\n")), flush=True)
