// AWQ and GPTQ store a matrix transposed, so each row is spread over all of its bytes. A read therefore goes by tiles,
// in the file's order, and scatters their blocks over the rows that are wanted. Several threads take a tile each.
#include "model/packed/integers.h"

#include "base/numbers.h"
#include "model/packed/nibbles.h"
#include "os/pages.h"
#include "tensor/blocks.h"

// A tile starts at a multiple of STEP in both directions, so that its codes and zeros start a word at any width.
enum { STEP = OW_SMALL_BLOCK, ROWS_AT_ONCE = 8, MOST_WORDS = 8 };
enum { CODES, SCALES, ZEROS, GROUPS, PARTS };

#define PANEL_BYTES (2 * OW_MIB)
static const size_t window_bytes[PARTS] = {OW_MIB, 512 * OW_KIB, 128 * OW_KIB, 128 * OW_KIB};

// So many bytes of each of some lines of a file, which lie `stride` apart.
typedef struct {
    uint64_t offset, stride, lines, bytes;
} rectangle;

typedef struct {
    uint8_t *pages;
    const ow_file *file; // and the rectangle of it that is held
    rectangle held;
    const uint8_t *data;
    uint64_t stride;
} window;

struct ow_integer_reader {
    uint8_t *memory;
    size_t memory_bytes;
    ow_pool *pool;
    window windows[OW_PACKED_READERS][PARTS];
    // Rows made ahead for a caller that takes few at a time, which would otherwise pass over the matrix for each.
    uint8_t *panel;
    const ow_packed *panel_tensor;
    uint64_t panel_start, panel_end;
};

typedef struct {
    int64_t matrix, row, rows, col, cols, group, groups;
} tile;

typedef struct {
    const ow_packed *tensor;
    window *windows;
    ow_dtype dtype;
    uint64_t row_bytes, block_bytes, start, end; // the last two are what is wanted, from the tensor's start
    uint8_t *to;
    ow_error *error;
} request;

ow_dtype ow_integers_dtype(const ow_packed *tensor) {
    const ow_integer_format *format = &tensor->integers;
    const bool bf16 = tensor->scale_dtype == OW_BF16;
    if (format->reordered || tensor->cols % STEP != 0 || tensor->block % STEP != 0 || tensor->scale_dtype == OW_F32)
        return OW_F32;
    const int bits = format->bits + !format->symmetric; // of a code less its zero
    return bits <= 4            ? (bf16 ? OW_Q4_BF16 : OW_Q4_0)
           : format->bits == 4  ? (bf16 ? OW_Q5_BF16 : OW_Q5_0)
           : bits <= 8 && !bf16 ? OW_Q8_0
                                : OW_F32;
}

// ---- Where a tile lies in the files ----

static int64_t words_for(const ow_packed *tensor, int64_t count) {
    return ow_ceil_div(count * tensor->integers.bits, 32);
}

static int64_t scale_bytes(const ow_packed *tensor) {
    return tensor->scale_dtype == OW_F32 ? 4 : 2;
}

typedef struct {
    int64_t first, count, all;
} extent;

static rectangle rectangle_of(ow_packed_part part, int64_t matrix, extent down, extent across, int64_t unit) {
    const int64_t first = (matrix * down.all + down.first) * across.all + across.first;
    return (rectangle){part.offset + (uint64_t)(first * unit), (uint64_t)(across.all * unit),
                       part.file ? (uint64_t)down.count : 0, (uint64_t)(across.count * unit)};
}

static extent in_words(const ow_packed *tensor, extent values) {
    return (extent){words_for(tensor, values.first), words_for(tensor, values.count), words_for(tensor, values.all)};
}

static void locate(const ow_packed *tensor, const tile *t, rectangle parts[PARTS]) {
    const extent rows = {t->row, t->rows, tensor->rows}, cols = {t->col, t->cols, tensor->cols};
    const extent groups = {t->group, t->groups, ow_ceil_div(tensor->cols, tensor->block)};
    const extent row_words = in_words(tensor, rows), col_words = in_words(tensor, cols);
    if (tensor->integers.layout == OW_COMPRESSED_TENSORS) {
        parts[CODES] = rectangle_of(tensor->codes, t->matrix, rows, col_words, 4);
        parts[SCALES] = rectangle_of(tensor->scales, t->matrix, rows, groups, scale_bytes(tensor));
        parts[ZEROS] = rectangle_of(tensor->zeros, t->matrix, row_words, groups, 4);
    } else {
        parts[CODES] = tensor->integers.layout == OW_GPTQ ? rectangle_of(tensor->codes, 0, col_words, rows, 4)
                                                          : rectangle_of(tensor->codes, 0, cols, row_words, 4);
        parts[SCALES] = rectangle_of(tensor->scales, 0, groups, rows, scale_bytes(tensor));
        parts[ZEROS] = rectangle_of(tensor->zeros, 0, groups, row_words, 4);
    }
    parts[GROUPS] = rectangle_of(tensor->groups, t->matrix, (extent){0, 1, 1}, cols, 4);
}

// Whether tiles of this size fit the windows wherever they lie. With `whole_lines`, so must all that is between codes.
static bool fits(const ow_packed *tensor, tile size, bool whole_lines) {
    const int64_t all = ow_ceil_div(tensor->cols, tensor->block);
    rectangle parts[PARTS];
    size.groups = tensor->integers.reordered ? all : OW_MIN(size.cols / tensor->block + 2, all);
    locate(tensor, &size, parts);
    for (int i = 0; i < PARTS; i++)
        if (parts[i].lines * (whole_lines && i == CODES ? parts[i].stride : parts[i].bytes) > window_bytes[i])
            return false;
    return true;
}

// The number of the file's lines is halved first, so that reads stay long.
static tile choose_size(const ow_packed *tensor, int64_t rows) {
    tile size = {.rows = rows, .cols = tensor->cols};
    const bool by_rows = tensor->integers.layout == OW_COMPRESSED_TENSORS;
    int64_t *down = by_rows ? &size.rows : &size.cols, *across = by_rows ? &size.cols : &size.rows;
    while (tensor->integers.reordered && size.rows > STEP &&
           !fits(tensor, (tile){.rows = size.rows, .cols = STEP}, false))
        size.rows = ow_ceil_div(size.rows, 2L * STEP) * STEP;
    while (*down > STEP && !fits(tensor, size, true))
        *down = ow_ceil_div(*down, 2L * STEP) * STEP;
    while (*across > STEP && !fits(tensor, size, false))
        *across = ow_ceil_div(*across, 2L * STEP) * STEP;
    return size;
}

// One read takes the lines and what lies between them, unless that is too much.
static ow_status fetch(window *w, size_t capacity, ow_file *file, rectangle wanted, ow_error *error) {
    if (wanted.lines == 0 || (file == w->file && memcmp(&wanted, &w->held, sizeof wanted) == 0))
        return OW_OK;
    const uint64_t span = (wanted.lines - 1) * wanted.stride + wanted.bytes, lead = wanted.offset % OW_PAGE;
    const bool at_once = span <= capacity && wanted.stride <= 4 * wanted.bytes + 2 * OW_PAGE;
    *w = (window){w->pages, NULL, wanted, w->pages + (at_once ? lead : 0), at_once ? wanted.stride : wanted.bytes};
    if (at_once)
        OW_TRY(ow_file_read_pages(file, wanted.offset - lead, w->pages, (size_t)(lead + span), error));
    for (uint64_t line = 0; !at_once && line < wanted.lines; line++)
        OW_TRY(ow_file_read(file, wanted.offset + line * wanted.stride, w->pages + line * wanted.bytes,
                            (size_t)wanted.bytes, error));
    w->file = file;
    return OW_OK;
}

// ---- Codes, scales and zeros, by their place in the tile ----

static inline uint32_t word_at(const window *w, int64_t line, int64_t index) {
    uint32_t word;
    memcpy(&word, w->data + (uint64_t)line * w->stride + 4 * index, sizeof word);
    return word;
}

static inline void swap_bits(uint32_t *low, uint32_t *high, int shift, uint32_t mask) {
    const uint32_t differing = (*low >> shift ^ *high) & mask;
    *low ^= differing << shift;
    *high ^= differing;
}

// Of 8 x 8 codes of four bits.
static inline void transpose(uint32_t words[8]) {
    for (int i = 0; i < 4; i++)
        swap_bits(&words[i], &words[i + 4], 16, 0x0000ffff);
    for (int i = 0; i < 4; i++)
        swap_bits(&words[i + i / 2 * 2], &words[i + i / 2 * 2 + 2], 8, 0x00ff00ff);
    for (int i = 0; i < 8; i += 2)
        swap_bits(&words[i], &words[i + 1], 4, 0x0f0f0f0f);
}

static inline int awq_place(int64_t row) {
    return (int)(row % 8 / 2 + row % 2 * 4);
}

// The codes of `rows` rows and `cols` columns, as compressed-tensors has them.
static void gather(const request *r, int64_t row, int64_t rows, int64_t col, int64_t cols,
                   uint32_t codes[ROWS_AT_ONCE][MOST_WORDS + 1]) {
    const window *w = &r->windows[CODES];
    const ow_integer_layout layout = r->tensor->integers.layout;
    const int64_t first = words_for(r->tensor, col), words = words_for(r->tensor, cols);
    for (int64_t word = 0; word < words; word++) {
        uint32_t square[8] = {0};
        for (int64_t i = 0; layout == OW_AWQ && i < OW_MIN(cols - 8 * word, 8); i++)
            square[i] = word_at(w, col + 8 * word + i, row / 8);
        if (layout == OW_AWQ)
            transpose(square);
        for (int64_t i = 0; i < rows; i++)
            codes[i][word] = layout == OW_AWQ    ? square[awq_place(i)]
                             : layout == OW_GPTQ ? word_at(w, first + word, row + i)
                                                 : word_at(w, row + i, first + word);
    }
}

static inline const uint8_t *scale_at(const request *r, int64_t row, int64_t group) {
    const window *w = &r->windows[SCALES];
    const bool by_rows = r->tensor->integers.layout == OW_COMPRESSED_TENSORS;
    return w->data + (uint64_t)(by_rows ? row : group) * w->stride + (by_rows ? group : row) * scale_bytes(r->tensor);
}

static inline uint32_t zero_word(const request *r, int64_t word, int64_t group) {
    const window *w = &r->windows[ZEROS];
    return r->tensor->integers.layout == OW_COMPRESSED_TENSORS ? word_at(w, word, group) : word_at(w, group, word);
}

// GPTQModel takes 1 from all the zeros of a word in one subtraction, so a 0 borrows from its neighbour.
static inline int zero_at(const request *r, int64_t row, int64_t group) {
    const ow_integer_format *format = &r->tensor->integers;
    const uint32_t mask = (1U << format->bits) - 1;
    if (!r->tensor->zeros.file)
        return 1 << (format->bits - 1);
    const int64_t bit = (format->layout == OW_AWQ ? row / 8 * 8 + awq_place(row) : row) * format->bits;
    uint64_t words = zero_word(r, bit / 32, group);
    if (bit % 32 + format->bits > 32)
        words |= (uint64_t)zero_word(r, bit / 32 + 1, group) << 32;
    if (format->zeros_less_one)
        words += format->bits == 4   ? 0x11111111
                 : format->bits == 8 ? 0x01010101
                 : format->bits == 2 ? 0x55555555
                                     : 1ULL << bit % 32;
    return (int)(words >> bit % 32 & mask);
}

static inline int code_at(const uint32_t *codes, int bits, int index) {
    const int bit = index * bits;
    return (int)((codes[bit / 32] | (uint64_t)codes[bit / 32 + 1] << 32) >> bit % 32 & ((1U << bits) - 1));
}

// ---- Blocks ----

// Adds 16 - zero to four-bit codes that lie as in Q4_0, which gives Q5_0's.
static inline void add_fifth_bits(const uint8_t paired[16], int zero, uint8_t *to) {
    const uint64_t ones = 0x0101010101010101, nibbles = 15 * ones, gather_bits = 0x0102040810204080;
    for (size_t half = 0; half < 2; half++) {
        uint64_t both;
        memcpy(&both, paired + 8 * half, sizeof both);
        const uint64_t low = (both & nibbles) + (uint64_t)(16 - zero) * ones;
        const uint64_t high = (both >> 4 & nibbles) + (uint64_t)(16 - zero) * ones;
        to[half] = (uint8_t)((low >> 4 & ones) * gather_bits >> 56);
        to[2 + half] = (uint8_t)((high >> 4 & ones) * gather_bits >> 56);
        both = (low & nibbles) | (high & nibbles) << 4;
        memcpy(to + 4 + 8 * half, &both, sizeof both);
    }
}

static inline void make_block(const request *r, const uint32_t *codes, const uint8_t *scale, int zero, uint8_t *to) {
    const ow_integer_format *format = &r->tensor->integers;
    uint8_t paired[16];
    memcpy(to, scale, 2);
    if (format->bits == 4) {
        pair_codes((const uint8_t *)codes, (const uint8_t *)(codes + 2), false, format->symmetric ? to + 2 : paired);
        if (!format->symmetric)
            add_fifth_bits(paired, zero, to + 2);
    } else if (r->dtype == OW_Q8_0) {
        for (int i = 0; i < STEP; i++)
            to[2 + i] = (uint8_t)(code_at(codes, format->bits, i) - zero);
    } else {
        for (int i = 0; i < STEP / 2; i++)
            to[2 + i] = (uint8_t)((code_at(codes, format->bits, i) - zero + 8) |
                                  (code_at(codes, format->bits, i + STEP / 2) - zero + 8) << 4);
    }
}

// compressed-tensors leaves a -1 where it has not reordered.
static int64_t group_of(const request *r, const tile *t, int64_t col) {
    const int32_t listed = r->tensor->groups.file ? (int32_t)word_at(&r->windows[GROUPS], 0, col) : -1;
    return (listed == -1 ? (t->col + col) / r->tensor->block : listed) - t->group;
}

static void make_floats(const request *r, const tile *t, const uint32_t *codes, int64_t row, int64_t col, int64_t cols,
                        uint8_t *to) {
    for (int i = 0; i < cols; i++, to += sizeof(float)) {
        const int64_t group = group_of(r, t, col + i);
        float value;
        ow_row_to_f32(r->tensor->scale_dtype, scale_at(r, row, group), 1, 0, 1, &value);
        value *= (float)(code_at(codes, r->tensor->integers.bits, i) - zero_at(r, row, group));
        memcpy(to, &value, sizeof value);
    }
}

// Of up to ROWS_AT_ONCE rows and STEP columns of the tile.
static void scatter(const request *r, const tile *t, int64_t row, int64_t col) {
    const int64_t rows = OW_MIN(t->rows - row, ROWS_AT_ONCE), cols = OW_MIN(t->cols - col, STEP);
    const int64_t group = (t->col + col) / r->tensor->block - t->group;
    const uint64_t bytes = r->dtype == OW_F32 ? (uint64_t)cols * sizeof(float) : r->block_bytes;
    uint64_t at = (uint64_t)(t->matrix * r->tensor->rows + t->row + row) * r->row_bytes +
                  (uint64_t)(t->col + col) / STEP * r->block_bytes;
    uint32_t codes[ROWS_AT_ONCE][MOST_WORDS + 1] = {0};
    gather(r, row, rows, col, cols, codes);
    for (int64_t i = 0; i < rows; i++, at += r->row_bytes) {
        const uint64_t start = OW_MAX(at, r->start), end = OW_MIN(at + bytes, r->end);
        if (start >= end)
            continue;
        uint8_t aside[STEP * sizeof(float)], *to = end - start == bytes ? r->to + (at - r->start) : aside;
        if (r->dtype == OW_F32)
            make_floats(r, t, codes[i], row + i, col, cols, to);
        else
            make_block(r, codes[i], scale_at(r, row + i, group), zero_at(r, row + i, group), to);
        if (to == aside)
            memcpy(r->to + (start - r->start), aside + (start - at), (size_t)(end - start));
    }
}

// The config's word on symmetry and order has chosen the dtype. Checking it when the files are opened would read much.
static ow_status check_tile(const request *r, const tile *t) {
    const ow_packed *tensor = r->tensor;
    const char *path = ow_file_path(tensor->codes.file);
    for (int64_t col = 0; tensor->groups.file && col < t->cols; col++) {
        const int64_t group = group_of(r, t, col);
        if (!tensor->integers.reordered && t->group + group != (t->col + col) / tensor->block)
            return ow_refuse(r->error,
                             "%s: a g_idx is not in order, though config.json says so; in its "
                             "quantization_config, set desc_act to true and static_groups to false",
                             path);
        if (group < 0 || group >= t->groups)
            return ow_refuse(r->error, "%s: a g_idx names a group that has no scale; download the model again", path);
    }
    for (int64_t group = 0; tensor->zeros.file && tensor->integers.symmetric && group < t->groups; group++)
        for (int64_t row = 0; row < t->rows; row++)
            if (zero_at(r, row, group) != 1 << (tensor->integers.bits - 1))
                return ow_refuse(r->error,
                                 "%s: its qzeros are not symmetric, though config.json says so; in its "
                                 "quantization_config, correct sym or checkpoint_format",
                                 path);
    return OW_OK;
}

static ow_status read_tile(const request *r, tile t) {
    const ow_packed *tensor = r->tensor;
    const bool reordered = tensor->integers.reordered;
    ow_file *const files[PARTS] = {tensor->codes.file, tensor->scales.file, tensor->zeros.file, tensor->groups.file};
    rectangle parts[PARTS];
    t.group = reordered ? 0 : t.col / tensor->block;
    t.groups = ow_ceil_div(reordered ? tensor->cols : t.col + t.cols, tensor->block) - t.group;
    locate(tensor, &t, parts);
    for (int i = 0; i < PARTS; i++)
        OW_TRY(fetch(&r->windows[i], window_bytes[i], files[i], parts[i], r->error));
    OW_TRY(check_tile(r, &t));
    for (int64_t row = 0; row < t.rows; row += ROWS_AT_ONCE)
        for (int64_t col = 0; col < t.cols; col += STEP)
            scatter(r, &t, row, col);
    return OW_OK;
}

// The tiles of some rows of one matrix.
typedef struct {
    ow_integer_reader *reader;
    const request *whole;
    tile first;
    int64_t bottom, across;
} tile_grid;

static ow_status read_tile_of_grid(void *context, int64_t index, int worker, ow_error *error) {
    const tile_grid *grid = context;
    request own = *grid->whole;
    own.windows = grid->reader->windows[worker];
    own.error = error;
    tile t = grid->first;
    t.row += index / grid->across * t.rows;
    t.col = index % grid->across * t.cols;
    t.rows = OW_MIN(t.rows, grid->bottom - t.row);
    t.cols = OW_MIN(t.cols, own.tensor->cols - t.col);
    return read_tile(&own, t);
}

static ow_status read_tiles(ow_integer_reader *reader, const request *r) {
    const ow_packed *tensor = r->tensor;
    const int64_t first = (int64_t)(r->start / r->row_bytes), end = (int64_t)((r->end - 1) / r->row_bytes) + 1;
    for (int64_t matrix = first / tensor->rows; matrix * tensor->rows < end; matrix++) {
        const int64_t top = OW_MAX(first - matrix * tensor->rows, 0) / STEP * STEP;
        const int64_t bottom = OW_MIN(ow_ceil_div(end - matrix * tensor->rows, STEP) * STEP, tensor->rows);
        const tile size = choose_size(tensor, bottom - top);
        tile_grid grid = {
            reader, r, {matrix, top, size.rows, 0, size.cols}, bottom, ow_ceil_div(tensor->cols, size.cols)};
        OW_TRY(ow_pool_try(reader->pool, ow_ceil_div(bottom - top, size.rows) * grid.across, read_tile_of_grid, &grid,
                           r->error));
    }
    return OW_OK;
}

ow_status ow_read_integers(ow_integer_reader *reader, const ow_packed *tensor, uint64_t offset, uint8_t *to,
                           size_t bytes, ow_error *error) {
    const ow_dtype dtype = ow_integers_dtype(tensor);
    request r = {tensor,         NULL, dtype, ow_row_bytes(dtype, tensor->cols), ow_row_bytes(dtype, STEP), offset,
                 offset + bytes, to,   error};
    const uint64_t size = (uint64_t)(tensor->matrices * tensor->rows) * r.row_bytes;
    if (tensor != reader->panel_tensor || offset < reader->panel_start || r.end > reader->panel_end) {
        if (2 * bytes > PANEL_BYTES || r.end == size)
            return read_tiles(reader, &r);
        r.end = OW_MIN(offset + PANEL_BYTES, size);
        r.to = reader->panel;
        reader->panel_tensor = NULL;
        OW_TRY(read_tiles(reader, &r));
        reader->panel_tensor = tensor;
        reader->panel_start = offset;
        reader->panel_end = r.end;
    }
    memcpy(to, reader->panel + (offset - reader->panel_start), bytes);
    return OW_OK;
}

ow_integer_reader *ow_integer_reader_new(ow_pool *pool) {
    ow_integer_reader *reader = ow_alloc(1, sizeof *reader);
    if (!reader)
        return NULL;
    reader->pool = pool;
    reader->memory_bytes = PANEL_BYTES;
    for (int i = 0; i < PARTS; i++)
        reader->memory_bytes += OW_PACKED_READERS * (window_bytes[i] + OW_PAGE);
    reader->memory = ow_pages_alloc(reader->memory_bytes);
    if (!reader->memory) {
        ow_free(reader);
        return NULL;
    }
    reader->panel = memset(reader->memory, 0, reader->memory_bytes);
    for (int i = 0; i < OW_PACKED_READERS * PARTS; i++) {
        reader->windows[i / PARTS][i % PARTS].pages = reader->panel;
        reader->panel += window_bytes[i % PARTS] + OW_PAGE;
    }
    return reader;
}

void ow_integer_reader_free(ow_integer_reader *reader) {
    if (reader)
        ow_pages_free(reader->memory, reader->memory_bytes);
    ow_free(reader);
}
