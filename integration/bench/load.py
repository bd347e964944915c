"""Time loads with the safetensors library.

usage: load.py WARM_UP_FILE USER_ID

Prints "ready", then reads one path a line.
Answers each with the seconds it took to get all its tensors into memory of their own.
"""

import os
import sys
import time

from safetensors.torch import load_file


def load(path: str) -> float:
    start = time.perf_counter()
    # Without the copy, the tensors would be maps of pages that nobody has read.
    tensors = [tensor.clone() for tensor in load_file(path).values()]
    seconds = time.perf_counter() - start
    del tensors
    return seconds


if __name__ == "__main__":
    load(sys.argv[1])
    # Only now, since the user may be unable to read that file, or Python's modules.
    os.setgid(int(sys.argv[2]))
    os.setuid(int(sys.argv[2]))
    print("ready", flush=True)
    for line in sys.stdin:
        print(load(line.rstrip("\n")), flush=True)
