"""Writes what transformers' processors, its models and PEFT make of records with images, one record at a time.

Run it with torch, torchvision, transformers, peft and Pillow installed. A new family is one more row of CASES.
Images are resized by Pillow, which the program follows to the bit; torchvision rounds some pixels the other way.
Arguments name the cases to write; without any, all are.
"""

import json
import shutil
import string
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

Settings = dict[str, Any]

HERE = Path(__file__).parent / "goldens"
SYMBOLS = [*string.ascii_lowercase, *"ĠĊ.?"]
RATE = 16  # of one step of SGD: large, so that rounding the result hides little
NEW_TOKENS = 10

# The sizes make Qwen's processor shrink an image, enlarge one, and round a tie.
IMAGES = {"wide.png": (61, 34), "small.png": (7, 11), "tie.png": (26, 18), "twin.png": (26, 18)}
# The last two begin as the first does: with the same image, and with another of its size.
CHATS = [
    (["tie.png", "what is in this picture?"], "a dog."),
    (["is ", "wide.png", " like ", "small.png", "?"], "not at all."),
    (["no picture here."], "i see none."),
    (["tie.png", "what is in this picture?"], "some cats."),
    (["twin.png", "what is in this picture?"], "a bird."),
]
TEMPLATE = (
    "{% for m in messages %}<turn>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'image' %}MARK{% else %}{{ part.text }}{% endif %}{% endfor %}"
    "{% endif %}<end>{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)

TEXT = {
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "tie_word_embeddings": False,  # or a random model mostly repeats its last token
}
SIGLIP = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 2}
QWEN_TOWER = {"depth": 2, "hidden_size": 16, "intermediate_size": 12, "num_heads": 2, "patch_size": 2}
QWEN_TOWER["out_hidden_size"] = 24
QWEN3_TOWER = QWEN_TOWER | {"num_position_embeddings": 25}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 5}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
# What an image's rows see in the last layer changes nothing, so each kind of layer comes before it.
SLIDING = {"num_hidden_layers": 3, "sliding_window": 13}
GEMMA3_TEXT = SLIDING | {
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "query_pre_attn_scalar": 12,
}
GEMMA4_TEXT = SLIDING | {
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "global_head_dim": 16,
    "final_logit_softcapping": 30.0,
    "hidden_size_per_layer_input": 0,
}
GEMMA4_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "patch_size": 2,
    "position_embedding_size": 48,
}


def mrope(*sections: int, **more: float) -> Settings:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": list(sections), **more}}


class Processing(NamedTuple):
    mark: str  # what the chat template writes for an image
    tokens: dict[str, str]  # special ones, by the tokenizer's names for them
    ids: dict[str, str]  # the config's keys for them
    make: Callable[..., Any]  # takes the tokenizer and the chat template


def qwen(processor: Any, videos: Any) -> Processing:
    tokens = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    images = hf.Qwen2VLImageProcessorPil(patch_size=2, size={"shortest_edge": 200, "longest_edge": 900})
    return Processing(
        "<|vision_start|><|image_pad|><|vision_end|>",
        tokens,
        {f"{name}_id": token for name, token in tokens.items()},
        lambda **rest: processor(image_processor=images, video_processor=videos(), **rest),
    )


class UnifiedImages(hf.Gemma4UnifiedImageProcessor):  # type: ignore[misc]
    """transformers has this processor only with torchvision."""

    def aspect_ratio_preserving_resize(self, image: torch.Tensor, **settings: Any) -> torch.Tensor:
        resized = hf.Gemma4ImageProcessorPil().aspect_ratio_preserving_resize(image.numpy(), **settings)
        return torch.from_numpy(resized.copy())


def gemma4(kind: str, images: Any) -> Processing:
    tokens = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    tokens |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>", "video_token": "<|video|>"}
    return Processing(
        "<|image|>",
        tokens,
        {f"{name}_id": token for name, token in tokens.items() if name != "eoa_token"},
        lambda **rest: getattr(hf, f"{kind}Processor")(
            image_processor=images(patch_size=2, max_soft_tokens=70),
            feature_extractor=getattr(hf, f"{kind}AudioFeatureExtractor")(),
            video_processor=getattr(hf, f"{kind}VideoProcessor")(),
            **rest,
        ),
    )


QWEN3 = qwen(hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor)
GEMMA3 = Processing(
    "<start_of_image>",
    {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
    {"image_token_index": "<image_soft_token>"},
    lambda **rest: hf.Gemma3Processor(
        hf.Gemma3ImageProcessorPil(size={"height": 20, "width": 20}), image_seq_length=25, **rest
    ),
)
TILES = {f"tile_{row}_{col}": f"<row_{row}_col_{col}>" for row in (1, 2) for col in (1, 2)}
IDEFICS3 = Processing(
    "<image>",
    {"image_token": "<image>", "fake": "<fake_token_around_image>", "whole": "<global-img>"}
    | {"utterance": "<end_of_utterance>"}
    | TILES,
    {"image_token_id": "<image>"},
    lambda **rest: hf.Idefics3Processor(
        hf.Idefics3ImageProcessorPil(size={"longest_edge": 16}, max_image_size={"longest_edge": 8}),
        image_seq_len=4,
        **rest,
    ),
)


class Case(NamedTuple):
    model_type: str
    processing: Processing
    text: Settings
    tower: Settings
    whole: Settings = {}  # noqa: RUF012


CASES = {
    "idefics3": Case("idefics3", IDEFICS3, {"model_type": "llama"}, SIGLIP | {"image_size": 8}, {"scale_factor": 2}),
    "qwen2_5_vl": Case(
        "qwen2_5_vl",
        qwen(hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor),
        mrope(1, 2, 3),
        QWEN_TOWER | {"window_size": 12, "fullatt_block_indexes": [1]},
    ),
    "qwen3_vl": Case(
        "qwen3_vl", QWEN3, mrope(3, 2, 1) | {"num_hidden_layers": 3}, QWEN3_TOWER | {"deepstack_visual_indexes": [0, 1]}
    ),
    "qwen3_vl_moe": Case(
        "qwen3_vl_moe", QWEN3, mrope(2, 2, 2) | EXPERTS, QWEN3_TOWER | {"depth": 1, "deepstack_visual_indexes": [0]}
    ),
    "qwen3_5": Case("qwen3_5", QWEN3, mrope(1, 1, 1, partial_rotary_factor=0.5) | DELTA_NET, QWEN3_TOWER),
    "gemma3": Case(
        "gemma3",
        GEMMA3,
        GEMMA3_TEXT,
        SIGLIP | {"image_size": 20, "vision_use_head": False},
        {"mm_tokens_per_image": 25},
    ),
    "gemma4_small": Case(
        "gemma4",
        gemma4("Gemma4", hf.Gemma4ImageProcessorPil),
        GEMMA4_TEXT | {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 48},
        GEMMA4_TOWER | {"use_clipped_linears": True},
    ),
    "gemma4_large": Case(
        "gemma4",
        gemma4("Gemma4", hf.Gemma4ImageProcessorPil),
        GEMMA4_TEXT | {"use_bidirectional_attention": "vision"},
        GEMMA4_TOWER | {"standardize": True},
    ),
    "gemma4_unified": Case(
        "gemma4_unified",
        gemma4("Gemma4Unified", UnifiedImages),
        GEMMA4_TEXT | {"sliding_window": 72},  # transformers has two masks for an image that is longer
        {"patch_size": 2, "mm_embed_dim": 8, "output_proj_dims": 8, "mm_posemb_size": 16},
    ),
}


def write_data() -> None:
    """Noise over gradients, so that both a patch's contents and its place matter."""
    HERE.mkdir(exist_ok=True)
    for seed, (name, (width, height)) in enumerate(IMAGES.items()):
        noise = torch.rand(height, width, 3, generator=torch.Generator().manual_seed(seed))
        slope = torch.linspace(0, 1, width)[:, None] * torch.linspace(1, 0, height)[:, None, None]
        Image.fromarray((128 * noise + 127 * slope).to(torch.uint8).numpy()).save(HERE / name)
    lines = [{"messages": chat(*pair), "images": [part for part in pair[0] if part in IMAGES]} for pair in CHATS]
    (HERE / "records.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def chat(parts: list[str], answer: str) -> list[Settings]:
    asked = [{"type": "image"} if part in IMAGES else {"type": "text", "text": part} for part in parts]
    return [{"role": "user", "content": asked}, {"role": "assistant", "content": [{"type": "text", "text": answer}]}]


def make_processor(processing: Processing) -> Any:
    vocabulary = {symbol: index for index, symbol in enumerate(SYMBOLS)}
    inner = Tokenizer(models.BPE(vocabulary | {"ĊĊ": len(SYMBOLS)}, [("Ċ", "Ċ")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<pad>", "<turn>", "<end>", *processing.tokens.values()])
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", eos_token="<end>", extra_special_tokens=processing.tokens
    )
    return processing.make(tokenizer=tokenizer, chat_template=TEMPLATE.replace("MARK", processing.mark))


def randomize(name: str, tensor: torch.Tensor) -> None:
    """No weight keeps a value that would hide it, and the clamps cut into the values that they see."""
    if name.endswith(("_min", "_max")):
        tensor.uniform_(0.8, 1.6).mul_(-1 if name.endswith("_min") else 1)
    elif name.endswith(("std_bias", "std_scale")):
        tensor.uniform_(0.5, 2)
    elif tensor.dim() < 2:
        tensor.add_(0.2 * torch.randn_like(tensor))
    else:
        tensor.normal_(0, 0.15 if tensor.dim() > 3 or "dense" in name or "embed_tokens" in name else 0.3)
    tensor.copy_(tensor.bfloat16())


def make_model(case: Case, tokenizer: Any) -> Any:
    ids = {key: tokenizer.convert_tokens_to_ids(token) for key, token in case.processing.ids.items()}
    ends = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    text = TEXT | {"vocab_size": 48} | ends | case.text
    whole = case.whole | ids | {"tie_word_embeddings": False}
    config = hf.AutoConfig.for_model(case.model_type, text_config=text, vision_config=case.tower, **whole)
    model = hf.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager", experts_implementation="eager", dtype=torch.float32
    )
    for name, tensor in model.state_dict().items():
        randomize(name, tensor)
    model.lm_head.weight.data[len(SYMBOLS) :] /= 16  # so that it says no special token
    return model.eval()


def greedy_tokens(model: Any, processor: Any, index: int) -> list[int]:
    prompt = encode(processor, CHATS[index][0], chat(*CHATS[index])[:1])
    made = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)
    tokens: list[int] = made[0, prompt["input_ids"].shape[1] :].tolist()
    return tokens


def is_telling(model: Any, processor: Any) -> bool:
    """Whether its answer is varied, and depends on the image."""
    answer = greedy_tokens(model, processor, 0)
    return len(set(answer)) > NEW_TOKENS // 2 and answer != greedy_tokens(model, processor, -1)


def save_model(model: Any, folder: Path) -> None:
    """In bf16, and with Qwen3-VL's experts as its published files have them: [inputs, outputs]."""
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        usual = model.config.model_type == "qwen3_vl_moe" and ".experts." in name
        turned = usual and tensor.shape == model.get_parameter(name).shape
        tensors[name] = (tensor.transpose(1, 2) if turned else tensor).bfloat16().contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def encode(processor: Any, parts: list[str], messages: list[Settings]) -> Any:
    text = processor.apply_chat_template(messages, add_generation_prompt=len(messages) == 1, tokenize=False)
    images = [Image.open(HERE / part) for part in parts if part in IMAGES]
    return processor(text=[text], images=[images] if images else None, return_tensors="pt", add_special_tokens=False)


def adapted_layers(model: Any, with_tower: bool) -> list[str]:
    """A tower's first layer is a convolution, or stands for one."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear)
        and not name.endswith(("lm_head", "input_proj"))
        and (with_tower or ".language_model." in name or ".text_model." in name)
    ]


def run(model: Any, processor: Any, folder: Path, with_tower: bool) -> Settings:
    """Writes an adapter, and what one step on all the records makes of it."""
    adapted = get_peft_model(model, LoraConfig(r=1, lora_alpha=2, target_modules=adapted_layers(model, with_tower)))
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    for weight in trained:
        weight.data.normal_(0, 0.1)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()

    answered = greedy_tokens(adapted, processor, 0)
    total, targets, ids = torch.zeros(()), 0, []
    for parts, answer in CHATS:
        inputs = encode(processor, parts, chat(parts, answer))
        ids.append(inputs["input_ids"][0].tolist())
        count = len(answer) + 1
        logits = adapted(**inputs, use_cache=False).logits[0, -count - 1 : -1]
        total = total + torch.nn.functional.cross_entropy(logits, inputs["input_ids"][0, -count:], reduction="sum")
        targets += count
    (total / targets).backward()  # type: ignore[no-untyped-call]
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in trained if weight.grad is not None])
    torch.optim.SGD(trained, lr=RATE).step()
    save_file(get_peft_model_state_dict(adapted, save_embedding_layers=False), folder / "stepped.safetensors")
    adapted.unload()
    return {
        "ids": ids,
        "loss": total.item() / targets,
        "grad_norm": norm.item(),
        "greedy_tokens": answered,
    }


def write_case(name: str, case: Case) -> None:
    torch.manual_seed(sum(name.encode()))
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    processor = make_processor(case.processing)
    model = make_model(case, processor.tokenizer)
    while not is_telling(model, processor):
        model = make_model(case, processor.tokenizer)
    save_model(model, folder / "model")
    processor.save_pretrained(folder / "model")
    runs = {kind: run(model, processor, folder / kind, kind == "with_tower") for kind in ("text_only", "with_tower")}
    expected = {"ids": runs["text_only"].pop("ids"), **runs}
    del runs["with_tower"]["ids"]
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    for path in folder.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False) + "\n")


if __name__ == "__main__":
    write_data()
    for chosen in sys.argv[1:] or CASES:
        write_case(chosen, CASES[chosen])
