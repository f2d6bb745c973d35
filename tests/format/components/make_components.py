"""Writes what Hugging Face's tokenizers makes of some texts, with each of its components in turn.

usage: make_components.py [FILE COUNT]

It needs tokenizers and sentencepiece. With arguments it writes FILE, with so many random texts too: give that file to
test_tokenizer_components for a longer comparison.
"""

import base64
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from tokenizers import Tokenizer, models, trainers

Component = dict[str, Any]

TEXTS = [
    "  Hello,  World!! It's 1234567 \u0130\u03a3 \u01c5 x_y\t\r\n",
    "nai\u0308ve \xc9 \ufb01 \u0915\u093f\u20dd "
    "\u65e5\u672c\u306e\u30c6\u30fc\u30de\u3001\u4e2d\u3002a\u4e2dB \u0414\u0430",
    "\x00\x01\x7f\u200b\u200d\ufffd\u2581\xa0\u3000\U0001f642\ue000 -a--b- \xbd\u0663 $+",
    " ",
]
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
LETTERS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
PATTERNS = [
    r"[\p{Han}]+|" + LETTERS,  # from Kimi's
    r" ?[^(\s|[.,!?\u3002\u3001])]+",  # like BLOOM's
    r"(?=(\d{3})+(?!\d))",  # digits in threes from the right
    r"\p{N}{1,3}+|l{,2}o|(?:l{1}o){2}?,",
    r"\w+|[\W&&\S]{2}",
    r"\b\h+\B|\x{2581}|[]\-]|(?m:\r.)",
    r"\s*$|^",
]
# Each byte is a token, and a word's last character is followed by a bar. So the decoded text shows the words.
BYTE_MODEL = {
    "type": "BPE",
    "byte_fallback": True,
    "end_of_word_suffix": "|",
    "vocab": {f"<0x{byte:02X}>": byte for byte in range(256)},
    "merges": [],
}


def of(kind: str, **settings: Any) -> Component:
    return {"type": kind, **settings}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Component:
    return of("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def byte_level(**settings: Any) -> Component:
    return of("ByteLevel", add_prefix_space=False, trim_offsets=True, use_regex=True) | settings


def metaspace(scheme: str) -> Component:
    return of("Metaspace", replacement="\u2581", prepend_scheme=scheme, split=True)


def precompiled(whole: bool) -> Component:
    """SentencePiece's usual rules take 300 kB."""
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FB01\t66 69\n69 308\tEF\n915\t6B\n1\t\n3000\t20\nBD\t31 2044 32\n")
        rules.flush()
        settings = {"rule_name": "nmt_nfkc"} if whole else {"rule_tsv": rules.name}
        spec = sentencepiece.SentencePieceNormalizer(**settings).serialized_normalizer_spec()
    start = end = 3 + spec[1]  # a protocol buffer: past the name, to the next field's length
    while spec[end] >= 128:
        end += 1
    length = sum((byte & 127) << 7 * place for place, byte in enumerate(spec[start : end + 1]))
    return of("Precompiled", precompiled_charsmap=base64.b64encode(spec[end + 1 : end + 1 + length]).decode())


def pipelines(whole: bool) -> list[Component]:
    bert = of("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True)
    strip = of("Strip", strip_left=True, strip_right=True)
    normalizers = [of(kind) for kind in ["Lowercase", "StripAccents", "Nmt", "ByteLevel"]]
    normalizers += [bert, bert | {"clean_text": False, "lowercase": False}, strip, strip | {"strip_left": False}]
    normalizers += [precompiled(whole), of("Replace", pattern={"Regex": "l*"}, content="_")]
    splitters = [of(kind) for kind in ["Whitespace", "WhitespaceSplit", "BertPreTokenizer", "UnicodeScripts"]]
    splitters += [of("CharDelimiterSplit", delimiter="-"), of("FixedLength", length=3)]
    splitters += [of("Punctuation", behavior="Contiguous"), *map(split, PATTERNS)]
    splitters += [split("-*", behavior, invert) for behavior in BEHAVIORS for invert in [False, True][: 1 + whole]]
    splitters += [of("Sequence", pretokenizers=[byte_level(), of("Digits", individual_digits=False)])]  # as Falcon's
    return [
        *({"normalizer": normalizer} for normalizer in normalizers),
        *({"pre_tokenizer": splitter} for splitter in splitters),
        {"normalizer": strip, "pre_tokenizer": metaspace("first")},
    ]


def trained(splitter: Component, decoder: Component, **affixes: str) -> Component:
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    empty = json.loads(tokenizer.to_str())
    tokenizer = Tokenizer.from_str(json.dumps(empty | {"pre_tokenizer": splitter}))
    trainer = trainers.BpeTrainer(vocab_size=40, show_progress=False, initial_alphabet=["?"], **affixes)
    tokenizer.train_from_iterator(["Hello, World!! It's all well -a--b-"] * 2, trainer)
    saved = json.loads(tokenizer.to_str())
    return {"model": saved["model"], "pre_tokenizer": splitter, "decoder": decoder}


def chain(*decoders: Component) -> Component:
    return of("Sequence", decoders=list(decoders))


def with_vocabularies() -> list[Component]:
    words, strip = of("BertPreTokenizer"), of("Strip", content="?", start=1, stop=0)
    replace = of("Replace", pattern={"Regex": "l+|^W"}, content="<>")
    around = {"sep": ["!", 1], "cls": ["'", 2]}
    return [
        trained(words, of("BPEDecoder", suffix="</w>"), end_of_word_suffix="</w>"),
        trained(words, of("WordPiece", prefix="##", cleanup=True), continuing_subword_prefix="##"),
        trained(byte_level(), chain(of("BPEDecoder", suffix="</w>"), byte_level()), end_of_word_suffix="</w>"),
        trained(words, of("CTC", pad_token="W", word_delimiter_token=",", cleanup=True))
        | {"post_processor": of("BertProcessing", **around)},
        trained(metaspace("always"), chain(replace, strip, metaspace("always")))
        | {"post_processor": of("RobertaProcessing", trim_offsets=True, add_prefix_space=True, **around)},
    ]


def expected(settings: Component, texts: list[str]) -> Component:
    usual = {"model": BYTE_MODEL, "decoder": of("ByteFallback")}
    tokenizer = Tokenizer.from_str(json.dumps(usual | settings))
    ids = [tokenizer.encode(text).ids for text in texts]
    case = {"tokenizer": settings, "decoded": [tokenizer.decode(some) if some else "" for some in ids]}
    return case | ({"ids": ids} if "model" in settings else {})


def main() -> None:
    path, count = (Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else (Path(__file__).parent / "cases.json", 0)
    chance = random.Random(0)
    texts = TEXTS + ["".join(chance.choices("".join(TEXTS), k=chance.randrange(30))) for _ in range(count)]
    cases = [expected(settings, texts) for settings in pipelines(count > 0) + with_vocabularies()]
    lines = ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    path.write_text(f'{{"texts": {json.dumps(texts)}, "cases": [\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
