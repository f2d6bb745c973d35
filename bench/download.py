"""Prints the folder of a hub model, downloading it if the cache lacks it: download.py OWNER/NAME"""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def fetch(model: str, name: str) -> Path:
    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))


if __name__ == "__main__":
    paths = [fetch(sys.argv[1], name) for name in FILES]
    print(paths[0].parent)
