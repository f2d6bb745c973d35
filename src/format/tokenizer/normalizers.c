// The normalizers of Hugging Face's tokenizers, as stages.
#include "format/tokenizer/pipeline.h"

#include "base/numbers.h"
#include "format/tokenizer/alphabet.h"

#include <utf8proc.h>

// ---- Maps of characters ----

static size_t put_code(int32_t code, char *to) {
    return (size_t)utf8proc_encode_char(code, (uint8_t *)to);
}

static bool is_in(int32_t code, const int32_t (*ranges)[2], size_t count) {
    for (size_t i = 0; i < count; i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

// Only a dotted capital I becomes two characters. A final sigma gets no form of its own.
static size_t lower_case(int32_t code, char *to) {
    const size_t length = put_code(code == 0x130 ? 'i' : utf8proc_tolower(code), to);
    return code == 0x130 ? length + put_code(0x307, to + length) : length;
}

static size_t drop_marks(int32_t code, char *to) {
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME ? 0 : put_code(code, to);
}

static size_t drop_nonspacing_marks(int32_t code, char *to) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_MN ? 0 : put_code(code, to);
}

static size_t clean_as_bert(int32_t code, char *to) {
    const utf8proc_category_t category = utf8proc_category(code);
    if (code == '\t' || code == '\n' || code == '\r' ||
        (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP))
        return put_code(' ', to);
    return code == 0xfffd || category >= UTF8PROC_CATEGORY_CC ? 0 : put_code(code, to);
}

static size_t clean_as_nmt(int32_t code, char *to) {
    static const int32_t dropped[][2] = {{1, 8}, {11, 11}, {14, 31}, {0x7f, 0x7f}, {0x8f, 0x8f}, {0x9f, 0x9f}};
    static const int32_t blank[][2] = {{9, 13},          {0x1680, 0x1680}, {0x200b, 0x200f}, {0x2028, 0x2029},
                                       {0x2581, 0x2581}, {0xfeff, 0xfeff}, {0xfffd, 0xfffd}};
    return is_in(code, dropped, OW_COUNT(dropped)) ? 0 : put_code(is_in(code, blank, OW_COUNT(blank)) ? ' ' : code, to);
}

static size_t space_ideographs(int32_t code, char *to) {
    static const int32_t ideographs[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                            {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                            {0x2f800, 0x2fa1f}};
    if (!is_in(code, ideographs, OW_COUNT(ideographs)))
        return put_code(code, to);
    const size_t length = put_code(code, to + 1);
    to[0] = to[length + 1] = ' ';
    return length + 2;
}

static size_t spell_bytes(int32_t code, char *to) {
    char bytes[4];
    size_t length = 0;
    for (size_t i = 0, count = put_code(code, bytes); i < count; i++)
        length += ow_alphabet_spell((uint8_t)bytes[i], to + length);
    return length;
}

// ---- Components ----

static ow_status add_map(ow_tokenizer *tokenizer, ow_character_map *map, ow_error *error) {
    return ow_add_stage(tokenizer, (ow_tokenizer_stage){OW_STAGE_MAP, .map = map}, error);
}

ow_status ow_add_spelling_stage(ow_tokenizer *tokenizer, ow_error *error) {
    tokenizer->bpe.byte_level = false;
    return add_map(tokenizer, spell_bytes, error);
}

static ow_status read_bert(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    const bool lowers = ow_setting_flag(component, "lowercase", true);
    if (ow_setting_flag(component, "clean_text", true))
        OW_TRY(add_map(tokenizer, clean_as_bert, error));
    if (ow_setting_flag(component, "handle_chinese_chars", true))
        OW_TRY(add_map(tokenizer, space_ideographs, error));
    if (ow_setting_flag(component, "strip_accents", lowers)) {
        OW_TRY(ow_add_stage(tokenizer, (ow_tokenizer_stage){OW_STAGE_NORMAL_FORM}, error));
        OW_TRY(add_map(tokenizer, drop_nonspacing_marks, error));
    }
    return lowers ? add_map(tokenizer, lower_case, error) : OW_OK;
}

// The lookbehind keeps the search from starting again at each space of a long run.
static ow_status read_strip(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    const ow_tokenizer_stage removal = {OW_STAGE_REPLACE, .content = {"", 0}};
    if (ow_setting_flag(component, "strip_left", true))
        OW_TRY(ow_add_regex_stage(tokenizer, removal, "\\A\\s+", error));
    if (ow_setting_flag(component, "strip_right", true))
        OW_TRY(ow_add_regex_stage(tokenizer, removal, "(?<!\\s)\\s++\\z", error));
    return OW_OK;
}

ow_status ow_read_normalizer(ow_tokenizer *tokenizer, const json_t *component, const char *type, ow_error *error) {
    static const struct {
        const char *type;
        ow_tokenizer_stage stage;
    } simple[] = {
        {"NFD", {OW_STAGE_NORMAL_FORM}},
        {"NFC", {OW_STAGE_NORMAL_FORM, .compose = true}},
        {"NFKD", {OW_STAGE_NORMAL_FORM, .compatibility = true}},
        {"NFKC", {OW_STAGE_NORMAL_FORM, .compose = true, .compatibility = true}},
        {"Lowercase", {OW_STAGE_MAP, .map = lower_case}},
        {"StripAccents", {OW_STAGE_MAP, .map = drop_marks}},
        {"Nmt", {OW_STAGE_MAP, .map = clean_as_nmt}},
        {"ByteLevel", {OW_STAGE_MAP, .map = spell_bytes}},
    };
    for (size_t i = 0; i < OW_COUNT(simple); i++)
        if (ow_is_type(type, simple[i].type))
            return ow_add_stage(tokenizer, simple[i].stage, error);
    if (ow_is_type(type, "BertNormalizer"))
        return read_bert(tokenizer, component, error);
    if (ow_is_type(type, "Strip"))
        return read_strip(tokenizer, component, error);
    ow_tokenizer_stage stage = {OW_STAGE_PREPEND};
    if (ow_is_type(type, "Prepend")) {
        OW_TRY(ow_read_content(tokenizer, component, "prepend", NULL, &stage.content, error));
    } else if (ow_is_type(type, "Replace")) {
        stage.kind = OW_STAGE_REPLACE;
        OW_TRY(ow_read_content(tokenizer, component, "content", NULL, &stage.content, error));
        OW_TRY(ow_read_pattern(component, &stage.pattern, error));
    } else if (ow_is_type(type, "Precompiled")) {
        stage.kind = OW_STAGE_CHARSMAP;
        OW_TRY(ow_charsmap_parse(ow_slice_of_json(json_object_get(component, "precompiled_charsmap")),
                                 &tokenizer->arena, &stage.charsmap, error));
    } else {
        return ow_refuse_component("normalizer", type, error);
    }
    return ow_add_stage(tokenizer, stage, error);
}
