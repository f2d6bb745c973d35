"""Writes tiny random diffusion pipelines, and what diffusers and PEFT make of them in f32, an image at a time.

Run it with torch, diffusers, transformers and peft installed, and name the folders to write, or none for all. Each gets
`model`, `adapter`, `expected.json` and `expected.safetensors`, which holds, for images i = 0, 1:

    pixels.i        [height, width, 3], in [-1, 1]
    latents.i       [rows, channels]: the VAE's mode, normalised and packed as the transformer takes it
    text.i          [tokens, width]; text.empty is the negative prompt's
    noise.i         as latents.i
    prediction.i    with the adapter, at sigma i, for (1 - sigma) * latents + sigma * noise
    gradient.KEY    of the mean of (prediction - (noise - latents))^2 over both images' elements
    sample.*        from noise.0 and caption 0: sigmas (with the final 0), latents, and pixels before any clamp
    *.tall          pixels and latents of an image that is taller than the strips in which the VAE works

Where there is a `training_adapter`, predictions and gradients are made with it too, and the sample without it.
`comfyui.json` describes the transformer's single file: each tensor's name, its shape, and the tensors of diffusers that
it holds end to end.
"""

import json
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import diffusers
import torch
import transformers
from diffusers.loaders import single_file_utils
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import save_file
from tokenizers import pre_tokenizers
from torch import Tensor

HERE = Path(__file__).parent
ADAPTER = "pytorch_lora_weights.safetensors"
CAPTIONS = ["a red wall", "the sea on a calm day, seen from far above"]
SIGMAS = [0.3125, 0.8125]
RANK, STEPS, GUIDANCE = 2, 4, 3.0
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "a"), ("e", "r"), ("i", "n"), ("Ġ", "s"), ("o", "n")]
CHAT_TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
{{- '<|im_start|>assistant\\n' }}
{%- if enable_thinking is defined and not enable_thinking %}
{{- '<think>\\n\\n</think>\\n\\n' }}
{%- endif %}
{%- endif %}
"""


def make_tokenizer() -> Any:
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in MERGES]
    tokenizer = transformers.Qwen2Tokenizer(vocab={s: i for i, s in enumerate(symbols)}, merges=MERGES)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.eos_token = "<|im_end|>"
    return tokenizer


def qwen3_sizes(tokenizer: Any) -> dict[str, Any]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 16,
        "intermediate_size": 20,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 8,
        "tie_word_embeddings": True,
    }


def qwen3_vl_config(tokenizer: Any) -> Any:
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
    vision = {
        "depth": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_heads": 2,
        "out_hidden_size": 16,
        "patch_size": 2,
        "num_position_embeddings": 4,
        "deepstack_visual_indexes": [],
    }
    text = qwen3_sizes(tokenizer) | {"rope_parameters": rope}
    return transformers.Qwen3VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=True)


@torch.no_grad()
def randomize(module: torch.nn.Module) -> None:
    """Leaves no tensor at a value, such as 0 or 1, that would hide its being skipped."""
    for name, tensor in module.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1)
        elif name.endswith("running_var"):
            tensor.uniform_(0.2, 0.8)
        elif name.endswith("gamma") or tensor.ndim == 1:
            tensor.uniform_(0.7, 1.3)
        elif tensor.ndim > 1:
            frames = tensor.shape[2] if tensor.ndim == 5 else 1  # an image meets one frame of a 3-D kernel
            tensor.normal_(0, (tensor[0].numel() / frames) ** -0.5)
            if tensor.numel() > 100_000:  # Z-Image fixes one size; with mostly zeros, git stores it small
                tensor.mul_(4 * (torch.rand(tensor.shape) < 1 / 32)).add_(0)
    for norm in module.modules():
        if type(norm).__name__ == "Krea2RMSNorm":  # it adds 1, and a softmax that is too sharp magnifies rounding
            norm.weight.sub_(1)


class Family(ABC):
    """What differs between the pipelines. Images are [1, 3, height, width], and rows [1, rows, channels]."""

    name: str
    negative_prompt: str
    sizes: tuple[tuple[int, int], ...] = ((40, 24), (16, 32))  # width, height
    row_side = 8  # pixels on a side of one packed row: the VAE's 4, times the patch's 2
    adapted = r"transformer_blocks\.(?!.*_mod\.)"  # in the names of the linear layers that take the adapter
    comfyui_names: ClassVar[dict[str, str]] = {}  # patterns in diffusers' names, and what replaces each in turn
    comfyui_converter = ""  # diffusers' function for the way back

    def text(self, pipeline: Any, caption: str) -> Tensor:
        return pipeline.encode_prompt(caption)[0]

    def pack(self, latents: Tensor) -> Tensor:
        """The pipeline's latents while it samples, as rows."""
        return latents

    @abstractmethod
    def build(self) -> Any: ...

    @abstractmethod
    def encode(self, pipeline: Any, image: Tensor) -> Tensor: ...

    @abstractmethod
    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor: ...

    @abstractmethod
    def sampling(self, noise: Tensor, grid: tuple[int, int]) -> dict[str, Any]: ...


class QwenImage(Family):
    name = "qwen_image"
    negative_prompt = " "

    def build(self) -> Any:
        tokenizer = make_tokenizer()
        text = {
            "vocab_size": len(tokenizer),
            "hidden_size": 24,
            "intermediate_size": 28,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 2, 2]},
        }
        vision = {
            "depth": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_heads": 2,
            "out_hidden_size": 24,
            "patch_size": 2,
        }
        return diffusers.QwenImagePipeline(
            tokenizer=tokenizer,
            text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(
                transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision)
            ),
            vae=diffusers.AutoencoderKLQwenImage(
                base_dim=6,
                z_dim=4,
                dim_mult=[1, 2, 2],
                num_res_blocks=1,
                temperal_downsample=[False, True],
                latents_mean=[0.3, -0.2, 0.1, -0.4],
                latents_std=[0.9, 0.6, 1.2, 0.75],
            ),
            transformer=diffusers.QwenImageTransformer2DModel(
                in_channels=16,
                out_channels=4,
                num_layers=3,
                attention_head_dim=16,
                num_attention_heads=2,
                joint_attention_dim=24,
                axes_dims_rope=(4, 6, 6),
            ),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
                use_dynamic_shifting=True,
                base_shift=0.5,
                max_shift=0.9,
                base_image_seq_len=256,
                max_image_seq_len=8192,
                shift_terminal=0.02,
            ),
        )

    def encode(self, pipeline: Any, image: Tensor) -> Tensor:
        vae = pipeline.vae
        mean, std = (torch.tensor(vae.config[key]).view(1, -1, 1, 1) for key in ["latents_mean", "latents_std"])
        latents = (vae.encode(image[:, :, None]).latent_dist.mode()[:, :, 0] - mean) / std
        return pipeline._pack_latents(latents, *latents.shape)

    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor:
        return pipeline.transformer(rows, encoder_hidden_states=text, timestep=sigma, img_shapes=[[(1, *grid)]]).sample

    def sampling(self, noise: Tensor, grid: tuple[int, int]) -> dict[str, Any]:
        return {"latents": noise, "true_cfg_scale": GUIDANCE, "negative_prompt": self.negative_prompt}


class Flux2Klein(Family):
    name = "flux2_klein"
    negative_prompt = ""

    def build(self) -> Any:
        tokenizer = make_tokenizer()
        tokenizer.chat_template = CHAT_TEMPLATE
        text = transformers.Qwen3Config(
            vocab_size=len(tokenizer),
            hidden_size=8,
            intermediate_size=12,
            num_hidden_layers=28,
            num_attention_heads=2,
            num_key_value_heads=1,
            head_dim=8,
            tie_word_embeddings=True,
            eos_token_id=tokenizer.eos_token_id,
            rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        )
        return diffusers.Flux2KleinPipeline(
            tokenizer=tokenizer,
            text_encoder=transformers.Qwen3ForCausalLM(text),
            vae=diffusers.AutoencoderKLFlux2(
                down_block_types=("DownEncoderBlock2D",) * 3,
                up_block_types=("UpDecoderBlock2D",) * 3,
                block_out_channels=(8, 12, 16),
                layers_per_block=1,
                latent_channels=4,
                norm_num_groups=4,
            ),
            transformer=diffusers.Flux2Transformer2DModel(
                in_channels=16,
                num_layers=2,
                num_single_layers=2,
                attention_head_dim=16,
                num_attention_heads=2,
                joint_attention_dim=24,
                axes_dims_rope=(4, 4, 4, 4),
                guidance_embeds=False,
            ),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, shift=3.0),
        )

    def encode(self, pipeline: Any, image: Tensor) -> Tensor:
        return pipeline._pack_latents(pipeline._encode_vae_image(image, None))

    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor:
        return pipeline.transformer(
            rows,
            encoder_hidden_states=text,
            timestep=sigma,
            img_ids=pipeline._prepare_latent_ids(torch.empty(1, 1, *grid)),
            txt_ids=pipeline._prepare_text_ids(text),
        ).sample

    def sampling(self, noise: Tensor, grid: tuple[int, int]) -> dict[str, Any]:
        return {"latents": noise.mT.unflatten(2, grid), "guidance_scale": GUIDANCE}


class ZImage(Family):
    name = "z_image"
    negative_prompt = ""
    adapted = r"\.(attention|feed_forward)\."
    comfyui_names: ClassVar = {
        r"all_(\w+)\.2-1": r"\1",
        r"to_[qkv]\.": "qkv.",
        r"to_out\.0": "out",
        r"norm_([qk])": r"\1_norm",
    }
    comfyui_converter = "convert_z_image_transformer_checkpoint_to_diffusers"

    def build(self) -> Any:
        tokenizer = make_tokenizer()
        tokenizer.chat_template = CHAT_TEMPLATE
        return diffusers.ZImagePipeline(
            tokenizer=tokenizer,
            text_encoder=transformers.Qwen3Model(transformers.Qwen3Config(**qwen3_sizes(tokenizer))),
            vae=diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 3,
                up_block_types=("UpDecoderBlock2D",) * 3,
                block_out_channels=(8, 8, 12),
                norm_num_groups=4,
                scaling_factor=0.3611,
                shift_factor=0.1159,
                use_quant_conv=False,
                use_post_quant_conv=False,
            ),
            transformer=diffusers.ZImageTransformer2DModel(
                in_channels=4,
                dim=32,
                n_layers=2,
                n_refiner_layers=1,
                n_heads=2,
                n_kv_heads=2,
                cap_feat_dim=16,
                axes_dims=[4, 6, 6],
            ),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0),
        )

    def text(self, pipeline: Any, caption: str) -> Tensor:
        return pipeline.encode_prompt(caption, do_classifier_free_guidance=False)[0][0][None]

    def pack(self, latents: Tensor) -> Tensor:
        return latents.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)

    def unpack(self, rows: Tensor, grid: tuple[int, int]) -> Tensor:
        return rows.view(1, *grid, 2, 2, -1).permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)

    def encode(self, pipeline: Any, image: Tensor) -> Tensor:
        vae = pipeline.vae
        return self.pack((vae.encode(image).latent_dist.mode() - vae.config.shift_factor) * vae.config.scaling_factor)

    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor:
        video = self.unpack(rows, grid)[0, :, None]
        return -self.pack(pipeline.transformer([video], 1 - sigma, [text[0]]).sample[0][None, :, 0])

    def sampling(self, noise: Tensor, grid: tuple[int, int]) -> dict[str, Any]:
        return {"latents": self.unpack(noise, grid), "guidance_scale": GUIDANCE - 1}


class Krea2(QwenImage):
    name = "krea2"
    negative_prompt = ""
    adapted = r"\.(attn|ff)\."
    comfyui_names: ClassVar = {
        r"^img_in": "first",
        r"^time_embed\.linear_1": "tmlp.0",
        r"^time_embed\.linear_2": "tmlp.2",
        r"^time_mod_proj": "tproj.1",
        r"^txt_in\.norm\.weight": "txtmlp.0.scale",
        r"^txt_in\.linear_1": "txtmlp.1",
        r"^txt_in\.linear_2": "txtmlp.3",
        r"^text_fusion": "txtfusion",
        r"^transformer_blocks": "blocks",
        r"^final_layer\.scale_shift_table": "last.modulation.lin",
        r"^final_layer\.norm\.weight": "last.norm.scale",
        r"^final_layer": "last",
        r"to_([qkv])\.": r"w\1.",
        r"to_out\.0": "wo",
        r"to_gate": "gate",
        r"norm_([qk])\.weight": r"qknorm.\1norm.scale",
        r"\.ff\.": ".mlp.",
        r"norm1\.weight": "prenorm.scale",
        r"norm2\.weight": "postnorm.scale",
        r"scale_shift_table": "mod.lin",
    }
    comfyui_converter = "convert_krea2_transformer_checkpoint_to_diffusers"

    def build(self) -> Any:
        tokenizer = make_tokenizer()
        return diffusers.Krea2Pipeline(
            tokenizer=tokenizer,
            text_encoder=transformers.Qwen3VLModel(qwen3_vl_config(tokenizer)),
            vae=diffusers.AutoencoderKLQwenImage(
                base_dim=4,
                z_dim=4,
                dim_mult=[1, 2, 2],
                num_res_blocks=1,
                temperal_downsample=[False, True],
                latents_mean=[0.3, -0.2, 0.1, -0.4],
                latents_std=[0.9, 0.6, 1.2, 0.75],
            ),
            transformer=diffusers.Krea2Transformer2DModel(
                in_channels=16,
                num_layers=2,
                attention_head_dim=16,
                num_attention_heads=2,
                num_key_value_heads=1,
                intermediate_size=40,
                timestep_embed_dim=16,
                text_hidden_dim=16,
                num_text_layers=3,
                text_num_attention_heads=2,
                text_num_key_value_heads=2,
                text_intermediate_size=24,
                num_layerwise_text_blocks=2,
                num_refiner_text_blocks=1,
                axes_dims_rope=(4, 6, 6),
            ),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, max_image_seq_len=6400),
            text_encoder_select_layers=(1, 2, 3),
            is_distilled=True,
        )

    def text(self, pipeline: Any, caption: str) -> Tensor:
        states, real = pipeline.encode_prompt(caption)
        return states[real].flatten(1)[None]

    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor:
        places = pipeline.prepare_position_ids(text.shape[1], *grid, "cpu")
        return pipeline.transformer(rows, text.unflatten(2, (3, -1)), sigma, places).sample

    def sampling(self, noise: Tensor, grid: tuple[int, int]) -> dict[str, Any]:
        return {"latents": noise, "guidance_scale": GUIDANCE - 1}


class QwenImage21(QwenImage):
    name = "qwen_image21"
    sizes = ((64, 32), (32, 32))
    row_side = 16
    comfyui_names: ClassVar = {r"img_mlp\.(gate_layer|proj)": "img_mlp.gate_up"}
    comfyui_converter = "convert_qwen_image21_transformer_checkpoint_to_diffusers"

    def build(self) -> Any:
        tokenizer = make_tokenizer()
        marks = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
        tokenizer.add_tokens(marks, special_tokens=True)
        return diffusers.QwenImage21Pipeline(
            processor=transformers.Qwen3VLProcessor(
                transformers.Qwen2VLImageProcessor(),
                tokenizer,
                transformers.Qwen3VLVideoProcessor(),
                CHAT_TEMPLATE.replace("message.content", "message.content[0].text"),
            ),
            text_encoder=transformers.Qwen3VLForConditionalGeneration(qwen3_vl_config(tokenizer)),
            vae=diffusers.AutoencoderKLQwenImage21(
                base_dim=4,
                decoder_base_dim=3,
                z_dim=8,
                dim_mult=[1, 1, 2, 4, 4],
                num_res_blocks=1,
                latents_mean=[0.3, -0.2, 0.1, -0.4, 0.5, 0.0, -0.1, 0.2],
                latents_std=[0.9, 0.6, 1.2, 0.75, 1.1, 0.8, 1.3, 0.7],
            ),
            transformer=diffusers.QwenImage21Transformer2DModel(
                in_channels=8,
                out_channels=8,
                num_layers=3,
                attention_head_dim=16,
                num_attention_heads=2,
                context_in_dim=16,
                mlp_ratio=2,
                axes_dims_rope=(4, 6, 6),
            ),
            scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, shift_terminal=0.02),
            sample_sigmas=[1.0, 0.9, 0.7, 0.3],
        )

    def encode(self, pipeline: Any, image: Tensor) -> Tensor:
        opaque = torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
        return pipeline._encode_vae_image(opaque[:, :, None], None).flatten(2).mT

    def predict(self, pipeline: Any, rows: Tensor, grid: tuple[int, int], text: Tensor, sigma: Tensor) -> Tensor:
        words = text.shape[1]
        is_image = torch.arange(words + rows.shape[1] // 4)[None] >= words
        return pipeline.transformer(rows, text, sigma, [[(1, *grid)]], is_image).sample[:, words:]


def write_model(family: Family, folder: Path) -> Any:
    """Stores the pipeline in bf16, and returns what loads from there, in f32."""
    pipeline = family.build()
    for module in [pipeline.text_encoder, pipeline.vae, pipeline.transformer]:
        randomize(module)
    pipeline.to(torch.bfloat16).save_pretrained(folder)
    return type(pipeline).from_pretrained(folder, dtype=torch.float32)


def add_adapter(transformer: Any, adapter: str, pattern: str, rank: int) -> dict[str, Tensor]:
    """Adapts the linear layers whose names have the pattern, and returns the parameters."""
    targets = [
        name.removesuffix(".base_layer")
        for name, module in transformer.named_modules()
        if isinstance(module, torch.nn.Linear) and re.search(pattern, name) and "lora_" not in name
    ]
    transformer.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), adapter)
    parameters = get_peft_model_state_dict(transformer, dict(transformer.named_parameters()), adapter)
    for parameter in parameters.values():
        parameter.data.normal_(0, 0.15)
    return dict(parameters)


def write_adapter(family: Family, transformer: Any, folder: Path) -> dict[str, Tensor]:
    """Adapts every attention and MLP layer of the blocks, and returns the parameters by their keys in the file."""
    state = add_adapter(transformer, folder.name, family.adapted, RANK)
    parameters = {f"transformer.{name}": parameter for name, parameter in state.items()}
    folder.mkdir()
    save_file({key: parameter.data for key, parameter in parameters.items()}, folder / ADAPTER)
    return parameters


def comfyui_name(family: Family, name: str) -> str:
    for pattern, replacement in family.comfyui_names.items():
        name = re.sub(pattern, replacement, name)
    return name


def in_fused_order(names: Iterable[str]) -> list[str]:
    """q, k and v; and gate_layer and proj."""
    return sorted(names, key=lambda name: name.replace("to_q", "to_a"))


@torch.no_grad()
def write_training_adapter(family: Family, transformer: Any, folder: Path) -> None:
    """It adapts every linear layer, under ComfyUI's names. The parts of a fused layer have one A."""
    state = add_adapter(transformer, folder.name, "", RANK + 1)
    tensors: dict[str, Tensor] = {}
    for own in in_fused_order(state):
        name = "diffusion_model." + comfyui_name(family, own)
        if name not in tensors:
            tensors[name] = state[own].data
        elif "lora_A" in name:
            state[own].copy_(tensors[name])
        else:
            tensors[name] = torch.cat([tensors[name], state[own]])
    folder.mkdir()
    save_file(tensors, folder / ADAPTER)


def write_comfyui_names(family: Family, state: dict[str, Tensor], path: Path) -> None:
    """diffusers must turn the file that this describes into the same transformer again."""
    parts: dict[str, list[str]] = {}
    for own in in_fused_order(state):
        parts.setdefault(comfyui_name(family, own), []).append(own)
    tensors = {name: torch.cat([state[own] for own in owns]) for name, owns in parts.items()}
    tensors |= {name: tensor.flatten() for name, tensor in tensors.items() if name.endswith("mod.lin")}
    again = getattr(single_file_utils, family.comfyui_converter)(dict(tensors))
    torch.testing.assert_close(again, dict(state), rtol=0, atol=0)
    lines = [json.dumps([name, list(tensors[name].shape), owns]) for name, owns in parts.items()]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def random_pixels(size: tuple[int, int]) -> Tensor:
    return torch.randint(256, (size[1], size[0], 3)) / 127.5 - 1


def grid_of(family: Family, size: tuple[int, int]) -> tuple[int, int]:
    return size[1] // family.row_side, size[0] // family.row_side


def sample(family: Family, pipeline: Any, noise: Tensor) -> dict[str, Tensor]:
    seen = {}

    def keep_latents(_pipeline: Any, _step: int, _time: Tensor, values: dict[str, Tensor]) -> dict[str, Tensor]:
        seen["sample.latents"] = family.pack(values["latents"])[0]
        return {}

    def keep_pixels(_module: Any, _inputs: Any, output: Tensor) -> None:
        seen["sample.pixels"] = output.squeeze()[:3].permute(1, 2, 0)

    pipeline.vae.decoder.register_forward_hook(keep_pixels)  # Qwen-Image's decode() clamps
    pipeline(
        prompt=CAPTIONS[0],
        width=family.sizes[0][0],
        height=family.sizes[0][1],
        num_inference_steps=STEPS,
        callback_on_step_end=keep_latents,
        **family.sampling(noise[None], grid_of(family, family.sizes[0])),
    )
    return seen | {"sample.sigmas": pipeline.scheduler.sigmas}


def write(family: Family) -> None:
    torch.manual_seed(0)
    folder = HERE / family.name
    shutil.rmtree(folder, ignore_errors=True)
    pipeline = write_model(family, folder / "model")
    if family.comfyui_names:
        write_comfyui_names(family, pipeline.transformer.state_dict(), folder / "comfyui.json")
    parameters = write_adapter(family, pipeline.transformer, folder / "adapter")
    if family.comfyui_names:
        write_training_adapter(family, pipeline.transformer, folder / "training_adapter")
        pipeline.transformer.set_adapter(["adapter", "training_adapter"])
    tensors, squares = {}, []
    with torch.no_grad():
        tensors["text.empty"] = family.text(pipeline, family.negative_prompt)[0]
    for i, (caption, size, sigma) in enumerate(zip(CAPTIONS, family.sizes, SIGMAS, strict=True)):
        pixels = random_pixels(size)
        with torch.no_grad():
            latents = family.encode(pipeline, pixels.permute(2, 0, 1)[None])
            text = family.text(pipeline, caption)
        noise = torch.randn(latents.shape)
        noisy = (1 - sigma) * latents + sigma * noise
        prediction = family.predict(pipeline, noisy, grid_of(family, size), text, torch.tensor([sigma]))
        squares.append((prediction - (noise - latents)).square().flatten())
        rows = {"latents": latents, "text": text, "noise": noise, "prediction": prediction}
        tensors |= {f"pixels.{i}": pixels} | {f"{name}.{i}": batch[0] for name, batch in rows.items()}
    loss = torch.cat(squares).mean()
    gradients = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    tensors |= {f"gradient.{key}": gradient for key, gradient in zip(parameters, gradients, strict=True)}
    pipeline.transformer.set_adapter("adapter")
    tensors |= sample(family, pipeline, tensors["noise.0"])
    tensors["pixels.tall"] = random_pixels((family.row_side, 9 * family.row_side))
    tensors["latents.tall"] = family.encode(pipeline, tensors["pixels.tall"].permute(2, 0, 1)[None])[0]
    save_file({key: tensor.detach().contiguous() for key, tensor in tensors.items()}, folder / "expected.safetensors")
    expected = {
        "diffusers": diffusers.__version__,
        "images": [
            {"caption": caption, "width": width, "height": height, "sigma": sigma, "loss": square.mean().item()}
            for caption, (width, height), sigma, square in zip(CAPTIONS, family.sizes, SIGMAS, squares, strict=True)
        ],
        "loss": loss.item(),
        "sample": {"image": 0, "steps": STEPS, "guidance": GUIDANCE, "negative_prompt": family.negative_prompt},
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
    print(family.name, {key: list(tensor.shape) for key, tensor in tensors.items() if "gradient" not in key})


if __name__ == "__main__":
    for each in [QwenImage(), Flux2Klein(), ZImage(), Krea2(), QwenImage21()]:
        if each.name in sys.argv[1:] or len(sys.argv) == 1:
            write(each)
