"""Pre-trains the pipeline in `shapes`: a Qwen-Image of a million weights that draws coloured shapes of 16 x 16 pixels.

It takes about four minutes on one core, with torch, diffusers and transformers installed. The text encoder stays
random. No part of the pipeline sees a cross, which tests/diffusion/test_learning.c teaches it; that test draws its
shapes as `covers` does here. `--share 0.02` trains for that share of the steps, to try the script.
"""

import argparse
import itertools
import json
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import tokenizers
import torch
import transformers
from diffusers.models.autoencoders.autoencoder_kl_qwenimage import QwenImageCausalConv3d
from torch import Tensor
from torch.nn import functional

COLOURS = {"red": (1, -1, -1), "green": (-1, 1, -1), "blue": (-1, -1, 1), "yellow": (1, 1, -1)}
SHAPES = ["square", "triangle", "frame", "bar"]
SIDE, BOX, OFFSETS = 16, 12, (0, 2, 4)
LATENTS, GRID = 4, 4  # channels, and patches on a side
VAE_STEPS, VAE_BATCH = 800, 10
STEPS, BATCH = 1900, 32
TEMPLATE_WORDS = (
    "system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, spatial relationships of "
    "the objects and background:",
    "user\n",
    "assistant\n",
)


def covers(shape: str, x: int, y: int) -> bool:
    """Whether a pixel of the shape's box is coloured."""
    if not (0 <= x < BOX and 0 <= y < BOX):
        return False
    return {
        "square": True,
        "triangle": x <= y,
        "frame": not (2 <= x < 10 and 2 <= y < 10),
        "bar": 4 <= y < 8,
    }[shape]


def draw(shape: str, colour: str, left: int, top: int) -> Tensor:
    mask = torch.tensor([[covers(shape, x - left, y - top) for x in range(SIDE)] for y in range(SIDE)])
    return torch.where(mask, torch.tensor(COLOURS[colour]).view(3, 1, 1), -1).float()


def make_tokenizer() -> Any:
    """Every word is one token, as in the real one, so that the pipeline drops just its template's start."""
    words = [*TEMPLATE_WORDS, "a " + " ".join([*COLOURS, *SHAPES, "sks"])]
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    trained.train_from_iterator(words, trainer)
    model = json.loads(trained.to_str())["model"]
    tokenizer = transformers.Qwen2Tokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    return tokenizer


def make_pipeline() -> Any:
    tokenizer = make_tokenizer()
    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "bos_token_id": None,
        "eos_token_id": None,
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]},
    }
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 32}
    return diffusers.QwenImagePipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(
            transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision | {"patch_size": 2})
        ),
        vae=diffusers.AutoencoderKLQwenImage(
            base_dim=12, z_dim=LATENTS, dim_mult=[1, 1], num_res_blocks=1, temperal_downsample=[False]
        ),
        transformer=diffusers.QwenImageTransformer2DModel(
            in_channels=4 * LATENTS,
            out_channels=LATENTS,
            num_layers=3,
            attention_head_dim=32,
            num_attention_heads=3,
            joint_attention_dim=32,
            axes_dims_rope=(4, 14, 14),
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=2.0),
    )


def fit(model: torch.nn.Module, steps: int, rate: float, loss_of_batch: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0, fused=True)
    start, recent = time.process_time(), 0.0
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 40, 1, 2 * (1 - step / steps))
        loss = loss_of_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        recent += (loss.item() - recent) / min(step + 1, 20)
        if (step + 1) % math.ceil(steps / 8) == 0:
            print(f"step {step + 1}: loss {recent:.4f} after {time.process_time() - start:.0f} s", flush=True)
    model.to(torch.bfloat16).float()  # as it is saved


def convolve_one_frame(self: torch.nn.Conv3d, x: Tensor, _cache: Any = None) -> Tensor:
    """What a causal convolution comes to on a first frame, in a third of the time."""
    kernel = self.weight[:, :, -1]
    return functional.conv2d(x[:, :, 0], kernel, self.bias, padding=kernel.shape[-1] // 2).unsqueeze(2)


def scribble(image: Tensor) -> Tensor:
    """Lays rectangles over a shape, so that the VAE learns more than the shapes."""
    image = image.clone()
    for _ in range(int(torch.randint(3, ()))):
        (left, right), (top, bottom) = torch.randint(SIDE + 1, (2, 2)).sort().values.tolist()
        image[:, top:bottom, left:right] = torch.randint(2, (3, 1, 1)) * 2.0 - 1
    return image


def train_vae(vae: Any, images: Tensor, steps: int) -> None:
    def loss_of_batch() -> Tensor:
        batch = torch.stack([scribble(image) for image in images[torch.randint(len(images), (VAE_BATCH,))]])
        latents = vae.quant_conv(vae.encoder(batch.unsqueeze(2)))[:, :LATENTS]
        latents = latents + 0.1 * latents.std() * torch.randn_like(latents)  # so that it forgives a sampler's errors
        return functional.mse_loss(vae.decoder(vae.post_quant_conv(latents)).squeeze(2), batch)

    fit(vae, steps, 8e-3, loss_of_batch)


@torch.no_grad()
def encode(pipeline: Any, images: Tensor) -> Tensor:
    """Also gives the VAE's config the statistics of these latents."""
    latents = pipeline.vae.encode(images.unsqueeze(2)).latent_dist.mode()
    mean, std = latents.mean((0, 2, 3, 4), keepdim=True), latents.std((0, 2, 3, 4), keepdim=True)
    pipeline.vae.register_to_config(latents_mean=mean.flatten().tolist(), latents_std=std.flatten().tolist())
    rows: Tensor = pipeline._pack_latents((latents - mean) / std, len(images), LATENTS, 2 * GRID, 2 * GRID)
    return rows


def train_transformer(pipeline: Any, rows: Tensor, captions: list[str], steps: int) -> None:
    transformer = pipeline.transformer
    with torch.no_grad():
        texts = {caption: pipeline.encode_prompt(caption)[0] for caption in {*captions, " "}}
    text = torch.cat([texts[caption] for caption in captions])
    assert text.shape[1] == 8, "three words, and the template's end"
    for name, weight in transformer.named_parameters():
        if "_mod." in name or name.startswith(("norm_out", "proj_out")):
            torch.nn.init.zeros_(weight)

    def loss_of_batch() -> Tensor:
        chosen = torch.randint(len(rows), (BATCH,))
        clean, level = rows[chosen], torch.sigmoid(1.2 * torch.randn(BATCH, 1, 1) + 1)
        noise = torch.randn_like(clean)
        (velocity,) = transformer(
            hidden_states=(1 - level) * clean + level * noise,
            encoder_hidden_states=text[chosen] if torch.rand(()) > 0.05 else texts[" "].expand(BATCH, -1, -1),
            timestep=level.flatten(),
            img_shapes=[[(1, GRID, GRID)]] * BATCH,
            return_dict=False,
        )
        return functional.mse_loss(velocity, noise - clean)

    fit(transformer, steps, 2.5e-3, loss_of_batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1)
    share = parser.parse_args().share
    torch.manual_seed(0)
    torch.set_num_threads(1)
    QwenImageCausalConv3d.forward = convolve_one_frame
    pipeline = make_pipeline()
    pipeline.text_encoder.to(torch.bfloat16).float()
    cases = list(itertools.product(SHAPES, COLOURS, OFFSETS, OFFSETS))
    images = torch.stack([draw(*case) for case in cases])
    train_vae(pipeline.vae, images, math.ceil(share * VAE_STEPS))
    captions = [f"a {colour} {shape}" for shape, colour, _, _ in cases]
    train_transformer(pipeline, encode(pipeline, images), captions, math.ceil(share * STEPS))
    folder = Path(__file__).parent / "shapes"
    shutil.rmtree(folder, ignore_errors=True)
    pipeline.to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main()
