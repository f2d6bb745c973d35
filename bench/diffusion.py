"""A LoRA update on a few blocks of Qwen-Image's real shape: against diffusers + PEFT, and under a cap.

The encoders are the tests' tiny ones. They run before the first update, and are no part of it.
A real VAE is compared with diffusers' by itself.
"""

import json
import os
import shutil
from pathlib import Path

from harness import (
    BUILD,
    HERE,
    MIB,
    Failed,
    Figures,
    Skipped,
    mebibytes,
    note,
    oneway,
    print_table,
    run,
    script,
    summary,
    train,
)
from inputs import MODELS, config_of, warm_page_cache
from memory import print_capped

TINY = HERE.parent / "tests" / "pipelines" / "qwen_image" / "model"
REAL_BLOCK = {"num_attention_heads": 24, "attention_head_dim": 128, "axes_dims_rope": [16, 56, 56]}
IMAGES, GRID = 2, 32  # an image of 512 px is 32 x 32 patches
TINY_PATCH_SIDE = 8
STEPS = 2


def random_pipeline(blocks: int, work: Path) -> Path:
    folder = MODELS / f"qwen-image-{blocks}-layers"
    weights = folder / "transformer" / "diffusion_pytorch_model.safetensors"
    if not weights.exists():
        note(f"  writing {folder}")
        shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("transformer"), dirs_exist_ok=True)
        config = config_of(TINY / "transformer") | REAL_BLOCK | {"num_layers": blocks}
        (work / "config.json").write_text(json.dumps(config))
        run(BUILD / "bench_make_inputs", "like", weights.parent, work)
        weights.with_name("model.safetensors").rename(weights)
        os.sync()
    return folder


def job_of(blocks: int | None, work: Path, grid: int = GRID) -> Figures:
    """With no number of blocks, the model is the tiny one itself."""
    data, resolution = work / "images", grid * TINY_PATCH_SIDE
    data.mkdir()
    for seed in range(IMAGES):
        image = data / f"{seed}.png"
        oneway("generate", model=TINY, prompt="a", resolution=resolution, seed=seed, output=image, scratch=work)
    return {
        "model": random_pipeline(blocks, work) if blocks else TINY,
        "data": data,
        "caption": "an image",
        "caption_dropout": 0,
        "resolution": resolution,
        "batch_size": IMAGES,
        "precision": "f32",
        "scratch": work,
    }


def against_diffusers(work: Path) -> Figures:
    job = job_of(2, work)
    transformer = job["model"] / "transformer"
    warm_page_cache(transformer)
    ours = train(work / "oneway", steps=STEPS, **job)
    tokens = ours["update"]["tokens"]
    done = script("peer_diffusion.py", transformer, IMAGES, GRID, tokens // IMAGES - GRID**2, STEPS)
    theirs = summary(done, tokens, done.json()["seconds"], done.json()["first_update_at"])
    print_table(
        f"LoRA of rank 16 on 2 blocks of Qwen-Image in f32: {IMAGES} images, {tokens:,} tokens in all.",
        ["run", "update", "speed", "peak memory"],
        [
            [
                name,
                f"{tokens / figures['tokens_per_second']:.1f} s",
                f"{figures['tokens_per_second'] / theirs['tokens_per_second']:.2f}×",
                mebibytes(figures["peak_bytes"]),
            ]
            for name, figures in [("diffusers + PEFT", theirs), ("oneway", ours)]
        ],
    )
    return {"oneway": ours, "peer": theirs}


def capped(work: Path) -> Figures:
    """Six blocks have 3.8 GiB of weights, so under this cap some of them stream."""
    cap_mib = 4096
    job = job_of(6, work) | {"memory": f"{cap_mib}M", "steps": 1}
    plan = oneway("plan", json=True, **job).json()
    figures = train(work / "capped", **job) | {"plan": plan, "cap_bytes": cap_mib * MIB}
    print_capped("LoRA, six blocks of Qwen-Image", figures)
    return figures


def real_vae(work: Path) -> Figures:
    if "ONEWAY_BENCH_PHOTOS" not in os.environ:
        raise Skipped("ONEWAY_BENCH_PHOTOS names no photos")
    photos = script("peer_vae.py", BUILD / "bench_vae", work, *os.environ["ONEWAY_BENCH_PHOTOS"].split(":"))
    print_table(
        "sd-vae-ft-mse at 192 x 128: the largest differences from diffusers, and the PSNR against the photo.",
        ["photo", "images in", "latents", "pixels", "PSNR", "diffusers' PSNR"],
        [
            [
                photo["photo"],
                "scratch" if photo["in_scratch"] else "memory",
                *(f"{photo[key]:.1e}" for key in ["latents", "pixels"]),
                *(f"{photo[key]:.2f} dB" for key in ["psnr", "peer_psnr"]),
            ]
            for photo in photos.json_lines()
        ],
    )
    if not all(photo[key] <= 1e-3 for photo in photos.json_lines() for key in ["latents", "pixels"]):
        raise Failed("the VAE differs from diffusers' by more than 1e-3")
    return {"photos": photos.json_lines()}
