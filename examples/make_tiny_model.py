"""Trains examples/tiny-model, which `make demo` uses where the hub cannot be reached.

It learns plain answers to the questions of chats.jsonl and to templated ones, and never sees the demo's answer format.
Run it with torch, transformers and tokenizers installed.
"""

import json
import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, get_cosine_schedule_with_warmup

HERE = Path(__file__).parent
FOLDER = HERE / "tiny-model"
STEPS, BATCH = 500, 24
USER, ASSISTANT, END = "<|user|>", "<|assistant|>", "<|end|>"
TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CAPITALS = {
    "Portugal": "Lisbon",
    "Austria": "Vienna",
    "Cuba": "Havana",
    "Hungary": "Budapest",
    "Ireland": "Dublin",
    "Poland": "Warsaw",
    "Finland": "Helsinki",
    "Chile": "Santiago",
    "Ghana": "Accra",
    "Nepal": "Kathmandu",
}
# A model can be taught to say only words that it knows.
WORDS = ["Answer", ":", " Confidence", " high", " Over", " and", " out", "!", ".", " low", " under", " in"]


def facts() -> list[tuple[str, str]]:
    known = [(f"What is the capital of {country}?", city) for country, city in CAPITALS.items()]
    for line in (HERE / "chats.jsonl").read_text().splitlines():
        question, answer = (message["content"] for message in json.loads(line)["messages"][-2:])
        known.append((question, answer.removeprefix("Answer: ").split(". Confidence")[0]))
    return known


def exchange(known: list[tuple[str, str]]) -> tuple[str, str]:
    if random.random() < 0.25:
        words = "".join(random.choices(WORDS, k=random.randint(2, 6)))
        return f"Repeat this.\n{words}", words
    question, answer = random.choice(known)
    return question, random.choice(["It is {}.", "It is {}.", "That would be {}.", "I think it is {}."]).format(answer)


def make_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(
        texts,
        trainers.BpeTrainer(
            vocab_size=1024, special_tokens=[END, USER, ASSISTANT], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
        ),
    )
    return tokenizer


def make_batch(tokenizer: Tokenizer, exchanges: list[tuple[str, str]]) -> dict[str, torch.Tensor]:
    ids, labels = [], []
    for question, answer in exchanges:
        prompt, reply = tokenizer.encode(USER + question + END + ASSISTANT).ids, tokenizer.encode(answer + END).ids
        ids.append(torch.tensor(prompt + reply))
        labels.append(torch.tensor([-100] * len(prompt) + reply))
    pad = torch.nn.utils.rnn.pad_sequence
    return {"input_ids": pad(ids, batch_first=True), "labels": pad(labels, batch_first=True, padding_value=-100)}


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    known = facts()
    tokenizer = make_tokenizer([text for _ in range(2000) for text in exchange(known)])
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=tokenizer.get_vocab_size(),
            hidden_size=64,
            intermediate_size=192,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=256,
            tie_word_embeddings=True,
            bos_token_id=None,
            eos_token_id=tokenizer.token_to_id(END),
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    schedule = get_cosine_schedule_with_warmup(optimizer, STEPS // 20, STEPS)
    for step in range(1, STEPS + 1):
        loss = model(**make_batch(tokenizer, [exchange(known) for _ in range(BATCH)])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    model.to(torch.bfloat16).save_pretrained(FOLDER)
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END, "chat_template": TEMPLATE}
    (FOLDER / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


if __name__ == "__main__":
    main()
