"""Fetch the weights of real models, each into a directory named after it.

usage: download.py DIR MODEL...
"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    for model in sys.argv[2:]:
        folder = Path(sys.argv[1], Path(model).name)
        folder.mkdir(parents=True)
        shutil.copy(hf_hub_download(model, "model.safetensors"), folder)
