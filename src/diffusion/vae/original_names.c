#include "diffusion/vae/original_names.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, MOST_DIGITS = 3 };

// Each is applied in turn to a name with a ^ before it. A # stands for a number, and the first so many are carried
// over.
static const char *const rules[][2] = {
    {"^first_stage_model.", "^"},
    {"^vae.", "^"},
    // Stable Diffusion's, which FLUX's autoencoders have too
    {"^encoder.quant_conv.", "^quant_conv."},
    {"^decoder.post_quant_conv.", "^post_quant_conv."},
    {".down.#.block.", ".down_blocks.#.resnets."},
    {".down.#.downsample.", ".down_blocks.#.downsamplers.0."},
    {".up.#.block.", ".up_blocks.#.resnets."},
    {".up.#.upsample.", ".up_blocks.#.upsamplers.0."},
    {".nin_shortcut.", ".conv_shortcut."},
    {".mid.block_1.", ".mid_block.resnets.0."},
    {".mid.block_2.", ".mid_block.resnets.1."},
    {".mid.attn_1.norm.", ".mid_block.attentions.0.group_norm."},
    {".mid.attn_1.q.", ".mid_block.attentions.0.to_q."},
    {".mid.attn_1.k.", ".mid_block.attentions.0.to_k."},
    {".mid.attn_1.v.", ".mid_block.attentions.0.to_v."},
    {".mid.attn_1.proj_out.", ".mid_block.attentions.0.to_out.0."},
    {".norm_out.weight", ".conv_norm_out.weight"},
    {".norm_out.bias", ".conv_norm_out.bias"},
    // An early diffusers'
    {".query.", ".to_q."},
    {".key.", ".to_k."},
    {".value.", ".to_v."},
    {".proj_attn.", ".to_out.0."},
    // Wan's, which Qwen-Image's have too
    {"^conv1.", "^quant_conv."},
    {"^conv2.", "^post_quant_conv."},
    {"coder.conv1.", "coder.conv_in."},
    {".head.0.", ".norm_out."},
    {".head.2.", ".conv_out."},
    {".middle.0.", ".mid_block.resnets.0."},
    {".middle.1.", ".mid_block.attentions.0."},
    {".middle.2.", ".mid_block.resnets.1."},
    {".downsamples.#.downsamples.#.resample.", ".down_blocks.#.downsampler.resample."},
    {".downsamples.#.downsamples.", ".down_blocks.#.resnets."},
    {".downsamples.", ".down_blocks."},
    {".upsamples.#.upsamples.#.resample.", ".up_blocks.#.upsampler.resample."},
    {".upsamples.#.upsamples.", ".up_blocks.#.resnets."},
    {".residual.0.", ".norm1."},
    {".residual.2.", ".conv1."},
    {".residual.3.", ".norm2."},
    {".residual.6.", ".conv2."},
    {".shortcut.", ".conv_shortcut."},
};

typedef struct {
    char *start, *end;
    long numbers[2];
} match;

static bool matches_at(char *text, const char *pattern, match *found) {
    long *number = found->numbers;
    for (found->start = text; *pattern; pattern++) {
        const size_t digits = strspn(text, "0123456789");
        if (*pattern == '#' && digits >= 1 && digits <= MOST_DIGITS)
            *number++ = strtol(text, &text, 10);
        else if (*pattern == '#' || *text++ != *pattern)
            return false;
    }
    found->end = text;
    return true;
}

static bool find(char *name, const char *pattern, match *found) {
    for (; *name; name++)
        if (matches_at(name, pattern, found))
            return true;
    return false;
}

// A name that grows too long is cut, and then belongs to nothing.
static void replace(char name[NAME_BYTES], const match *found, const char *with) {
    char result[NAME_BYTES];
    size_t length = (size_t)snprintf(result, sizeof result, "%.*s", (int)(found->start - name), name);
    for (const long *number = found->numbers; *with && length < sizeof result; with++)
        length += (size_t)(*with == '#' ? snprintf(result + length, sizeof result - length, "%ld", *number++)
                                        : snprintf(result + length, sizeof result - length, "%c", *with));
    if (length < sizeof result)
        snprintf(result + length, sizeof result - length, "%s", found->end);
    memcpy(name, result, strlen(result) + 1);
}

static void translate(const ow_vae_network *network, char name[NAME_BYTES]) {
    match found = {0};
    if (find(name, "decoder.up.#.", &found)) { // Stable Diffusion counts these from the largest image
        found.numbers[0] = network->halvings - found.numbers[0];
        replace(name, &found, "decoder.up.#.");
    }
    for (size_t i = 0; i < OW_COUNT(rules); i++)
        if (find(name, rules[i][0], &found))
            replace(name, &found, rules[i][1]);
    if (find(name, ".upsamples.#.", &found)) { // one list of all levels' blocks and resamplers
        const long in_level = network->blocks + 2;
        found.numbers[1] = found.numbers[0] % in_level;
        found.numbers[0] /= in_level;
        replace(name, &found,
                found.numbers[1] + 1 < in_level ? ".up_blocks.#.resnets.#." : ".up_blocks.#.upsamplers.0.");
    }
}

ow_status ow_vae_rename_tensors(const ow_vae_network *network, ow_weights *tensors, ow_error *error) {
    for (ow_stored_tensor *tensor = tensors->tensors; tensor < tensors->tensors + tensors->tensor_count; tensor++) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "^%s", tensor->name);
        translate(network, name);
        if (strcmp(name + 1, tensor->name) == 0)
            continue;
        const char *renamed = ow_arena_format(&tensors->strings, "%s", name + 1);
        if (!renamed)
            return ow_out_of_memory(error);
        tensor->name = renamed;
    }
    return ow_weights_settle(tensors, error);
}
