"""Writes a pair for edit training, and what diffusers makes of it with the tiny FLUX.2 klein and its adapter.

The noise and its level are oneway's own for the seed 0, so that whole commands can be compared. `edit/` gets `targets`,
`controls`, `expected.json` with the first update's loss and the norm of its gradient, and `edited.png`.
"""

import json
import math
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from torch import Tensor

HERE = Path(__file__).parent
OUT = HERE / "edit"
KLEIN = HERE.parent / "pipelines/flux2_klein"
CAPTION = "make it red"
SIZES = {"targets/a.png": (40, 16), "controls/a_0.png": (16, 40), "controls/a_1.png": (24, 24)}
ROW_SIDE, CHANNELS, STEPS, GUIDANCE = 8, 16, 2, 3.0
FOR_SAMPLING, FOR_NOISE, LEVEL, NOISE = 4, 5, 0, 2


def mix(key: int, *values: int) -> int:
    """ow_mix, over several values."""
    for value in values:
        key = ((key ^ key >> 32) * 0xD6E8FEB86659FD93 + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def normal(key: int) -> float:
    first, second = ((mix(key, i) >> 11) / 2**53 for i in range(2))
    return math.sqrt(-2 * math.log(1 - first)) * math.cos(2 * math.pi * second)


def noise_of(key: int, rows: int) -> Tensor:
    return torch.tensor([normal(mix(key, i)) for i in range(rows * CHANNELS)]).view(1, rows, CHANNELS)


def first_update(pipeline: Any, target: Image.Image, controls: list[Image.Image]) -> dict[str, float]:
    with torch.no_grad():
        pixels = [pipeline.image_processor.preprocess(image) for image in [target, *controls]]
        latents = pipeline._encode_vae_image(pixels[0], None)
        given, places = pipeline.prepare_image_latents(pixels[1:], 1, None, "cpu", torch.float32)
        text, text_places = pipeline.encode_prompt(CAPTION)
    clean = pipeline._pack_latents(latents)
    rows, key, config = clean.shape[1], mix(0, FOR_NOISE, 1, 0), pipeline.scheduler.config
    slope = (config.max_shift - config.base_shift) / (config.max_image_seq_len - config.base_image_seq_len)
    shift = config.base_shift + slope * (rows - config.base_image_seq_len)
    sigma, noise = 1 / (1 + math.exp(-normal(mix(key, LEVEL)) - shift)), noise_of(mix(key, NOISE), rows)
    prediction = pipeline.transformer(
        torch.cat([(1 - sigma) * clean + sigma * noise, given], 1),
        encoder_hidden_states=text,
        timestep=torch.tensor([sigma]),
        img_ids=torch.cat([pipeline._prepare_latent_ids(latents), places], 1),
        txt_ids=text_places,
    ).sample
    loss = (prediction[:, :rows] - (noise - clean)).square().mean()
    trained = [tensor for name, tensor in pipeline.transformer.named_parameters() if "lora_" in name]
    gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
    return {"loss": loss.item(), "grad_norm": torch.cat([part.flatten() for part in gradients]).norm().item()}


def main() -> None:
    random, images = np.random.default_rng(0), []
    for name, (width, height) in SIZES.items():
        (OUT / name).parent.mkdir(parents=True, exist_ok=True)
        images.append(Image.fromarray(random.integers(0, 256, (height, width, 3), dtype=np.uint8)))
        images[-1].save(OUT / name)
    (OUT / "targets/a.txt").write_text(CAPTION + "\n")
    pipeline = diffusers.Flux2KleinPipeline.from_pretrained(KLEIN / "model", dtype=torch.float32)
    pipeline.load_lora_weights(KLEIN / "adapter", weight_name="pytorch_lora_weights.safetensors")
    pipeline.transformer.requires_grad_(True)
    pipeline.image_processor.check_image_input = lambda image: image  # it wants 64 pixels a side
    expected = {"diffusers": diffusers.__version__} | first_update(pipeline, images[0], images[1:])
    (OUT / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    grid = (images[1].height // ROW_SIDE, images[1].width // ROW_SIDE)
    noise = noise_of(mix(0, FOR_SAMPLING), grid[0] * grid[1]).mT.unflatten(2, grid)
    edited = pipeline(
        image=images[1:], prompt=CAPTION, latents=noise, num_inference_steps=STEPS, guidance_scale=GUIDANCE
    )
    edited.images[0].save(OUT / "edited.png")


if __name__ == "__main__":
    main()
