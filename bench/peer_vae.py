"""Stable Diffusion's autoencoder on real photos, in oneway and in diffusers. Prints a line of JSON for each photo.

usage: peer_vae.py BENCH_VAE WORK_FOLDER PHOTO...
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps

MODEL = "stabilityai/sd-vae-ft-mse"
WIDTH, HEIGHT = 192, 128


def psnr(image: np.ndarray, original: np.ndarray) -> float:
    return float(10 * np.log10(4 / np.mean((image.clip(-1, 1) - original) ** 2)))


@torch.no_grad()
def main(program: str, work: Path, photos: list[Path]) -> None:
    folder = snapshot_download(MODEL, allow_patterns=["config.json", "*.safetensors"])
    vae = AutoencoderKL.from_pretrained(folder)
    for number, photo in enumerate(photos):
        upright = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
        pixels = np.asarray(ImageOps.fit(upright, (WIDTH, HEIGHT)), np.float32) / 127.5 - 1
        pixels.tofile(work / "photo.pixels")
        in_scratch = [work] * (number % 2)
        words = [program, folder, torch.get_num_threads(), WIDTH, HEIGHT, work / "photo", *in_scratch]
        subprocess.run([str(word) for word in words], check=True, stdout=subprocess.DEVNULL)
        latents = vae.encode(torch.from_numpy(pixels).permute(2, 0, 1)[None]).latent_dist.mode()
        decoded = vae.decode(latents).sample[0].permute(1, 2, 0).numpy()
        patches = (latents[0] * vae.config.scaling_factor).unflatten(1, (-1, 2)).unflatten(3, (-1, 2))
        rows = patches.permute(1, 3, 2, 4, 0).flatten().numpy()
        ours = np.fromfile(work / "photo.decoded", np.float32).reshape(pixels.shape)
        figures = {
            "photo": photo.name,
            "in_scratch": bool(in_scratch),
            "latents": float(np.abs(np.fromfile(work / "photo.rows", np.float32) - rows).max()),
            "pixels": float(np.abs(ours - decoded).max()),
            "psnr": psnr(ours, pixels),
            "peer_psnr": psnr(decoded, pixels),
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), [Path(name) for name in sys.argv[3:]])
