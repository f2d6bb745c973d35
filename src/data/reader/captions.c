// A folder of images with captions, as a diffusion model takes it. Each becomes a record that asks for its caption.
#include "data/images/list.h"
#include "data/reader/state.h"
#include "os/path.h"

#include <string.h>

typedef struct {
    ow_image_list list;
    size_t done;
} captions;

static void free_captions(void *format) {
    captions *self = format;
    ow_image_list_free(&self->list);
    ow_free(self);
}

static ow_status next_image(ow_reader *reader, ow_text *text, ow_record_start *start, ow_error *error) {
    captions *self = reader->format;
    if (self->done == self->list.count)
        return OW_OK;
    const ow_image_entry *image = &self->list.items[self->done++].image;
    OW_SCOPED(ow_free_at) char *absolute = ow_path_absolute(image->path);
    const char *path = absolute ? absolute : image->path;
    ow_text_add(text, "{\"prompt\": \"Describe this image.\", \"images\": ");
    ow_json_append_string(text, path, strlen(path));
    ow_text_add(text, ", \"completion\": ");
    ow_json_append_string(text, image->caption, strlen(image->caption));
    ow_text_add(text, "}");
    *start = (ow_record_start){(int64_t)self->done, OW_RECORD_GIVEN};
    reader->share_done = (double)self->done / (double)self->list.count;
    return text->failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_read_as_captions(ow_reader *reader, ow_error *error) {
    captions *self = reader->format = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    reader->free_format = free_captions;
    reader->next = next_image;
    const ow_reader_options *options = reader->options;
    const char *path = reader->path, *held_out = options->is_held_out ? NULL : options->held_out_path;
    const ow_image_set_options listing = {{&path, 1},
                                          options->is_held_out ? OW_HELD_OUT_IMAGES : OW_TRAINING_IMAGES,
                                          .repeats = &(double){1},
                                          .elsewhere = {&held_out, held_out != NULL},
                                          .encoding = options->encoding,
                                          .for_language_model = true};
    return ow_list_images(0, &listing, options->report, &self->list, error);
}
