#include "model/diffusion/single_file.h"

#include "base/numbers.h"
#include "format/gguf.h"
#include "model/diffusion/family.h"
#include "model/diffusion/single_file_fp8.h"
#include "os/path.h"

#include <stdio.h>

enum { NAME_BYTES = 512 };

static const char *const options[] = {
    [OW_TRANSFORMER_FILE] = "--transformer", [OW_TEXT_ENCODER_FILE] = "--text-encoder", [OW_VAE_FILE] = "--vae"};

// What else a file may hold than a family's transformer, each by the end of a tensor's name.
static const struct {
    const char *tensor, *title;
    ow_part_file part;
} others[] = {
    {"double_blocks.0.img_attn.qkv.weight", "FLUX.1 or a relative of it"},
    {"input_blocks.0.0.weight", "a Stable Diffusion UNet"},
    {"joint_blocks.0.x_block.attn.qkv.weight", "Stable Diffusion 3"},
    {"embed_tokens.weight", "a language model or text encoder", OW_TEXT_ENCODER_FILE},
    {"token_embd.weight", "a language model or text encoder", OW_TEXT_ENCODER_FILE},
    {"decoder.conv_in.weight", "a VAE", OW_VAE_FILE},
    {"decoder.conv1.weight", "a VAE", OW_VAE_FILE},
};

// ---- Opening ----

static ow_status open_tensors(ow_weights *weights, const char *path, const char *option, ow_error *error) {
    char start[4] = "";
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    if (ow_path_is_folder(path))
        return ow_refuse(error, "%s is a folder; %s takes one .safetensors or .gguf file", path, option);
    OW_TRY(ow_file_open(path, &file, error));
    OW_TRY(ow_file_read(file, 0, start, OW_MIN(ow_file_size(file), sizeof start), error));
    if (memcmp(start, "PK\3\4", sizeof start) == 0)
        return ow_refuse(error, "%s is a pickle or a zip archive; use the model's .safetensors or .gguf file", path);
    if (memcmp(start, "GGUF", sizeof start) != 0)
        return ow_weights_add_file(weights, path, NULL, error);
    OW_SCOPED(ow_gguf_close) ow_gguf gguf = {0};
    const ow_status status = ow_gguf_open(path, &gguf, error);
    *weights = gguf.weights;
    gguf.weights = (ow_weights){0};
    return status;
}

static bool is_adapter(const ow_weights *weights) {
    static const char *const signs[] = {".lora_A", ".lora_down", ".lora.down", ".lokr_w", ".hada_w"};
    for (size_t i = 0; i < weights->tensor_count; i++)
        for (size_t s = 0; s < OW_COUNT(signs); s++)
            if (strstr(weights->tensors[i].name, signs[s]))
                return true;
    return false;
}

// What comes before that ending is the file's prefix.
static bool has_tensor(const ow_weights *weights, const char *ending, char prefix[NAME_BYTES]) {
    for (size_t i = 0; ending && i < weights->tensor_count; i++) {
        const char *name = weights->tensors[i].name;
        if (!ow_ends_with(name, ending))
            continue;
        snprintf(prefix, NAME_BYTES, "%.*s", (int)(strlen(name) - strlen(ending)), name);
        return true;
    }
    return false;
}

static const ow_single_file_layout *find_layout(const ow_weights *weights, const ow_diffusion_family *family,
                                                char prefix[NAME_BYTES]) {
    for (size_t i = 0; i < OW_COUNT(family->single_files); i++)
        if (has_tensor(weights, family->single_files[i].tensor, prefix))
            return &family->single_files[i];
    return NULL;
}

static const char *title_of(const ow_weights *weights) {
    char prefix[NAME_BYTES];
    for (size_t i = 0; ow_diffusion_family_at(i); i++)
        if (find_layout(weights, ow_diffusion_family_at(i), prefix))
            return ow_diffusion_family_at(i)->title;
    for (size_t i = 0; i < OW_COUNT(others); i++)
        if (has_tensor(weights, others[i].tensor, prefix))
            return others[i].title;
    return "no model that oneway knows";
}

ow_status ow_open_part_file(ow_weights *weights, const char *path, ow_part_file part, ow_error *error) {
    char prefix[NAME_BYTES];
    OW_TRY(open_tensors(weights, path, options[part], error));
    if (is_adapter(weights))
        return ow_refuse(error,
                         "%s is a LoRA or another adapter, and %s takes a whole model; a LoRA goes with --adapter",
                         path, options[part]);
    bool holds_part = part == OW_TRANSFORMER_FILE; // its caller knows which one it wants
    for (size_t i = 0; i < OW_COUNT(others); i++)
        holds_part |= others[i].part == part && has_tensor(weights, others[i].tensor, prefix);
    return holds_part
               ? OW_OK
               : ow_refuse(error, "%s holds %s, which is not what %s takes", path, title_of(weights), options[part]);
}

// ---- Its pipeline ----

ow_file_words ow_words_of_file(const char *path) {
    ow_file_words words;
    snprintf(words.text, sizeof words.text, "%s", ow_path_name(path));
    for (char *letter = words.text; *letter; letter++)
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
    return words;
}

static const char *published_as(const ow_diffusion_family *family, const ow_stored_tensor *tensor, const char *path) {
    const ow_file_words name = ow_words_of_file(path);
    const int64_t width = tensor && tensor->dimensions > 0 ? tensor->shape[tensor->dimensions - 1] : 0;
    for (size_t i = 0; i < OW_COUNT(family->published) && family->published[i].name; i++) {
        const ow_published_pipeline *pipeline = &family->published[i];
        if ((!pipeline->width || width <= pipeline->width) && (!pipeline->word || strstr(name.text, pipeline->word)))
            return pipeline->name;
    }
    return NULL;
}

ow_status ow_published_pipeline_of(const char *path, const char **name, ow_error *error) {
    OW_SCOPED(ow_weights_close) ow_weights weights = {0};
    char prefix[NAME_BYTES], tensor[2 * NAME_BYTES];
    OW_TRY(ow_open_part_file(&weights, path, OW_TRANSFORMER_FILE, error));
    for (size_t i = 0; ow_diffusion_family_at(i); i++) {
        const ow_diffusion_family *family = ow_diffusion_family_at(i);
        const ow_single_file_layout *layout = find_layout(&weights, family, prefix);
        if (!layout)
            continue;
        snprintf(tensor, sizeof tensor, "%s%s", prefix, layout->tensor);
        *name = published_as(family, ow_weights_find(&weights, tensor), path);
        return *name ? OW_OK
                     : ow_refuse(error,
                                 "%s is laid out as %s is, but is none of its known models; name its pipeline "
                                 "with --model",
                                 path, family->title);
    }
    ow_error_set(error, "--transformer %s holds %s", path, title_of(&weights));
    ow_list_diffusion_families(error);
    return OW_REFUSED;
}

// ---- Renaming ----

// Zeros follow the tensor.
static ow_status read_swapped(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const ow_stored_tensor *tensor = context;
    const uint64_t half = tensor->bytes / 2;
    uint8_t *to = data;
    while (bytes > 0 && offset < tensor->bytes) {
        const size_t count = (size_t)OW_MIN(bytes, half - offset % half);
        OW_TRY(ow_file_read(tensor->file, tensor->offset + (offset + half) % tensor->bytes, to, count, error));
        to += count;
        offset += count;
        bytes -= count;
    }
    memset(to, 0, bytes);
    return OW_OK;
}

ow_status ow_swap_halves(ow_weights *weights, ow_stored_tensor *tensor, ow_error *error) {
    ow_stored_tensor *original = ow_arena_alloc(&weights->strings, 1, sizeof *original);
    if (!original)
        return ow_out_of_memory(error);
    *original = *tensor;
    tensor->offset = 0;
    return ow_weights_add_view(weights, ow_file_path(original->file), (ow_view){read_swapped, original}, &tensor->file,
                               error);
}

// `block` is the start of the new names, and `ending` their end.
static ow_status add_renamed(ow_weights *weights, ow_stored_tensor tensor, const char *block,
                             const ow_module_renaming *module, const char *ending, ow_error *error) {
    const int parts = module->to[2] ? 3 : module->to[1] ? 2 : 1;
    char name[NAME_BYTES];
    ow_dtype dtype;
    OW_TRY(ow_stored_dtype(&tensor, &dtype, error));
    if ((parts > 1 || module->halves_swapped) &&
        (tensor.dimensions != 2 || tensor.shape[0] % (module->halves_swapped ? 2 : parts) != 0))
        return ow_refuse(error, "%s: %s does not have the shape that this model gives it", ow_file_path(tensor.file),
                         tensor.name);
    if (module->halves_swapped)
        OW_TRY(ow_swap_halves(weights, &tensor, error));
    tensor.name = name;
    tensor.shape[0] /= parts;
    for (int i = 0; i < parts; i++, tensor.offset += tensor.bytes / (uint64_t)parts) {
        snprintf(name, sizeof name, "%s%s%s", block, module->to[i], ending);
        OW_TRY(ow_weights_add_tensor(weights, tensor, dtype, error));
    }
    return OW_OK;
}

// A name that is in no table stays: it is diffusers' too, or binding reports it.
static ow_status rename_tensor(ow_weights *weights, const ow_section_renaming *sections, const ow_stored_tensor *tensor,
                               ow_error *error) {
    size_t s = 0;
    while (!ow_starts_with(tensor->name, sections[s].from))
        s++;
    const char *number = tensor->name + strlen(sections[s].from);
    const char *rest = *sections[s].from && strchr(number, '.') ? strchr(number, '.') + 1 : number;
    for (const ow_module_renaming *module = sections[s].modules; module->from; module++) {
        if (!ow_starts_with(rest, module->from))
            continue;
        const char *ending = rest + strlen(module->from);
        ending = strcmp(ending, ".scale") == 0 ? ".weight" : ending; // of a norm
        if (*ending && strcmp(ending, ".weight") != 0 && strcmp(ending, ".bias") != 0)
            continue;
        char block[NAME_BYTES];
        snprintf(block, sizeof block, "%s%.*s", sections[s].to, (int)(rest - number), number);
        ow_weights_hide(weights, tensor);
        return module->to[0] ? add_renamed(weights, *tensor, block, module, ending, error) : OW_OK;
    }
    return OW_OK;
}

ow_status ow_open_single_file(ow_model *model, const char *path, ow_error *error) {
    ow_weights *weights = &model->weights;
    char prefix[NAME_BYTES];
    OW_TRY(ow_open_part_file(weights, path, OW_TRANSFORMER_FILE, error));
    const ow_diffusion_family *family = ow_diffusion_family_named(model->family);
    const ow_single_file_layout *layout = find_layout(weights, family, prefix);
    if (!layout)
        return ow_refuse(error, "%s holds %s, but --model calls for the transformer of %s", path, title_of(weights),
                         family->title);
    OW_TRY(ow_present_single_file_fp8(weights, prefix, path, error));
    for (size_t i = 0, count = weights->tensor_count; i < count; i++) {
        if (!ow_starts_with(weights->tensors[i].name, prefix))
            continue;
        weights->tensors[i].name += strlen(prefix);
        if (layout->sections)
            OW_TRY(rename_tensor(weights, layout->sections, &weights->tensors[i], error));
    }
    return ow_weights_settle(weights, error);
}
