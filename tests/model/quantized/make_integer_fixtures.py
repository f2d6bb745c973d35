"""Writes tensors and tiny models in AWQ, GPTQ and compressed-tensors, packed and read back by those libraries.

It needs what ../golden/make_goldens.py does, and accelerate, autoawq, auto-gptq and compressed-tensors.
"""

import importlib
import importlib.util
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).parents[2] / "golden"))
goldens: Any = importlib.import_module("make_goldens")

Tensors = dict[str, torch.Tensor]
Settings = dict[str, Any]

FIXTURES = Path(__file__).parent / "integer_fixtures"


def import_alone(name: str) -> Any:
    """Without its packages' __init__.py, which need an older transformers."""
    parts = name.split(".")
    for package in (".".join(parts[:count]) for count in range(1, len(parts))):
        spec = importlib.util.find_spec(package)
        assert spec, f"{package} is not installed"
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    return importlib.import_module(name)


def draw(rows: int, cols: int, bits: int, group: int, symmetric: bool, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    """Codes, and each group's scale and zero. AutoGPTQ cannot store a zero of 0."""
    groups = -(-cols // group)
    scales = ((0.3 + torch.rand(rows, groups)) / 2**bits).to(dtype)
    zeros = torch.full((rows, groups), 2 ** (bits - 1)) if symmetric else torch.randint(1, 2**bits, (rows, groups))
    return torch.randint(2**bits, (rows, cols)), scales, zeros


def as_layer(weight: torch.Tensor) -> torch.nn.Linear:
    layer = torch.nn.Linear(*reversed(weight.shape), bias=False)
    layer.weight.data = weight
    return layer


def awq(rows: int, cols: int, settings: Settings) -> tuple[Tensors, torch.Tensor]:
    library, group = import_alone("awq.modules.linear.gemm"), settings["group_size"]
    codes, scales, zeros = draw(rows, cols, 4, group, False, torch.float16)
    zeros[0] = 0
    of = torch.arange(cols) // group
    layer = as_layer(scales.float()[:, of] * (codes - zeros[:, of]))
    packed = library.WQLinear_GEMM.from_linear(layer, 4, group, scales=scales.T.float(), zeros=zeros.T)
    return packed.state_dict(), library.dequantize_gemm(
        packed.qweight, packed.qzeros, packed.scales.float(), 4, group
    ).T


def gptq(rows: int, cols: int, settings: Settings) -> tuple[Tensors, torch.Tensor]:
    bits, group = settings["bits"], cols if settings["group_size"] == -1 else settings["group_size"]
    codes, scales, zeros = draw(rows, cols, bits, group, settings["sym"], torch.float16)
    of = ((torch.randperm(cols) if settings["desc_act"] else torch.arange(cols)) // group).int()
    packed = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(bits, group, cols, rows, False)
    packed.pack(as_layer(scales.float()[:, of] * (codes - zeros[:, of])), scales.float(), zeros.float(), of)
    return packed.state_dict() | {"scales": packed.scales.half()}, packed(torch.eye(cols)).T


def compressed(
    rows: int, cols: int, settings: Settings, dtype: torch.dtype = torch.bfloat16
) -> tuple[Tensors, torch.Tensor]:
    arguments = QuantizationArgs(**settings["config_groups"]["all"]["weights"])
    scheme, half = QuantizationScheme(targets=["Linear"], weights=arguments), 2 ** (arguments.num_bits - 1)
    group = arguments.group_size or cols
    codes, scales, zeros = draw(rows, cols, arguments.num_bits, group, arguments.symmetric, dtype)
    scales[0] *= 2**-24 if dtype == torch.bfloat16 else 1  # which f16 cannot hold
    of = torch.arange(cols) // group
    state = {"weight_scale": scales.float(), "weight_zero_point": (zeros - half).to(torch.int8)}
    packed = PackedQuantizationCompressor.compress(
        state | {"weight": scales.float()[:, of] * (codes - zeros[:, of])}, scheme
    )
    return packed | {"weight_scale": scales}, PackedQuantizationCompressor.decompress(packed, scheme)["weight"]


def compressed_f16(rows: int, cols: int, settings: Settings) -> tuple[Tensors, torch.Tensor]:
    return compressed(rows, cols, settings, torch.float16)


def fp4(rows: int, cols: int, settings: Settings) -> tuple[Tensors, torch.Tensor]:
    arguments = QuantizationArgs(**settings["config_groups"]["all"]["weights"])
    codes = torch.randint(256, (rows, cols // 2), dtype=torch.uint8)
    stored = torch.randint(40, 125, (rows, cols // arguments.group_size), dtype=torch.uint8)
    tensors = {"weight_packed": codes, "weight_scale": stored}
    scales = stored.view(torch.float8_e8m0fnu)
    if arguments.group_size == 16:
        scales = stored.view(torch.float8_e4m3fn)
        tensors |= {"weight_scale": scales, "weight_global_scale": torch.tensor([730.0])}
    levels = unpack_fp4_from_uint8(codes, rows, cols, torch.float32)
    divisor = tensors.get("weight_global_scale")
    return tensors, dequantize(levels, scales.float(), args=arguments, global_scale=divisor, dtype=torch.float32)


def gptq_settings(**changes: Any) -> Settings:
    return {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False} | changes


def compressed_settings(form: str = "pack-quantized", **changes: Any) -> Settings:
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32} | changes
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": {"all": {"weights": weights}}}


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
NVFP4 = compressed_settings("nvfp4-pack-quantized", type="float", strategy="tensor_group", group_size=16)
# Each name starts with the dtype that its rows must have.
TENSORS: dict[str, tuple[Any, int, int, Settings]] = {
    "q5_0.awq": (awq, 32, 128, AWQ | {"group_size": 64}),
    "f32.awq_short_groups": (awq, 32, 16, AWQ | {"group_size": 8}),
    "q4_0.gptq": (gptq, 32, 64, gptq_settings()),
    "q5_0.gptq_asymmetric": (gptq, 32, 64, gptq_settings(sym=False)),
    "f32.gptq_act_order": (gptq, 32, 64, gptq_settings(sym=False, desc_act=True)),
    "q4_0.gptq_3_bits": (gptq, 32, 32, gptq_settings(bits=3, sym=False)),
    "q8_0.gptq_8_bits": (gptq, 32, 32, gptq_settings(bits=8, group_size=-1)),
    "q4_bf16.compressed": (compressed, 5, 96, compressed_settings()),
    "q5_bf16.compressed_asymmetric": (compressed, 11, 64, compressed_settings(symmetric=False)),
    "q4_0.compressed": (compressed_f16, 3, 64, compressed_settings()),
    "f32.compressed_rows": (compressed, 3, 37, compressed_settings(strategy="channel", group_size=None)),
    "mxfp4.compressed": (fp4, 3, 64, compressed_settings("mxfp4-pack-quantized", type="float")),
    "f32.nvfp4": (fp4, 3, 48, NVFP4),
}


def save(tensors: Tensors, path: Path, metadata: dict[str, str]) -> None:
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path, metadata)


def write_tensors() -> None:
    """Each has a file of its own, whose metadata has its quantization_config."""
    for name, (quantize, rows, cols, settings) in TENSORS.items():
        parts, values = quantize(rows, cols, settings)
        tensors = {f"{name}.{key}": part for key, part in parts.items()} | {f"expected.{name}.weight": values.float()}
        save(tensors, FIXTURES / "tensors" / f"{name}.safetensors", {"quantization_config": json.dumps(settings)})


def write_model(name: str, quantize: Any, settings: Settings) -> None:
    """A mixture of experts as make_goldens.py writes them, computed from the dequantized weights."""
    case = FIXTURES / name
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_key_value_heads": 4, "moe_intermediate_size": 32}
    goldens.save_model(
        case / "model", "qwen3_moe", torch.bfloat16, sizes | {"num_experts": 3, "num_experts_per_tok": 2}
    )
    plain: Tensors = {}
    for path in sorted((case / "model").glob("*.safetensors*")):
        plain |= {key: t.clone() for key, t in load_file(path).items()} if path.suffix != ".json" else {}
        path.unlink()
    stored = dict(plain)
    for key in [key for key in plain if key.endswith("_proj.weight")]:
        parts, plain[key] = quantize(*stored.pop(key).shape, settings)
        stored |= {key.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
    save(plain, case / "model" / "model.safetensors", {"format": "pt"})
    goldens.save_adapter(case, {"target_modules": ["q_proj", "o_proj"]})
    run = goldens.train(case, "lora_gradient", goldens.RUNS["lora_gradient"], goldens.make_records())
    (case / "expected.json").write_text(json.dumps({"runs": {"lora_gradient": run}}, indent=1) + "\n")
    save(stored, case / "model" / "model.safetensors", {"format": "pt"})
    config = json.loads((case / "model" / "config.json").read_text()) | {"quantization_config": settings}
    (case / "model" / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    (FIXTURES / "tensors").mkdir(parents=True)
    write_tensors()
    write_model("awq", awq, AWQ)
    write_model("gptq", gptq, gptq_settings())
    write_model("compressed", compressed, compressed_settings())


if __name__ == "__main__":
    main()
