"""PyTorch's side of gpu_speed.py. It prints JSON, and exits with 3 if this Python cannot take part.

    gpu_peer.py attention TOKENS HEAD_SIZE...   flash SDPA, in the shape of bench_gpu_attention
    gpu_peer.py train MODEL DATA RECORDS STEPS  a LoRA with transformers + PEFT, on records of one length

Training has no padding, only the targets get logits, the adapter is multiplied in bf16, and the optimizer is fused.
Records go through the model up to 4,096 tokens at a time. Blocks are recomputed only if memory runs out otherwise.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

UNAVAILABLE = 3
try:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import cross_entropy, scaled_dot_product_attention

    if sys.argv[1] == "train":
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit(UNAVAILABLE)

NO_TARGET = -100
HEADS, KV_HEADS = 32, 8


def seconds_of(work: Callable[[], object], repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def attention(tokens: int, head_size: int) -> dict[str, float]:
    q, k, v = (
        torch.randn(1, tokens, heads, head_size, device="cuda", dtype=torch.bfloat16, requires_grad=True).transpose(
            1, 2
        )
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    )
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        forward = partial(scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
        out = forward()
        backward = partial(torch.autograd.grad, out, (q, k, v), torch.randn_like(out), retain_graph=True)
        return {
            "forward": min(seconds_of(forward, 10) for _ in range(3)),
            "backward": min(seconds_of(backward, 10) for _ in range(3)),
        }


def update(model: torch.nn.Module, optimizer: torch.optim.Optimizer, ids: torch.Tensor, labels: torch.Tensor) -> None:
    rows = (labels[0, 1:] != NO_TARGET).nonzero()[:, 0]
    together = max(4096 // ids.shape[1], 1)
    for part, wanted in zip(ids.split(together), labels[:, rows + 1].split(together), strict=True):
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(input_ids=part, logits_to_keep=rows, use_cache=False).logits
        loss = cross_entropy(logits.flatten(0, 1).float(), wanted.flatten(), reduction="sum")
        (loss / (len(ids) * len(rows))).backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
    optimizer.step()
    optimizer.zero_grad()


def train(folder: str, data: str, records: int, steps: int) -> dict[str, object]:
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).cuda()
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 2e-4, fused=True)
    lines = [json.loads(line) for line in Path(data).read_text().splitlines()][:records]
    ids, labels = (torch.tensor([line[key] for line in lines], device="cuda") for key in ("input_ids", "labels"))
    work = partial(update, model, optimizer, ids, labels)
    try:
        return {"seconds": [seconds_of(work, 1) for _ in range(steps)], "recomputed": False}
    except torch.OutOfMemoryError:
        optimizer.zero_grad()
    base.gradient_checkpointing_enable({"use_reentrant": False})
    return {"seconds": [seconds_of(work, 1) for _ in range(steps)], "recomputed": True}


def main(mode: str, *words: str) -> None:
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0):
        print("this PyTorch sees no GPU with bf16", file=sys.stderr)
        sys.exit(UNAVAILABLE)
    if mode == "attention":
        print(json.dumps({size: attention(int(words[0]), int(size)) for size in words[1:]}))
    else:
        print(json.dumps(train(words[0], words[1], int(words[2]), int(words[3]))))


if __name__ == "__main__":
    main(*sys.argv[1:])
