"""Writes what diffusers' two Qwen-Image-Edit pipelines make of control images, with the weights of the tiny Qwen-Image.

Run it with torch, diffusers and transformers installed. `edit/model` holds the files that replace those of
tests/pipelines/qwen_image/model, and `edit/expected.safetensors`:

    text.first      the prompt's rows in QwenImageEditPipeline, with the first control image
    text.plus       in QwenImageEditPlusPipeline, with both; text.negative is the negative prompt's
    noise           [patches, channels]
    latents.*       what that pipeline samples from it: `same_time`, or with the transformer's `zero_cond_t`
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit, pipeline_qwenimage_edit_plus
from PIL import Image
from safetensors.torch import save_file

HERE = Path(__file__).parent / "edit"
BASE = Path(__file__).parent.parent / "pipelines/qwen_image/model"
PROMPT = "paint the wall red"
SIZES = {"wide.png": (40, 24), "tall.png": (24, 40)}  # each is a bucket at --resolution 32
RENAMED = {"<think>": "<|vision_start|>", "</think>": "<|vision_end|>", "<|endoftext|>": "<|image_pad|>"}


def write(name: str, content: Any) -> None:
    path = HERE / "model" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False) + "\n")


def read(name: str) -> Any:
    return json.loads((BASE / name).read_text())


def write_model() -> None:
    """The vocabulary cannot grow, so tokens that are not needed become those of images."""
    tokenizer = read("tokenizer/tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {RENAMED.get(token, token): index for token, index in vocabulary.items()}
    for token in tokenizer["added_tokens"]:
        token["content"] = RENAMED.get(token["content"], token["content"])
    write("tokenizer/tokenizer.json", tokenizer)
    ends = {"pad_token": "<|im_end|>", "unk_token": None}
    write("tokenizer/tokenizer_config.json", read("tokenizer/tokenizer_config.json") | ends)
    image_token = next(token["id"] for token in tokenizer["added_tokens"] if token["content"] == "<|image_pad|>")
    write("text_encoder/config.json", read("text_encoder/config.json") | {"image_token_id": image_token})
    write("processor/preprocessor_config.json", {"patch_size": 2, "min_pixels": 16, "max_pixels": 600})


def load(kind: Any, folder: Path) -> Any:
    base = diffusers.QwenImagePipeline.from_pretrained(folder, dtype=torch.float32)  # type: ignore[no-untyped-call]
    images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder / "processor")
    processor = transformers.Qwen2_5_VLProcessor(images, base.tokenizer, transformers.Qwen2VLVideoProcessor())

    # Without these types transformers 5 counts an image's tokens as text, which is not how the models were trained.
    def add_types(model: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return arguments, named | {"mm_token_type_ids": (named["input_ids"] == model.config.image_token_id).int()}

    base.text_encoder.register_forward_pre_hook(add_types, with_kwargs=True)
    return kind(**base.components, processor=processor)


@torch.no_grad()
def expected_of(folder: Path, images: list[Image.Image]) -> dict[str, torch.Tensor]:
    def shown(pipeline: Any, image: Image.Image, area: int) -> Image.Image:
        width, height, _ = pipeline_qwenimage_edit.calculate_dimensions(area, image.width / image.height)
        resized: Image.Image = pipeline.image_processor.resize(image, height, width)
        return resized

    first, plus = load(diffusers.QwenImageEditPipeline, folder), load(diffusers.QwenImageEditPlusPipeline, folder)
    small = [shown(plus, image, pipeline_qwenimage_edit_plus.CONDITION_IMAGE_SIZE) for image in images]
    noise = torch.randn(1, 15, 16)
    expected = {
        "text.first": first.encode_prompt(PROMPT, shown(first, images[0], 1024 * 1024))[0],
        "text.plus": plus.encode_prompt(PROMPT, small)[0],
        "text.negative": plus.encode_prompt(" ", small)[0],
        "noise": noise,
    }
    # The VAE gets each image at its own size, in place of a million pixels.
    usual, own = pipeline_qwenimage_edit_plus.calculate_dimensions, {w / h: (w, h) for w, h in SIZES.values()}
    pipeline_qwenimage_edit_plus.calculate_dimensions = lambda area, ratio: (
        own[ratio] if area == pipeline_qwenimage_edit_plus.VAE_IMAGE_SIZE else usual(area, ratio)
    )
    for name in ("same_time", "zero_cond_t"):
        for module in (plus.transformer, *plus.transformer.transformer_blocks):
            module.zero_cond_t = name == "zero_cond_t"
        settings = {"true_cfg_scale": 3.0, "num_inference_steps": 2, "width": 40, "height": 24}
        expected[f"latents.{name}"] = plus(images, PROMPT, " ", latents=noise, output_type="latent", **settings).images
    return {name: rows[0].contiguous() for name, rows in expected.items()}


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(HERE, ignore_errors=True)
    write_model()
    for name, (width, height) in SIZES.items():
        coarse = Image.fromarray(torch.randint(256, (height // 4, width // 4, 3), dtype=torch.uint8).numpy())
        coarse.resize((width, height), Image.Resampling.NEAREST).save(HERE / name)
    with tempfile.TemporaryDirectory() as folder:
        for part in (BASE, HERE / "model"):
            shutil.copytree(part, folder, dirs_exist_ok=True)
        images: list[Image.Image] = [Image.open(HERE / name) for name in SIZES]
        save_file(expected_of(Path(folder), images), HERE / "expected.safetensors")


if __name__ == "__main__":
    main()
