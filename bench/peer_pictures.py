"""diffusers + PEFT at their fastest on a CPU: cached latents, no caption mask, no recomputation, a fused optimizer.

usage: peer_pictures.py TRANSFORMER_FOLDER PICTURES GRID CAPTION_TOKENS STEPS
"""

import json
import sys
import time

import torch
from diffusers import QwenImageTransformer2DModel
from peft import LoraConfig
from torch.nn.functional import mse_loss


def main(folder: str, pictures: int, grid: int, caption_tokens: int, steps: int) -> None:
    model = QwenImageTransformer2DModel.from_pretrained(folder, torch_dtype=torch.float32).requires_grad_(False)
    targets = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and "transformer_blocks." in name and "_mod." not in name
    ]
    model.add_adapter(LoraConfig(r=16, lora_alpha=32, target_modules=targets))
    trainable = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=3e-4, fused=True)
    latents = torch.randn(pictures, grid * grid, model.config.in_channels)
    captions = torch.randn(pictures, caption_tokens, model.config.joint_attention_dim)
    seconds, first_update_at = [], time.time()
    for _ in range(steps):
        start = time.perf_counter()
        noise, levels = torch.randn_like(latents), torch.rand(pictures)
        noisy = torch.lerp(latents, noise, levels[:, None, None])
        shapes = [[(1, grid, grid)]] * pictures
        velocity = model(noisy, encoder_hidden_states=captions, timestep=levels, img_shapes=shapes).sample
        mse_loss(velocity, noise - latents).backward()
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "first_update_at": first_update_at}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
