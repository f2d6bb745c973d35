// The decoders of Hugging Face's tokenizers, as the steps that decode.c runs.
#include "format/tokenizer/pipeline.h"

#include "base/numbers.h"

static ow_status read_replace(ow_tokenizer *tokenizer, const json_t *component, ow_decoder_step *step,
                              ow_error *error) {
    const json_t *pattern = json_object_get(component, "pattern");
    const size_t length = json_string_length(json_object_get(pattern, "String"));
    OW_TRY(ow_read_content(tokenizer, component, "content", NULL, &step->content, error));
    return length > 0 && length <= OW_MAX_CONTENT_BYTES
               ? ow_read_content(tokenizer, pattern, "String", NULL, &step->mark, error)
               : ow_read_pattern(component, &step->pattern, error);
}

static size_t count_of(const json_t *component, const char *key) {
    return (size_t)OW_MAX(json_integer_value(json_object_get(component, key)), 0);
}

ow_status ow_read_decoder(ow_tokenizer *tokenizer, const json_t *component, const char *type, ow_error *error) {
    static const struct {
        const char *type, *mark_key, *usual_mark;
    } kinds[] = {
        [OW_DECODE_BYTE_LEVEL] = {"ByteLevel"},
        [OW_DECODE_BYTE_FALLBACK] = {"ByteFallback"},
        [OW_DECODE_REPLACE] = {"Replace"},
        [OW_DECODE_STRIP] = {"Strip", "content"},
        [OW_DECODE_METASPACE] = {"Metaspace", "replacement"},
        [OW_DECODE_WORD_PIECE] = {"WordPiece", "prefix", "##"},
        [OW_DECODE_WORD_END] = {"BPEDecoder", "suffix", "</w>"},
        [OW_DECODE_CTC] = {"CTC", "pad_token", "<pad>"},
    };
    ow_decoding *decoding = &tokenizer->decoding;
    if (ow_is_type(type, "Fuse")) {
        decoding->fused = true;
        return OW_OK;
    }
    size_t kind = 0;
    while (kind < OW_COUNT(kinds) && !ow_is_type(type, kinds[kind].type))
        kind++;
    if (kind == OW_COUNT(kinds))
        return ow_refuse_component("decoder", type, error);
    if (decoding->count == OW_MAX_STAGES)
        return ow_refuse(error, "the decoder has over %d steps", OW_MAX_STAGES);
    ow_decoder_step *step = &decoding->steps[decoding->count++];
    *step = (ow_decoder_step){(ow_decoder_kind)kind,
                              decoding->fused,
                              .start = count_of(component, "start"),
                              .stop = count_of(component, "stop"),
                              .drops_first = !ow_is_type(ow_prepend_scheme(component), "never"),
                              .cleans = ow_setting_flag(component, "cleanup", true)};
    decoding->minds_last |= step->fused ? kind == OW_DECODE_STRIP && step->stop > 0 : kind == OW_DECODE_WORD_END;
    decoding->skips_repeats |= kind == OW_DECODE_CTC && !step->fused;
    decoding->fused |= kind == OW_DECODE_BYTE_LEVEL;
    if (kinds[kind].mark_key)
        OW_TRY(ow_read_content(tokenizer, component, kinds[kind].mark_key, kinds[kind].usual_mark, &step->mark, error));
    if (kind == OW_DECODE_CTC)
        return ow_read_content(tokenizer, component, "word_delimiter_token", "|", &step->content, error);
    return kind == OW_DECODE_REPLACE ? read_replace(tokenizer, component, step, error) : OW_OK;
}
