"""Write SmolLM2 with its tokenizer, for transformers and for llama.cpp.

usage: runnable.py DIR
"""

import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

sys.path.append(str(Path(__file__).parents[1] / "interop"))
from llama_gguf import write_gguf

if __name__ == "__main__":
    model, full, quantized = (Path(sys.argv[1], name) for name in ("model", "f16/model.gguf", "Q4_K_M/model.gguf"))
    wanted = ["*.json", "*.txt", "model.safetensors"]
    shutil.copytree(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted), model)
    full.parent.mkdir()
    quantized.parent.mkdir()
    write_gguf(model, full)
    subprocess.run(["llama-quantize", full, quantized, "Q4_K_M"], check=True)
