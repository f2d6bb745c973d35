// The pre-tokenizers of Hugging Face's tokenizers, as stages.
#include "format/tokenizer/pipeline.h"

#include "base/numbers.h"

#define PUNCTUATION "[!-/:-@\\[-`{-~\\p{P}]"
#define JOINERS "\\x{200c}\\x{200d}" // Rust's \w has them, and Oniguruma's does not
#define ANY_SCRIPT " \\p{Cn}\\p{Co}" // these go with the script before them
#define JAPANESE "\\p{Han}\\p{Hiragana}\\p{Katakana}\\x{30fc}"

enum { MAX_FIXED_LENGTH = 65535 };

// Those of Unicode 9, but Japanese's and Common. The frequent ones come first, and each is followed by a space.
static const char scripts[] =
    "Latin Cyrillic Arabic Devanagari Hangul Greek Thai Hebrew Inherited Adlam Ahom Anatolian_Hieroglyphs Armenian "
    "Avestan Balinese Bamum Bassa_Vah Batak Bengali Bhaiksuki Bopomofo Brahmi Braille Buginese Buhid "
    "Canadian_Aboriginal Carian Caucasian_Albanian Chakma Cham Cherokee Coptic Cuneiform Cypriot Deseret Duployan "
    "Egyptian_Hieroglyphs Elbasan Ethiopic Georgian Glagolitic Gothic Grantha Gujarati Gurmukhi Hanunoo Hatran "
    "Imperial_Aramaic Inscriptional_Pahlavi Inscriptional_Parthian Javanese Kaithi Kannada Kayah_Li Kharoshthi Khmer "
    "Khojki Khudawadi Lao Lepcha Limbu Linear_A Linear_B Lisu Lycian Lydian Mahajani Malayalam Mandaic Manichaean "
    "Marchen Meetei_Mayek Mende_Kikakui Meroitic_Cursive Meroitic_Hieroglyphs Miao Modi Mongolian Mro Multani Myanmar "
    "Nabataean New_Tai_Lue Newa Nko Ogham Ol_Chiki Old_Hungarian Old_Italic Old_North_Arabian Old_Permic Old_Persian "
    "Old_South_Arabian Old_Turkic Oriya Osage Osmanya Pahawh_Hmong Palmyrene Pau_Cin_Hau Phags_Pa Phoenician "
    "Psalter_Pahlavi Rejang Runic Samaritan Saurashtra Sharada Shavian Siddham SignWriting Sinhala Sora_Sompeng "
    "Sundanese Syloti_Nagri Syriac Tagalog Tagbanwa Tai_Le Tai_Tham Tai_Viet Takri Tamil Tangut Telugu Thaana Tibetan "
    "Tifinagh Tirhuta Ugaritic Vai Warang_Citi Yi ";

static const ow_tokenizer_stage isolate = {OW_STAGE_SPLIT},
                                drop_matches = {OW_STAGE_SPLIT, .behavior = OW_SPLIT_REMOVED},
                                keep_matches = {OW_STAGE_SPLIT, .behavior = OW_SPLIT_REMOVED, .invert = true};

static ow_status add_literal_stage(ow_tokenizer *tokenizer, ow_tokenizer_stage stage, ow_slice text, ow_error *error) {
    OW_TRY(ow_pattern_compile(text, true, &stage.pattern, error));
    return ow_add_stage(tokenizer, stage, error);
}

static ow_status read_behavior(const json_t *component, ow_tokenizer_stage *stage, ow_error *error) {
    static const char *const behaviors[] = {"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                            "Contiguous"};
    const char *behavior = ow_setting_text(component, "behavior", "Isolated");
    for (size_t i = 0; i < OW_COUNT(behaviors); i++) {
        *stage = (ow_tokenizer_stage){OW_STAGE_SPLIT, .behavior = (ow_split_behavior)i,
                                      .invert = ow_setting_flag(component, "invert", false)};
        if (ow_is_type(behavior, behaviors[i]))
            return OW_OK;
    }
    return ow_refuse_component("split behavior", behavior, error);
}

static ow_status read_split(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    ow_tokenizer_stage stage;
    OW_TRY(read_behavior(component, &stage, error));
    OW_TRY(ow_read_pattern(component, &stage.pattern, error));
    return ow_add_stage(tokenizer, stage, error);
}

static ow_status read_punctuation(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    ow_tokenizer_stage stage;
    OW_TRY(read_behavior(component, &stage, error));
    return ow_add_regex_stage(tokenizer, stage, PUNCTUATION, error);
}

static ow_status read_byte_level(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    const ow_tokenizer_stage prepend = {OW_STAGE_PREPEND, .content = {" ", 1}, .unless_present = true};
    tokenizer->bpe.byte_level = true;
    if (ow_setting_flag(component, "add_prefix_space", true))
        OW_TRY(ow_add_stage(tokenizer, prepend, error));
    return ow_setting_flag(component, "use_regex", true)
               ? ow_add_regex_stage(tokenizer, isolate, OW_GPT2_PATTERN, error)
               : OW_OK;
}

static ow_status read_metaspace(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    ow_slice mark;
    OW_TRY(ow_read_content(tokenizer, component, "replacement", NULL, &mark, error));
    OW_TRY(add_literal_stage(tokenizer, (ow_tokenizer_stage){OW_STAGE_REPLACE, .content = mark},
                             ow_slice_of_string(" "), error));
    const char *scheme = ow_prepend_scheme(component);
    const ow_tokenizer_stage prepend = {OW_STAGE_PREPEND, .content = mark, .unless_present = true,
                                        .only_first = ow_is_type(scheme, "first")};
    if (prepend.only_first || ow_is_type(scheme, "always"))
        OW_TRY(ow_add_stage(tokenizer, prepend, error));
    else if (!ow_is_type(scheme, "never"))
        return ow_refuse_component("prepend_scheme", scheme, error);
    const ow_tokenizer_stage split = {OW_STAGE_SPLIT, .behavior = OW_SPLIT_MERGED_WITH_NEXT};
    return ow_setting_flag(component, "split", true) ? add_literal_stage(tokenizer, split, mark, error) : OW_OK;
}

static ow_status read_digits(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    const bool individual = ow_setting_flag(component, "individual_digits", false);
    return ow_add_regex_stage(tokenizer, isolate, individual ? "\\p{N}" : "\\p{N}+", error);
}

static ow_status read_whitespace(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    (void)component;
    return ow_add_regex_stage(tokenizer, keep_matches, "[\\w" JOINERS "]+|[^\\w\\s" JOINERS "]+", error);
}

static ow_status read_whitespace_split(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    (void)component;
    return ow_add_regex_stage(tokenizer, drop_matches, "\\s+", error);
}

static ow_status read_bert(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    OW_TRY(read_whitespace_split(tokenizer, component, error));
    return ow_add_regex_stage(tokenizer, isolate, PUNCTUATION, error);
}

static ow_status read_delimiter(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    ow_slice delimiter;
    OW_TRY(ow_read_content(tokenizer, component, "delimiter", NULL, &delimiter, error));
    return add_literal_stage(tokenizer, drop_matches, delimiter, error);
}

static ow_status read_fixed_length(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    const json_t *stated = json_object_get(component, "length");
    const json_int_t length = stated ? json_integer_value(stated) : 5;
    if (length < 1 || length > MAX_FIXED_LENGTH)
        return ow_refuse(error, "FixedLength's \"length\" must be from 1 to %d", MAX_FIXED_LENGTH);
    OW_SCOPED(ow_free_at) char *regex = ow_format("(?m).{1,%d}", (int)length);
    return regex ? ow_add_regex_stage(tokenizer, isolate, regex, error) : ow_out_of_memory(error);
}

// A word is a run of one script. Spaces before the first are dropped, as Hugging Face's drops them.
static ow_status read_scripts(ow_tokenizer *tokenizer, const json_t *component, ow_error *error) {
    (void)component;
    OW_SCOPED(ow_text_free) ow_text regex = {0};
    ow_text_add(&regex,
                "[" JAPANESE "][" JAPANESE ANY_SCRIPT "]*|(?! )\\p{Common}[\\p{Common}" ANY_SCRIPT "&&[^\\x{30fc}]]*");
    for (const char *name = scripts; *name; name = strchr(name, ' ') + 1) {
        const int length = (int)strcspn(name, " ");
        ow_text_addf(&regex, "|\\p{%.*s}[\\p{%.*s}" ANY_SCRIPT "]*", length, name, length, name);
    }
    ow_text_add(&regex, "|[^" ANY_SCRIPT "][" ANY_SCRIPT "]*"); // of a later script
    return regex.failed ? ow_out_of_memory(error) : ow_add_regex_stage(tokenizer, keep_matches, regex.data, error);
}

ow_status ow_read_pre_tokenizer(ow_tokenizer *tokenizer, const json_t *component, const char *type, ow_error *error) {
    static const struct {
        const char *type;
        ow_status (*read)(ow_tokenizer *tokenizer, const json_t *component, ow_error *error);
    } readers[] = {
        {"ByteLevel", read_byte_level},
        {"Metaspace", read_metaspace},
        {"Split", read_split},
        {"Digits", read_digits},
        {"Punctuation", read_punctuation},
        {"Whitespace", read_whitespace},
        {"WhitespaceSplit", read_whitespace_split},
        {"BertPreTokenizer", read_bert},
        {"CharDelimiterSplit", read_delimiter},
        {"FixedLength", read_fixed_length},
        {"UnicodeScripts", read_scripts},
    };
    if (tokenizer->bpe.byte_level) // what follows a ByteLevel sees its alphabet
        OW_TRY(ow_add_spelling_stage(tokenizer, error));
    for (size_t i = 0; i < OW_COUNT(readers); i++)
        if (ow_is_type(type, readers[i].type))
            return readers[i].read(tokenizer, component, error);
    return ow_refuse_component("pre-tokenizer", type, error);
}
