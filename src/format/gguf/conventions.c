#include "format/gguf/conventions.h"

#include "base/numbers.h"

#include <ctype.h>

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_START "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define GPT4_WORDS(letters, digits) \
    CONTRACTION "|" WORD_START "[" letters "]+|" digits "| ?[^\\s" letters "\\p{N}]+[\\r\\n]*|" SPACES
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(ending, digits)                                                            \
    WORD_START UPPER "*" LOWER "+" ending "|" WORD_START UPPER "+" LOWER "*" ending "|" digits \
                     "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES

static const ow_gguf_splitter splitters[] = {
    {"gpt-2 phi-2 mpt olmo mellum granite-docling ", {OW_GPT2_PATTERN}},
    {"smollm starcoder refact codeshell exaone minerva-7b ", {"\\p{N}", OW_GPT2_PATTERN}},
    {"llama-bpe llama3 llama-v3 falcon3 pixtral midm-2.0 lfm2 ",
     {GPT4_WORDS("\\p{L}", "\\p{N}{1,3}")},
     .ignores_merges = true,
     .adds_bos = true},
    {"dbrx smaug-bpe ", {GPT4_WORDS("\\p{L}", "\\p{N}{1,3}")}},
    {"glm4 chatglm-bpe ", {GPT4_WORDS("\\p{L}", "\\p{N}{1,3}")}, .ignores_merges = true},
    {"deepseek-v3 hunyuan-dense ",
     {"\\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
      "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES}},
    {"kimi-k2 ", {OW_KIMI_PATTERN}, .ignores_merges = true},
    {"qwen2 deepseek-r1-qwen megrez ", {GPT4_WORDS("\\p{L}", "\\p{N}")}, .composes = true},
    {"qwen35 ", {GPT4_WORDS("\\p{L}\\p{M}", "\\p{N}")}, .composes = true},
    {"gpt-4o llama4 ", {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")}},
    {"tekken ", {CASED_WORDS("", "\\p{N}")}, .ignores_merges = true, .adds_bos = true},
    {"deepseek-coder ",
     {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", "\\p{N}"}},
    {"default ", {"[\\p{P}$+<=>^~|]+", OW_GPT2_PATTERN, "\\p{N}+", "[0-9][0-9][0-9]"}},
};

const ow_gguf_splitter *ow_gguf_splitter_at(size_t index) {
    return index < OW_COUNT(splitters) ? &splitters[index] : NULL;
}

const ow_gguf_special *ow_gguf_special_at(size_t index) {
    static const ow_gguf_special specials[] = {{"bos_token", "bos_token_id"},
                                               {"eos_token", "eos_token_id"},
                                               {"unk_token", "unknown_token_id"},
                                               {"pad_token", "padding_token_id"}};
    return index < OW_COUNT(specials) ? &specials[index] : NULL;
}

const char *const ow_gguf_stop_keys[2] = {"eot_token_id", "eom_token_id"};
const char *const ow_gguf_template_keys[2] = {"tokenizer.chat_template", "tokenizer.chat_template.tool_use"};

bool ow_gguf_name_strips(const char *name) {
    for (; *name; name++)
        if (tolower((unsigned char)name[0]) == 'p' && tolower((unsigned char)name[1]) == 'h' &&
            tolower((unsigned char)name[2]) == 'i' && name[3 + (name[3] == '-')] == '3')
            return true;
    return false;
}
