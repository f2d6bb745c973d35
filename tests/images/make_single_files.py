"""Writes the tiny pipelines' parts in the layouts that ComfyUI loads. Needs diffusers and gguf."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import gguf
import torch
from diffusers.loaders.single_file_utils import (
    convert_flux2_transformer_checkpoint_to_diffusers,
    convert_ldm_vae_checkpoint,
    convert_wan_vae_to_diffusers,
)
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
OUT = HERE / "single_files"
Tensors = dict[str, torch.Tensor]

BFL_NAMES = {
    r"^x_embedder": "img_in",
    r"^context_embedder": "txt_in",
    r"^time_guidance_embed.timestep_embedder.linear_1": "time_in.in_layer",
    r"^time_guidance_embed.timestep_embedder.linear_2": "time_in.out_layer",
    r"(modulation\w*)\.linear": r"\1.lin",
    r"^norm_out.linear": "final_layer.adaLN_modulation.1",
    r"^proj_out": "final_layer.linear",
    r"^single_transformer_blocks(.\d+).attn.to_qkv_mlp_proj": r"single_blocks\1.linear1",
    r"^single_transformer_blocks(.\d+).attn.to_out": r"single_blocks\1.linear2",
    r"^single_transformer_blocks(.\d+).attn": r"single_blocks\1",
    r"^transformer_blocks": "double_blocks",
    r"\.attn.(to_add_out|norm_added|add_)": r".txt_attn.\1",
    r"\.attn\.": ".img_attn.",
    r"to_add_out|to_out.0": "proj",
    r"add_q_proj|to_q\b": "qkv",
    r"norm_(added_)?q.weight": "norm.query_norm.scale",
    r"norm_(added_)?k.weight": "norm.key_norm.scale",
    r"\.ff\.": ".img_mlp.",
    r"\.ff_context\.": ".txt_mlp.",
    r"linear_in": "0",
    r"linear_out": "2",
}


def part(pipeline: str, name: str) -> Tensors:
    return load_file(next((HERE.parent / "pipelines" / pipeline / "model" / name).glob("*.safetensors")))


def renamed(name: str, rules: dict[str, Any]) -> str:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def ldm_name(name: str, levels: int) -> str:
    rules = {
        r"up_blocks.(\d+)": lambda match: f"up.{levels - 1 - int(match[1])}",
        r"down_blocks": "down",
        r"(down|up)samplers.0": r"\1sample",
        r"mid_block.resnets.(\d)": lambda match: f"mid.block_{int(match[1]) + 1}",
        r"mid_block.attentions.0": "mid.attn_1",
        r"resnets": "block",
        r"conv_shortcut": "nin_shortcut",
        r"to_out.0": "proj_out",
        r"to_([qkv])": r"\1",
        r"(group_|conv_)norm": "norm",
    }
    return renamed(name, rules)


def wan_name(name: str, blocks: int, shortcuts: bool = False) -> str:
    by_level = {  # as ComfyUI's Wan 2.2 VAE has them
        r"(down|up)_blocks.(\d+).resnets": r"\1samples.\2.\1samples",
        r"down_blocks.(\d+).downsampler": rf"downsamples.\1.downsamples.{blocks}",
        r"up_blocks.(\d+).upsampler": rf"upsamples.\1.upsamples.{blocks + 1}",
    }
    rules = {
        r"up_blocks.(\d+).resnets.(\d+)": lambda match: f"upsamples.{int(match[1]) * (blocks + 2) + int(match[2])}",
        r"up_blocks.(\d+).upsamplers.0": lambda match: f"upsamples.{(int(match[1]) + 1) * (blocks + 2) - 1}",
        r"down_blocks": "downsamples",
        r"mid_block.resnets.(\d)": lambda match: f"middle.{2 * int(match[1])}",
        r"mid_block.attentions.0": "middle.1",
        r"norm1": "residual.0",
        r"conv1": "residual.2",
        r"norm2": "residual.3",
        r"conv2": "residual.6",
        r"conv_shortcut": "shortcut",
        r"norm_out": "head.0",
        r"conv_out": "head.2",
        r"post_quant_conv": "conv2",
        r"conv_in|quant_conv": "conv1",
    }
    return renamed(name, (by_level if shortcuts else {}) | rules)


def save_vae_names() -> None:
    """For each tiny VAE, the original name of every module. diffusers confirms the rules that it knows."""
    wan, ldm = (
        diffusers.AutoencoderKLQwenImage(base_dim=2),
        diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[32, 64, 96, 96],
            layers_per_block=2,
        ),
    )
    for vae, back in [
        (wan, convert_wan_vae_to_diffusers({wan_name(n, 2): t for n, t in wan.state_dict().items()})),
        (ldm, convert_ldm_vae_checkpoint({ldm_name(n, 4): t for n, t in ldm.state_dict().items()}, ldm.config)),
    ]:
        assert all(back[name].flatten().equal(t.flatten()) for name, t in vae.state_dict().items() if t.ndim != 2)
        assert back.keys() == vae.state_dict().keys()
    rules = {
        "qwen_image": partial(wan_name, blocks=1),
        "qwen_image21": partial(wan_name, blocks=1, shortcuts=True),
        "krea2": partial(wan_name, blocks=1),
        "z_image": partial(ldm_name, levels=3),
        "flux2_klein": partial(ldm_name, levels=3),
    }
    modules = {name: {key.rpartition(".")[0] for key in part(name, "vae")} for name in rules}
    names = {name: {module: rule(module) for module in modules[name]} for name, rule in rules.items()}
    (OUT / "vae_names.json").write_text(json.dumps(names, sort_keys=True) + "\n")


def save_text_encoders() -> None:
    tensors = part("qwen_image", "text_encoder")
    headless = {name: tensor for name, tensor in tensors.items() if not name.startswith("lm_head")}
    layers = {name: tensor for name, tensor in headless.items() if ".layers." in name}
    marker = {"scaled_fp8": torch.zeros(2).to(torch.float8_e4m3fn)}
    save("qwen_text_encoder_scaled", headless | scaled(layers, "scale_weight", "scale_input") | marker)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2VL, 2)
    text = {names.get_name(name, [".weight", ".bias"]): t for name, t in tensors.items() if "visual" not in name}
    save_gguf("qwen_text_encoder", {str(name): tensor for name, tensor in text.items()}, "qwen2vl")


def to_bfl(tensors: Tensors) -> Tensors:
    result = {}
    for name, tensor in tensors.items():
        if re.search(r"\.(to_|add_)[kv](_proj)?\.", name):
            continue
        if re.search(r"\.(to_|add_)q(_proj)?\.", name):
            tensor = torch.cat([tensors[name.replace("_q", "_" + letter)] for letter in "qkv"])
        if name.startswith("norm_out"):
            tensor = tensor.roll(len(tensor) // 2, 0)
        result[renamed(name, BFL_NAMES)] = tensor
    back = convert_flux2_transformer_checkpoint_to_diffusers(dict(result))
    assert back.keys() == tensors.keys() and all(back[name].equal(tensors[name]) for name in tensors)
    return result


def scaled(tensors: Tensors, scale: str, input_scale: str) -> Tensors:
    """Fused q, k and v get a scale for each row, the last layer a scale of 1, and other matrices one scale."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.ndim < 2:
            continue
        module, factor = name.removesuffix("weight"), torch.tensor(1.0)
        if not name.startswith("proj_out"):
            sizes = tensor.float().abs()
            factor = (sizes.amax(1, keepdim=True) if "qkv" in name else sizes.max()) / 448
            result[name] = (tensor.float() / factor).to(torch.float8_e4m3fn)
        result |= {module + scale: factor, module + input_scale: torch.tensor(0.5)}
    return result


def save(name: str, tensors: Tensors, prefix: str = "") -> None:
    save_file({prefix + key: tensor.contiguous() for key, tensor in tensors.items()}, OUT / f"{name}.safetensors")


def save_gguf(name: str, tensors: Tensors, architecture: str = "flux") -> None:
    writer, q8 = gguf.GGUFWriter(OUT / f"{name}.gguf", architecture), gguf.GGMLQuantizationType.Q8_0
    for key, tensor in tensors.items():
        values = tensor.float().numpy()
        if values.ndim == 2 and values.shape[1] % 32 == 0:
            writer.add_tensor(key, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(key, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    OUT.mkdir(exist_ok=True)
    flux, qwen = to_bfl(part("flux2_klein", "transformer")), part("qwen_image", "transformer")
    save("flux2_bf16", {name: tensor.bfloat16() for name, tensor in flux.items()}, "model.diffusion_model.")
    marker = {"single_blocks.0.linear1.comfy_quant": torch.tensor(list(b'{"format": "float8_e4m3fn"}')).byte()}
    save("flux2_scaled", scaled(flux, "weight_scale", "input_scale") | marker)
    save_gguf("flux2_q8_0", flux)
    plain = {n: t.to(torch.float8_e5m2 if "txt_mlp" in n else torch.float8_e4m3fn) for n, t in qwen.items()}
    save("qwen_image_fp8", plain, "model.diffusion_model.")
    marker = {"scaled_fp8": torch.zeros(2).to(torch.float8_e4m3fn)}
    save("qwen_image_scaled", scaled(qwen, "scale_weight", "scale_input") | marker)
    save_text_encoders()
    save_vae_names()


if __name__ == "__main__":
    main()
