// Tiny tokenizers, written here, whose tokens can be worked out by eye. JSON is written with ` for ".
#include "support/test.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/gguf/tokenizer.h"

#include <string.h>

#define BYTE_LEVEL "{`type`:`ByteLevel`,`add_prefix_space`:false}"
#define BYTE_PIPELINE "`pre_tokenizer`:" BYTE_LEVEL ",`decoder`:" BYTE_LEVEL
#define BYTE_VOCABULARY                                                                                          \
    "{`a`:0,`b`:1,`c`:2,`Ġ`:3,`ab`:4,`bc`:5,`Ġa`:6,`abc`:7,`Ã`:8,`©`:9,`1`:10,`11`:11,`\\u0100`:12,`aa`:13," \
    "`ĠĠ`:14,`e`:15,`Ċ`:16}"
#define BYTE_MERGES "[`b c`,`a b`,`Ġ a`,`1 1`,`a a`,`Ġ Ġ`]"
#define BYTE_MODEL(options) "`model`:{" options "`type`:`BPE`,`vocab`:" BYTE_VOCABULARY ",`merges`:" BYTE_MERGES "}"
#define BYTE_TOKENIZER BYTE_PIPELINE "," BYTE_MODEL("")

#define MARK_MODEL(options)                                                                                      \
    "`model`:{" options "`unk_token`:`<unk>`,`vocab`:{`<unk>`:0,`<s>`:1,`</s>`:2,`<0xC3>`:3,`<0xA9>`:4,`▁`:5," \
    "`a`:6,`b`:7,`▁a`:8,`▁▁`:9,`b▁`:10,`\\ud83d\\ude42`:11},`merges`:[[`b`,`▁`],[`▁`,`a`],[`▁`,`▁`]]}"
#define MARK_TOKENIZER                                                                                                \
    "`normalizer`:{`type`:`Sequence`,`normalizers`:[{`type`:`Prepend`,`prepend`:`▁`},"                              \
    "{`type`:`Replace`,`pattern`:{`String`:` `},`content`:`▁`}]},"                                                  \
    "`post_processor`:{`type`:`TemplateProcessing`,`single`:[{`SpecialToken`:{`id`:`<s>`}},{`Sequence`:{`id`:`A`}}]," \
    "`special_tokens`:{`<s>`:{`ids`:[1]}}},"                                                                          \
    "`decoder`:{`type`:`Sequence`,`decoders`:[{`type`:`Replace`,`pattern`:{`String`:`▁`},`content`:` `},"           \
    "{`type`:`ByteFallback`},{`type`:`Fuse`},{`type`:`Strip`,`content`:` `,`start`:1,`stop`:0}]},"                    \
    "`added_tokens`:[{`id`:1,`content`:`<s>`,`special`:true}]," MARK_MODEL("`byte_fallback`:true,`fuse_unk`:true,")

static int folder_number;
static ow_tokenizer *tokenizer;
static ow_encoder *encoder;
static ow_tokens tokens;

static const char *folder(void) {
    return test_path("%d", folder_number);
}

static void write_file(const char *name, const char *text) {
    char *path = ow_format("%d/%s", folder_number, name), *copy = ow_strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '`'));)
        *quote = '"';
    test_write(path, copy);
    ow_free(path);
    ow_free(copy);
}

static int unload(void **state) {
    (void)state;
    ow_encoder_free(encoder);
    ow_tokenizer_free(tokenizer);
    ow_tokens_free(&tokens);
    encoder = NULL;
    tokenizer = NULL;
    return 0;
}

// Loads the files written so far. Later ones go to a new folder.
static ow_status load_written(void) {
    unload(NULL);
    const char *path = folder();
    folder_number++;
    OW_TRY(ow_tokenizer_load(path, &tokenizer, &test_error));
    return ow_encoder_new(tokenizer, &encoder, &test_error);
}

static ow_status load(const char *members) {
    char *json = ow_format("{%s}", members);
    write_file("tokenizer.json", json);
    ow_free(json);
    return load_written();
}

// `expected` lists id:end for each token. The second round is answered by the cache.
static void assert_bytes_encode(const char *text, size_t length, const char *expected) {
    for (int round = 0; round < 2; round++) {
        assert_ok(ow_encode(encoder, text, length, true, &tokens, &test_error));
        ow_text actual = {0};
        for (size_t i = 0; i < tokens.count; i++)
            ow_text_addf(&actual, "%s%d:%u", i ? " " : "", (int)tokens.ids[i], (unsigned)tokens.ends[i]);
        assert_string_equal(actual.length ? actual.data : "", expected);
        ow_text_free(&actual);
    }
}

static void assert_encodes(const char *text, const char *expected) {
    assert_bytes_encode(text, strlen(text), expected);
}

static void assert_comes_back_as(const char *text, const char *expected) {
    assert_ok(ow_encode(encoder, text, strlen(text), false, &tokens, &test_error));
    ow_text decoded = {0};
    for (size_t i = 0; i < tokens.count; i++)
        ow_decode_token(tokenizer, tokens.ids[i], i == 0, &decoded);
    ow_decode_token(tokenizer, -1, false, &decoded);
    ow_decode_token(tokenizer, ow_tokenizer_size(tokenizer), false, &decoded);
    assert_string_equal(decoded.data, expected);
    ow_text_free(&decoded);
}

static void merges_go_by_rank_then_from_the_left(void **state) {
    (void)state;
    assert_ok(load(BYTE_TOKENIZER));
    assert_int_equal(ow_tokenizer_size(tokenizer), 17);
    assert_encodes("abc", "0:1 5:3");
    assert_encodes("aaa ab", "13:2 0:3 3:4 4:6");
    assert_encodes("a   a", "0:1 14:3 6:5");
    assert_encodes("é", "8:1 9:2");
    assert_encodes("", "");
    assert_bytes_encode("a\0", 2, "0:1 12:2");
    assert_comes_back_as(" abc é\n", " abc é\n");
}

static void a_byte_without_a_token_is_dropped(void **state) {
    (void)state;
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("azbz", "4:4");
    assert_encodes("zzzzzzzzzzzzzzzazzzzzzzzzzzzzzzb", "4:32");
    // U+180E is not white space, so the space before it leaves the other space.
    assert_encodes("  \xe1\xa0\x8e", "3:1 3:5");
}

static void merges_may_be_pairs_and_may_come_first(void **state) {
    (void)state;
    assert_ok(load("`model`:{`merges`:[[`a`,`b`],[`b`,`c`]],`vocab`:" BYTE_VOCABULARY "}," BYTE_PIPELINE));
    assert_encodes("abc bc", "4:2 2:3 3:4 5:6");
}

static void ignore_merges_takes_only_whole_words(void **state) {
    (void)state;
    assert_ok(load(BYTE_PIPELINE "," BYTE_MODEL("`ignore_merges`:true,")));
    assert_encodes("abc\nabcc", "7:3 16:4 0:5 5:7 2:8");
    assert_encodes("zzzzzzzzzzzzzzzzzzzzzzzzeabc", "15:25 0:26 5:28");
}

static void vocabulary_and_merges_files_take_their_class(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{`tokenizer_class`:`GPT2Tokenizer`,`add_bos_token`:true}", "17:0 11:2 15:5"},
        {"{`tokenizer_class`:`Qwen2TokenizerFast`,`add_eos_token`:true}", "10:1 10:2 8:3 9:5 17:5"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        write_file("vocab.json", "\xef\xbb\xbf" BYTE_VOCABULARY);
        assert_false(ow_tokenizer_exists(folder()));
        write_file("merges.txt", "#version: 0.2\r\n1 1\r\n");
        write_file("tokenizer_config.json", cases[i][0]);
        assert_ok(load_written());
        assert_encodes("11e\xcc\x81", cases[i][1]);
        assert_string_equal(ow_tokenizer_special_text(tokenizer, "eos_token"), "<|endoftext|>");
    }
}

static void a_tiktoken_file_is_split_as_kimi_splits(void **state) {
    (void)state;
    // a, b, c, a space, bc, ab, " a", cab, and the three bytes of a Han character; then an a joined to the first.
    const char *ranks =
        "YQ== 0\r\nYg== 1\nYw== 2\nIA== 3\nYmM= 4\nYWI= 5\nIGE= 6\n\nY2Fi 7\n5A== 8\nuA== 9\nrQ== 10\nYeQ= 11";
    const char *settings = "{`tokenizer_class`:`TikTokenTokenizer`,`eos_token`:`[EOS]`,`added_tokens_decoder`:"
                           "{`14`:{`content`:`[EOS]`,`special`:true}}}";
    write_file("tiktoken.model", ranks);
    write_file("tokenizer_config.json", settings);
    assert_ok(load_written());
    assert_int_equal(ow_tokenizer_size(tokenizer), 12 + 256);
    assert_int_equal(ow_tokenizer_special_id(tokenizer, "eos_token"), 14);
    assert_encodes("abc cab", "0:1 4:3 3:4 7:7");
    assert_encodes("a\u4e2d[EOS]<|reserved_token_13|>", "0:1 8:2 9:3 10:4 14:9 13:30");
    assert_comes_back_as("abc \u4e2d", "abc \u4e2d");

    write_file("tiktoken.model", ranks);
    assert_refused(load_written(), "does not say how to split text");
    static const char *const damaged[] = {"YQ== 0\nYg==\n", "YQ== 0\nYg== 0\n", "YQ== 0\n#g 1\n", "YQ== 0\nYg== 1x"};
    for (size_t i = 0; i < OW_COUNT(damaged); i++) {
        write_file("tiktoken.model", damaged[i]);
        write_file("tokenizer_config.json", settings);
        assert_refused(load_written(), "tiktoken.model:2: ");
    }
}

static void metaspace_falls_back_to_bytes(void **state) {
    (void)state;
    assert_ok(load(MARK_TOKENIZER));
    assert_encodes("a  a", "1:0 8:1 5:2 8:4");
    assert_encodes("é🙂", "1:0 5:0 3:1 4:2 11:6");
    assert_encodes("axyb a", "1:0 8:1 0:3 10:5 6:6");
    assert_encodes("a<s>a", "1:0 8:1 1:4 8:5");
    assert_encodes("", "1:0");
    assert_comes_back_as(" a é", " a é");
}

static void metaspace_pre_tokenizer_marks_the_first_piece(void **state) {
    (void)state;
#define METASPACE "{`type`:`Metaspace`,`replacement`:`▁`,`prepend_scheme`:`first`}"
    assert_ok(load("`added_tokens`:[{`id`:1,`content`:`<s>`}],`pre_tokenizer`:" METASPACE ",`decoder`:" METASPACE
                   "," MARK_MODEL("")));
    assert_encodes("ab a<s>axy", "8:1 7:2 8:4 1:7 6:8 0:9 0:10");
    assert_encodes(" a", "8:2");
    assert_comes_back_as("ab a", "ab a");
}

static void a_class_replaces_the_pipeline_as_in_transformers(void **state) {
    (void)state;
    const char *llama = "{`tokenizer_class`:`LlamaTokenizer`,`add_bos_token`:false,`add_eos_token`:true,"
                        "`model_max_length`:1000000000000000019884624838656}";
    write_file("tokenizer_config.json", llama);
    assert_ok(load(MARK_TOKENIZER));
    assert_encodes(" a<s>a", "1:0 8:2 1:5 6:6");
    assert_int_equal(ow_tokenizer_special_id(tokenizer, "eos_token"), 2);

    write_file("tokenizer_config.json", llama);
    write_file("config.json", "{`model_type`:`mistral`}");
    assert_ok(load(MARK_TOKENIZER));
    assert_encodes(" a<s>a", "1:0 5:0 8:2 1:5 8:6");

    write_file("config.json", "{`model_type`:`qwen3_5_text`}");
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("11", "10:1 10:2");

    write_file("tokenizer_config.json", "{`tokenizer_class`:`Qwen2Tokenizer`}");
    write_file("config.json", "{`model_type`:`granite`}");
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("11", "11:2");

    write_file("tokenizer_config.json", "{`tokenizer_class`:`GemmaTokenizer`}");
    assert_ok(load(MARK_TOKENIZER));
    assert_encodes("a ax", "1:0 6:1 8:3 0:4");

    write_file("tokenizer_config.json", llama);
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("a a", "0:1 6:3");
}

static void a_declared_pattern_wins_over_the_class(void **state) {
    (void)state;
#define ACCENT_MODEL "`model`:{`vocab`:{`q`:0,`Ì`:1,`ģ`:2,`Ìģ`:3,`qÌģ`:4},`merges`:[`Ì ģ`,`q Ìģ`]}"
    write_file("tokenizer_config.json", "{`tokenizer_class`:`Qwen2Tokenizer`}");
    assert_ok(load(BYTE_PIPELINE "," ACCENT_MODEL));
    assert_encodes("q\xcc\x81", "0:1 3:3");

    write_file("tokenizer_config.json",
               "{`tokenizer_class`:`Qwen2Tokenizer`,`pretokenize_regex`:`[\\\\p{L}\\\\p{M}]+`}");
    assert_ok(load(BYTE_PIPELINE "," ACCENT_MODEL));
    assert_encodes("q\xcc\x81", "4:3");
}

static void added_tokens_obey_their_flags(void **state) {
    (void)state;
    assert_ok(load("`normalizer`:{`type`:`NFC`},`added_tokens`:[{`id`:17,`content`:`<L>`,`lstrip`:true},"
                   "{`id`:18,`content`:`<R>`,`rstrip`:true},{`id`:19,`content`:`cc`,`single_word`:true},"
                   "{`id`:20,`content`:`<é>`},{`id`:21,`content`:`[é]`,`special`:true},"
                   "{`id`:22,`content`:`<L> x`}]," BYTE_TOKENIZER));
    assert_encodes("a \n<L> a", "0:1 17:6 6:8");
    assert_encodes("a <R> \na", "0:1 3:2 18:7 0:8");
    assert_encodes("cc cca", "19:2 3:3 2:4 2:5 0:6");
    assert_encodes("<e\xcc\x81>a", "20:5 0:6");
    assert_encodes("[é][e\xcc\x81]", "21:4 8:6 9:9");
    assert_encodes("<L> x", "22:5");
    assert_comes_back_as("a<L> x", "a<L> x");
    assert_true(ow_tokenizer_is_special(tokenizer, 21));
    assert_false(ow_tokenizer_is_special(tokenizer, 20));
    assert_false(ow_tokenizer_is_special(tokenizer, 99));
}

static void special_tokens_come_from_every_file(void **state) {
    (void)state;
    write_file("tokenizer_config.json", "{`added_tokens_decoder`:{`18`:{`content`:`<y>`},`17`:{`content`:`<x>`,"
                                        "`special`:true}},`eos_token`:{`content`:`<x>`},`bos_token`:null,"
                                        "`pad_token`:`<p>`,`additional_special_tokens`:[`<z>`]}");
    write_file("special_tokens_map.json", "{`eos_token`:`<superseded>`}");
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("<x><y><p><z>", "17:3 18:6 19:9 20:12");
    assert_int_equal(ow_tokenizer_size(tokenizer), 21);
    assert_int_equal(ow_tokenizer_special_id(tokenizer, "eos_token"), 17);
    assert_int_equal(ow_tokenizer_special_id(tokenizer, "bos_token"), -1);
    assert_null(ow_tokenizer_special_text(tokenizer, "bos_token"));

    write_file("tokenizer_config.json", "{`eos_token`:`<superseded>`}");
    write_file("special_tokens_map.json", "{`eos_token`:{`content`:`<e>`,`lstrip`:true}}");
    write_file("added_tokens.json", "{`<old>`:17}");
    assert_ok(load(BYTE_TOKENIZER));
    assert_encodes("<old> <e>", "17:5 18:9");
    assert_int_equal(ow_tokenizer_special_id(tokenizer, "eos_token"), 18);
}

static void splits_have_five_behaviors(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"`Isolated`", "a - - b -"},          {"`Removed`", "a b"},
                                           {"`Removed`,`invert`:true", "- - -"}, {"`MergedWithPrevious`", "a- - b-"},
                                           {"`MergedWithNext`", "a - -b -"},     {"`Contiguous`", "a -- b -"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        char *members = ow_format("`pre_tokenizer`:{`type`:`Split`,`pattern`:{`Regex`:`-`},`behavior`:%s},`model`:{"
                                  "`ignore_merges`:true,`vocab`:{`a`:0,`b`:1,`-`:2,`a-`:3,`b-`:4,`-b`:5,`--`:6}}",
                                  cases[i][0]);
        assert_ok(load(members));
        assert_comes_back_as("a--b-", cases[i][1]);
        ow_free(members);
    }
    assert_ok(load("`pre_tokenizer`:{`type`:`Sequence`,`pretokenizers`:[{`type`:`Digits`,`individual_digits`:true},"
                   "{`type`:`ByteLevel`,`add_prefix_space`:true}]}," BYTE_MODEL("")));
    assert_encodes("a11", "6:1 3:1 10:2 3:2 10:3");
}

static void normal_forms_reorder_compose_and_decompose(void **state) {
    (void)state;
    // e with an acute above and a dot below, the ligature fi, and a Hangul syllable in two parts.
    const char *text = "e\u0301\u0323\ufb01\u1100\u1161";
    static const char *const cases[][2] = {{"NFC", "\u1eb9 \u0301 \ufb01 \uac00"},
                                           {"NFD", "e \u0323 \u0301 \ufb01 \u1100 \u1161"},
                                           {"NFKC", "\u1eb9 \u0301 f i \uac00"},
                                           {"NFKD", "e \u0323 \u0301 f i \u1100 \u1161"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        char *members =
            ow_format("`normalizer`:{`type`:`%s`},`model`:{`vocab`:{`e`:0,`f`:1,`i`:2,`\u0301`:3,`\u0323`:4,"
                      "`\u1eb9`:5,`\ufb01`:6,`\u1100`:7,`\u1161`:8,`\uac00`:9}}",
                      cases[i][0]);
        assert_ok(load(members));
        assert_comes_back_as(text, cases[i][1]);
        ow_free(members);
    }
}

// Quadratic work on any of these would take hours.
static void long_runs_are_encoded(void **state) {
    (void)state;
    enum { REPEATS = 300000 };
    static const struct {
        const char *unit;
        size_t count;
        int32_t last;
    } cases[] = {{"a", REPEATS / 2, 13}, {" ", REPEATS / 2, 14}, {"abc", 2 * (size_t)REPEATS, 5}, {"\u0301\u0323", 0}};
    assert_ok(load("`normalizer`:{`type`:`NFC`}," BYTE_TOKENIZER));
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_text text = {0};
        for (int repeat = 0; repeat < REPEATS; repeat++)
            ow_text_add(&text, cases[i].unit);
        assert_ok(ow_encode(encoder, text.data, text.length, true, &tokens, &test_error));
        assert_int_equal(tokens.count, cases[i].count);
        if (tokens.count > 0)
            assert_int_equal(tokens.ids[tokens.count - 1], cases[i].last);
        ow_text_free(&text);
    }
}

enum { LETTERS = 5, RANDOM_TOKENS = 5000, LONGEST_WORD = 6000 };

typedef struct {
    char texts[RANDOM_TOKENS][2 * 8 + 1];
    int32_t left[RANDOM_TOKENS], right[RANDOM_TOKENS];
} random_model;

static bool is_new_text(const random_model *model, int32_t id) {
    for (int32_t other = 0; other < id; other++)
        if (model->texts[other][1] == model->texts[id][1] && strcmp(model->texts[other], model->texts[id]) == 0)
            return false;
    return true;
}

// Token i is the merge of rank i - LETTERS. Few merges end before an "e", so long words get cut there.
static void make_random_model(random_model *model) {
    for (int32_t id = 0; id < LETTERS; id++)
        model->texts[id][0] = (char)('a' + id);
    uint64_t draw = 0;
    for (int32_t id = LETTERS; id < RANDOM_TOKENS;) {
        uint64_t choices = (uint64_t)LETTERS + (uint64_t)id / 4;
        model->left[id] = (int32_t)(ow_mix(1, draw++) % choices);
        model->right[id] = (int32_t)(ow_mix(1, draw++) % choices);
        const char *left = model->texts[model->left[id]], *right = model->texts[model->right[id]];
        if (strlen(left) > 8 || strlen(right) > 8 || (right[0] == 'e' && id > 8))
            continue;
        memcpy(model->texts[id], left, strlen(left));
        memcpy(model->texts[id] + strlen(left), right, strlen(right) + 1);
        id += is_new_text(model, id);
    }
}

// The file is several times the scanner's window.
static void load_random_model(const random_model *model) {
    ow_text json = {0};
    ow_text_add(&json, BYTE_PIPELINE ",`model`:{`vocab`:{");
    for (int id = 0; id < RANDOM_TOKENS; id++)
        ow_text_addf(&json, "%s\n`\\u%04x%s`: %d", id ? "," : "", model->texts[id][0], model->texts[id] + 1, id);
    ow_text_add(&json, "},`merges`:[");
    for (int id = LETTERS; id < RANDOM_TOKENS; id++)
        ow_text_addf(&json, "%s[`%s`, `%s`]", id > LETTERS ? "," : "", model->texts[model->left[id]],
                     model->texts[model->right[id]]);
    ow_text_add(&json, "]}");
    assert_ok(load(json.data));
    ow_text_free(&json);
}

// Each merge only makes pairs of later rank, so one pass in rank order is the definition.
static size_t merge_plainly(const random_model *model, int32_t *ids, size_t count) {
    for (int32_t id = LETTERS; id < RANDOM_TOKENS; id++) {
        for (size_t i = 0; i + 1 < count; i++) {
            if (ids[i] != model->left[id] || ids[i + 1] != model->right[id])
                continue;
            ids[i] = id;
            count--;
            memmove(ids + i + 1, ids + i + 2, (count - i - 1) * sizeof *ids);
        }
    }
    return count;
}

static void random_words_match_the_definition(void **state) {
    (void)state;
    static random_model model;
    make_random_model(&model);
    load_random_model(&model);
    for (uint64_t round = 0; round < 600; round++) {
        char word[LONGEST_WORD];
        int32_t ids[LONGEST_WORD];
        // The first word has no "e" to be cut at, and spans several windows.
        size_t length = round == 0 ? LONGEST_WORD : 1 + ow_mix(2, round) % (round % 4 ? 24 : 80);
        for (size_t i = 0; i < length; i++) {
            ids[i] = (int32_t)(ow_mix(round, i) % (round == 0 ? LETTERS - 1 : LETTERS));
            word[i] = (char)('a' + ids[i]);
        }
        size_t count = merge_plainly(&model, ids, length);
        for (int repeat = 0; repeat < 2; repeat++) {
            assert_ok(ow_encode(encoder, word, length, true, &tokens, &test_error));
            assert_int_equal(tokens.count, count);
            assert_memory_equal(tokens.ids, ids, count * sizeof *ids);
        }
    }
}

// Each character merges with the next, at a rank that falls to the right, so the last one decides every pair.
static void a_distant_end_can_change_a_words_start(void **state) {
    (void)state;
    enum { CHARACTERS = 1501, FIRST_CODE = 0x4e00 };
    ow_text json = {0}, word = {0};
    ow_text_add(&json, "`model`:{`vocab`:{");
    for (int i = 0; i < CHARACTERS; i++) {
        int code = FIRST_CODE + i;
        ow_text_addf(&json, "%s`\\u%x`:%d,`\\u%x\\u%x`:%d", i ? "," : "", code, 2 * i, code, code + 1, 2 * i + 1);
        ow_text_addf(&word, "%c%c%c", 0xe0 | code >> 12, 0x80 | (code >> 6 & 0x3f), 0x80 | (code & 0x3f));
    }
    ow_text_add(&json, "},`merges`:[");
    for (int code = FIRST_CODE + CHARACTERS - 2; code >= FIRST_CODE; code--)
        ow_text_addf(&json, "`\\u%x \\u%x`%s", code, code + 1, code > FIRST_CODE ? "," : "]}");
    assert_ok(load(json.data));
    for (size_t length = CHARACTERS - 1; length <= CHARACTERS; length++) {
        assert_ok(ow_encode(encoder, word.data, 3 * length, true, &tokens, &test_error));
        assert_int_equal(tokens.count, (length + 1) / 2);
        assert_int_equal(tokens.ids[0], length % 2 ? 0 : 1);
    }
    ow_text_free(&json);
    ow_text_free(&word);
}

static void what_is_unsupported_or_broken_is_refused(void **state) {
    (void)state;
#define SPLIT_BY(regex) "`pre_tokenizer`:{`type`:`Split`,`behavior`:`Isolated`,`pattern`:{`Regex`:`" regex "`}},"
    static const char *const cases[][2] = {
        {"`model`:{`type`:`Unigram`,`vocab`:[[`a`,-1.0]]}", "model \"Unigram\" is not supported"},
        {"`normalizer`:{`type`:`Upper`}," BYTE_MODEL(""), "tokenizer.json: the normalizer \"Upper\""},
        {"`normalizer`:{`type`:`Precompiled`,`precompiled_charsmap`:`/wAAAAAA`}," BYTE_MODEL(""),
         "charsmap is damaged"},
        {"`pre_tokenizer`:{`type`:`Syllables`}," BYTE_MODEL(""), "Syllables"},
        {"`pre_tokenizer`:{`type`:`FixedLength`,`length`:0}," BYTE_MODEL(""), "length"},
        {"`post_processor`:{`type`:`BertProcessing`}," BYTE_MODEL(""), "valid ids"},
        {"`decoder`:{`type`:`Morse`}," BYTE_MODEL(""), "Morse"},
        {BYTE_MODEL("`dropout`:0.1,"), "dropout"},
        {SPLIT_BY("(a") BYTE_MODEL(""), "the pattern (a"},
        {SPLIT_BY("[a[b]") BYTE_MODEL(""), "has no ]"},
        {SPLIT_BY("[[:alpha:]]") BYTE_MODEL(""), "[:alpha:]"},
        {SPLIT_BY("a\\\\Kb") BYTE_MODEL(""), "\\K"},
        {"`model`:{`vocab`:{`a`:0},\n`merges`:[`a b`]}", "tokenizer.json:2: the merge of \"a\" and \"b\""},
        {"`model`:{`vocab`:{`a`:0},`merges`:[[`a`]]}", "two tokens"},
        {"`model`:{`vocab`:{`a`:0,`a`:1}}", "listed twice"},
        {"`model`:{`vocab`:{`a`:99999999999999999999}}", "ids must be below"},
        {"`model`:{`vocab`:{`\\ud83d`:0}}", "escape"},
        {"`model`:{`vocab`:{`\xff`:0}}", "not UTF-8"},
        {"`added_tokens`:[{`id`:3}]," BYTE_MODEL(""), "content"},
        {"", "no BPE vocabulary"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++)
        assert_refused(load(cases[i][0]), cases[i][1]);
    assert_refused(load_written(), "has no tokenizer");
    write_file("tokenizer.model", "");
    assert_refused(load_written(), "SentencePiece");
    write_file("vocab.json", BYTE_VOCABULARY);
    write_file("merges.txt", "a b\nab\n");
    assert_refused(load_written(), "merges.txt:2:");

    assert_ok(load(BYTE_TOKENIZER));
    assert_refused(ow_encode(encoder, "abcabcabc\xc3", 10, true, &tokens, &test_error), "not UTF-8 at byte 9");
}

static void what_stands_in_a_json_files_place_is_named(void **state) {
    (void)state;
    write_file("tokenizer.json", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 11422654\n");
    assert_refused(load_written(), "tokenizer.json:1: it is a Git LFS pointer");
    json_t *object;
    assert_refused(ow_json_read_object(test_write_bytes("config.json", "\xff\xfe{\0}\0", 6), &object, &test_error),
                   "config.json:1: it is UTF-16");
}

static void a_gguf_file_tells_of_stops_that_it_cannot_hold(void **state) {
    (void)state;
    assert_ok(load(BYTE_TOKENIZER));
    const int32_t stops[] = {0, 1, 2, 4};
    for (size_t count = 3; count <= 4; count++) {
        test_listener listener;
        test_listen(&listener);
        ow_gguf_writer writer = {.error = &test_error};
        const ow_gguf_vocabulary vocabulary = {tokenizer, ow_tokenizer_size(tokenizer), stops, count, "tiny"};
        assert_ok(ow_gguf_put_tokenizer(&writer, &vocabulary, &listener.callbacks));
        if (count == 3)
            assert_int_equal(listener.messages.length, 0);
        else
            assert_contains(listener.messages.data, "token 4 (ab)");
        ow_text_free(&writer.pending);
        test_listener_free(&listener);
    }
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    char json[] = "{" MARK_TOKENIZER "}";
    for (size_t length = sizeof json - 1; length-- > 0; folder_number--) {
        json[length] = '\0';
        write_file("tokenizer.json", json);
        assert_refused(load_written(), "tokenizer.json:1: ");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merges_go_by_rank_then_from_the_left),
        cmocka_unit_test(a_byte_without_a_token_is_dropped),
        cmocka_unit_test(merges_may_be_pairs_and_may_come_first),
        cmocka_unit_test(ignore_merges_takes_only_whole_words),
        cmocka_unit_test(vocabulary_and_merges_files_take_their_class),
        cmocka_unit_test(a_tiktoken_file_is_split_as_kimi_splits),
        cmocka_unit_test(metaspace_falls_back_to_bytes),
        cmocka_unit_test(metaspace_pre_tokenizer_marks_the_first_piece),
        cmocka_unit_test(a_class_replaces_the_pipeline_as_in_transformers),
        cmocka_unit_test(a_declared_pattern_wins_over_the_class),
        cmocka_unit_test(added_tokens_obey_their_flags),
        cmocka_unit_test(special_tokens_come_from_every_file),
        cmocka_unit_test(splits_have_five_behaviors),
        cmocka_unit_test(normal_forms_reorder_compose_and_decompose),
        cmocka_unit_test(long_runs_are_encoded),
        cmocka_unit_test(random_words_match_the_definition),
        cmocka_unit_test(a_distant_end_can_change_a_words_start),
        cmocka_unit_test(what_is_unsupported_or_broken_is_refused),
        cmocka_unit_test(what_stands_in_a_json_files_place_is_named),
        cmocka_unit_test(a_gguf_file_tells_of_stops_that_it_cannot_hold),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
