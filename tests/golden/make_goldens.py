"""Writes what transformers and PEFT compute for tiny models, one record at a time: no packing, no padding.

Run it with torch, transformers, peft and tokenizers installed. A new family is one more row of CASES: the C tests
find each case's folder by its expected.json, which lists the options of every run and what must come of them.
Arguments name the cases to write; without any, all are.
"""

import json
import random
import shutil
import string
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, get_scheduler

Settings = dict[str, Any]
Record = dict[str, list[int]]

HERE = Path(__file__).parent
SYMBOLS = [*string.ascii_lowercase, *string.digits, *"Ġ.,!?"]
PROMPT = "the quick brown fox jumps over 13 lazy dogs."
SIZES = {
    "vocab_size": len(SYMBOLS),
    "hidden_size": 24,
    "intermediate_size": 28,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "original_max_position_embeddings": 50,  # between the records' lengths, and within what is decoded
    "hidden_size": 32,
    "partial_rotary_factor": 0.75,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [1.2, 4.0, 9.0]},
}
GEMMA = {"sliding_window": 19, "query_pre_attn_scalar": 5}
GEMMA3_TEXT = {
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": LINEAR_ROPE,
    },
}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
GEMMA3 = {
    "text_config": SIZES | GEMMA | GEMMA3_TEXT,
    "vision_config": VISION | {"image_size": 4, "patch_size": 2},
    "mm_tokens_per_image": 1,
}
GEMMA4 = {"global_head_dim": 16, "sliding_window": 19, "final_logit_softcapping": 2.0}
SHARING = {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "intermediate_size": 12,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": len(SYMBOLS),
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 6,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 5,
}
GROUPED_EXPERTS = {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 4,
    "n_group": 3,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.5,
    "intermediate_size": 8,
}
LATENT = {
    "num_attention_heads": 2,
    "head_dim": 4,
    "q_lora_rank": 7,
    "kv_lora_rank": 9,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 4,
    "v_head_dim": 5,
    "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.2},
}
GLM = {"attention_bias": True, "use_qk_norm": True, "n_group": 1, "topk_group": 1, "norm_topk_prob": False}
QWEN4 = DELTA_NET | {
    "hidden_size": 12,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "hc_count": 3,
    "hc_lowrank": 4,
    "indexer_n_heads": 2,  # so few that blocks tie
    "indexer_head_dim": 8,
    "indexer_budget": 16,
}
QWEN4_EXPERTS = {
    "layer_types": ["full_attention", "linear_attention"],
    "shared_expert_intermediate_size": 7,
    "output_gate_type": "sigmoid",
    "indexer_n_heads": 12,
    "indexer_head_dim": 4,
    "indexer_compress_ratio": 2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
}
NGRAMS = {  # as the published Qwen3.8-Flash-Next has them, and so as llama.cpp can
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "linear_value_head_dim": 6,
    "indexer_kv_heads": 1,
    "ple_layer_ids": [2],
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 30,
    "make_ngram_vocab_size_divisible_by": 8,
    "split_ngram_parts": 3,
    "eos_token_id": SYMBOLS.index("u"),
}
SHORT_CONVOLUTIONS = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "hidden_size": 16,
    "block_multiple_of": 4,
}
GRANITE = {"embedding_multiplier": 3.0, "logits_scaling": 1.5, "residual_multiplier": 0.6, "attention_multiplier": 0.2}
QUERY_TEMPERATURE = YARN | {
    "original_max_position_embeddings": 16,  # records and answers are several times as long
    "factor": 16.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.3,
}
TABLES = {"modules_to_save": ["embed_tokens", "lm_head"]}

# name: model_type, how its weights are stored, what its config changes, what its adapter's config changes
CASES: dict[str, tuple[str, torch.dtype, Settings, Settings]] = {
    "llama": ("llama", torch.float32, {}, {"target_modules": ["q_proj", "v_proj", "down_proj", "lm_head"]}),
    "llama3_tied": ("llama", torch.bfloat16, {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}, {}),
    "llama_biases": (
        "llama",
        torch.float16,
        {"rope_parameters": LINEAR_ROPE, "attention_bias": True, "mlp_bias": True},
        {"use_rslora": True, "rank_pattern": {"k_proj": 1, "layers.1.mlp.up_proj": 5}, "alpha_pattern": {"o_proj": 2}},
    ),
    "mistral": ("mistral", torch.bfloat16, {"sliding_window": 19}, {}),
    "qwen2": ("qwen2", torch.bfloat16, {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}, {}),
    "qwen3_yarn": ("qwen3", torch.bfloat16, {"rope_parameters": YARN}, {}),
    "qwen3_moe": ("qwen3_moe", torch.float32, EXPERTS, TABLES | {"target_modules": r".*self_attn\.._proj"}),
    "qwen3_moe_lora_on_experts": ("qwen3_moe", torch.bfloat16, EXPERTS, {}),  # to PEFT, all-linear has them and routers
    "qwen3_5": ("qwen3_5_text", torch.float32, DELTA_NET, {}),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        torch.bfloat16,
        DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 7},
        {},
    ),
    "gemma2": ("gemma2", torch.bfloat16, GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0}, {}),
    "gemma3_multimodal": ("gemma3", torch.bfloat16, GEMMA3, {"target_modules": r".*language_model.*_proj"}),
    "gemma4": ("gemma4_text", torch.float32, GEMMA4 | SHARING, {}),
    "gemma4_moe": ("gemma4_text", torch.float32, GEMMA4 | GEMMA4_EXPERTS, {}),
    "phi3": ("phi3", torch.bfloat16, LONGROPE, {}),
    "gpt2": ("gpt2", torch.float32, {"n_inner": 28, "scale_attn_by_inverse_layer_idx": True}, {}),
    "smollm3": ("smollm3", torch.bfloat16, {"num_hidden_layers": 4, "hidden_size": 12, "intermediate_size": 8}, {}),
    "granite": ("granite", torch.bfloat16, GRANITE, {"target_modules": ["o_proj", "k_proj", "down_proj", "lm_head"]}),
    "ministral3": ("ministral3", torch.bfloat16, {"rope_parameters": QUERY_TEMPERATURE}, {}),
    "lfm2": ("lfm2", torch.bfloat16, SHORT_CONVOLUTIONS, {}),
    "gpt_oss": ("gpt_oss", torch.float32, {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 19}, {}),
    "gpt_oss_lora_on_experts": (
        "gpt_oss",
        torch.bfloat16,
        {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 10},
        {"target_modules": ["o_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
    ),
    "deepseek_v3": (
        "deepseek_v3",
        torch.float32,
        GROUPED_EXPERTS | LATENT,
        {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]},
    ),
    "glm4_moe": ("glm4_moe", torch.float32, GROUPED_EXPERTS | GLM, {"target_modules": ["q_proj", "v_proj", "o_proj"]}),
    "qwen4": ("qwen4_text", torch.float32, QWEN4, {}),
    "qwen4_moe": (
        "qwen4_moe_text",
        torch.float32,
        QWEN4 | EXPERTS | QWEN4_EXPERTS,
        {"target_modules": r".*(_attn\.[a-z]+_proj|_weight_up)"},
    ),
    "qwen4_ngrams": (
        "qwen4_exp_text",
        torch.float32,
        QWEN4 | EXPERTS | QWEN4_EXPERTS | NGRAMS,
        {"target_modules": r".*(ple\.[a-z]+_proj|out_proj|index_qk_proj|_weight_down)"},
    ),
}

# The n-grams' gate takes the root of a score, so one near 0 magnifies PyTorch's own rounding. This draw has none.
SEEDS = {"qwen4_ngrams": 20}

# One step of SGD changes each weight by its gradient. The rate is large so that rounding the result hides little.
GRADIENT = {
    "optimizer": "sgd",
    "lr": 64,
    "max-grad-norm": 0,
    "schedule": "constant",
    "warmup": 0,
    "steps": 1,
    "batch-size": 8,
}
RUNS: dict[str, Settings] = {
    "lora_gradient": GRADIENT | {"method": "lora"},
    "lora_adamw": {
        "method": "lora",
        "optimizer": "adamw",
        "lr": 0.01,
        "max-grad-norm": 0.25,
        "weight-decay": 0.1,
        "schedule": "cosine",
        "warmup": 1,
        "steps": 4,
        "batch-size": 2,
    },
    "full_gradient": GRADIENT | {"method": "full"},
}


def make_records() -> list[Record]:
    """Uneven records. Every other one starts with the same 14 tokens, and some have targets among those."""
    chance = random.Random(0)
    prefix = chance.choices(range(len(SYMBOLS)), k=14)
    records = []
    for number, (length, untrained) in enumerate(
        [(30, 5), (2, 1), (71, 40), (9, 3), (17, 16), (45, 1), (23, 9), (133, 70)]
    ):
        ids = (([] if number % 2 else prefix) + chance.choices(range(len(SYMBOLS)), k=length))[:length]
        labels = [-100 if i < untrained or i % 11 == 10 else token for i, token in enumerate(ids)]
        records.append({"input_ids": ids, "labels": labels})
    return records


def make_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(SYMBOLS)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def save_model(folder: Path, model_type: str, dtype: torch.dtype, config: Settings) -> None:
    """Norm weights and biases are random too: their usual ones and zeros hide mistakes."""
    settings = config if "text_config" in config else SIZES | config
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
    for weight in model.parameters():
        weight.data = 0.2 * torch.randn_like(weight) + (weight.data if weight.ndim == 1 else 0)
    for name, tensor in model.state_dict().items():
        if name.endswith("layer_scalar"):
            tensor.uniform_(0.5, 1.5)
        if name.endswith("e_score_correction_bias"):
            tensor.uniform_(-0.2, 0.2)
        if model_type == "gemma4_text" and "q_norm" in name:
            tensor *= 0.25  # its scores have no scale of their own, and a sharp softmax magnifies rounding
    model.to(dtype).save_pretrained(folder, max_shard_size="30KB")
    make_tokenizer().save(str(folder / "tokenizer.json"), pretty=False)


def load(case: Path, with_adapter: bool) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        case / "model", dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    return (PeftModel.from_pretrained(model, case / "adapter", is_trainable=True) if with_adapter else model).eval()


def save_adapter(case: Path, config: Settings) -> None:
    """B is not zero, so that A has a gradient."""
    settings: Settings = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | config
    model = get_peft_model(load(case, with_adapter=False), LoraConfig(**settings))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.1)
    model.peft_config["default"].base_model_name_or_path = "model"
    model.save_pretrained(case / "adapter", save_embedding_layers=False)
    (case / "adapter" / "README.md").unlink()


def mean_loss(model: Any, records: list[Record]) -> torch.Tensor:
    logits = [
        model(input_ids=torch.tensor([record["input_ids"]]), use_cache=False).logits[0, :-1] for record in records
    ]
    labels = [label for record in records for label in record["labels"][1:]]
    return torch.nn.functional.cross_entropy(torch.cat(logits), torch.tensor(labels))


def as_stored(model: Any) -> dict[str, torch.Tensor]:
    """transformers renames and splits some tensors as it saves them."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return {name: tensor.clone() for name, tensor in load_file(Path(folder) / "model.safetensors").items()}


def train(case: Path, name: str, options: Settings, records: list[Record]) -> Settings:
    lora = options["method"] == "lora"
    model = load(case, with_adapter=lora)
    weights = {key: weight for key, weight in model.named_parameters() if weight.requires_grad and "ngram" not in key}
    kind = torch.optim.SGD if options["optimizer"] == "sgd" else torch.optim.AdamW
    optimizer = kind(weights.values(), lr=options["lr"], weight_decay=options.get("weight-decay", 0))
    schedule = get_scheduler(options["schedule"], optimizer, options["warmup"], options["steps"])
    updates, size = [], options["batch-size"]
    for step in range(options["steps"]):
        loss = mean_loss(model, records[step * size : (step + 1) * size])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), options["max-grad-norm"] or float("inf"))
        updates.append({"loss": loss.item(), "grad_norm": norm.item(), "lr": schedule.get_last_lr()[0]})
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    trained = get_peft_model_state_dict(model, save_embedding_layers=False) if lora else as_stored(model)
    save_file(
        {key: weight.detach() for key, weight in trained.items() if not key.endswith("base_layer.weight")},
        case / f"{name}.safetensors",
    )
    return {"options": {key: str(value) for key, value in options.items()}, "updates": updates}


def greedy_tokens(model: Any) -> list[int]:
    """Without a cache. It ends before a near tie, which rounding could decide either way, and before the end token."""
    prompt = make_tokenizer().encode(PROMPT).ids
    made: list[int] = []
    while len(made) < 24:
        best = model(input_ids=torch.tensor([prompt + made]), use_cache=False).logits[0, -1].topk(2)
        if best.values[0] - best.values[1] < 1e-3 or best.indices[0] == model.config.get_text_config().eos_token_id:
            break
        made.append(int(best.indices[0]))
    return made


def main() -> None:
    torch.set_num_threads(1)
    records = make_records()
    (HERE / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for name, (model_type, dtype, config, adapter_config) in CASES.items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        case = HERE / name
        shutil.rmtree(case, ignore_errors=True)
        torch.manual_seed(SEEDS.get(name, 0))
        save_model(case / "model", model_type, dtype, config)
        save_adapter(case, adapter_config)
        runs = {run: options for run, options in RUNS.items() if "lora" in run or "lora" not in name}
        expected = {
            "runs": {run: train(case, run, options, records) for run, options in runs.items()},
            "prompt": PROMPT,
            "greedy_tokens": greedy_tokens(load(case, with_adapter=True)),
        }
        (case / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
