// A strip's input is gathered into a band: normalised, activated, and with its border of zeros. There the three pixels
// under one line of a kernel are adjacent, so the convolution is three products whose rows overlap, and nothing is
// unfolded. The products run on across the border, and so their result has a band's pitch too, with unused pixels.
#include "diffusion/vae/layers.h"

#include "diffusion/vae/group_norm.h"
#include "diffusion/vae/shortcut.h"
#include "op/subtensor.h"

#include <math.h>

// A GPU's flash attention ends at smaller heads than these, so there a strip's scores are all in memory.
enum { CARD_ATTENTION_ROWS = 512 };

static const float least_norm = 1e-12F; // of torch's normalize, which the RMS norm is written with

// On the CPU the two are one.
typedef struct {
    float *host, *device;
} mirrored;

typedef struct {
    const ow_vae_runner *runner;
    const ow_vae_step *step;
    ow_vae_image from, to;
    int32_t strip_lines;
    int32_t stride; // of the convolution
    int32_t margin; // the border's width to the left and above
    int32_t pitch;  // pixels in a line of a band
    int32_t result_pitch;
    int32_t gathered_line, stored_line; // the first of the strip, in `to`

    char *host, *card; // NULL while it is only sized
    ow_vae_scratch used;
    void *workspace, *staging;
    mirrored kernel, bias, norm_weight, norm_bias;
    mirrored band;     // [band_lines,pitch,inputs]
    float *spare_band; // the device's
    float *operand;    // of those two, the one that the next operation reads
    mirrored result;   // [strip_lines,result_pitch,outputs]
    double *sums;      // a group norm's

    // Attention's: all of `from` on the device, and the packs of a whole strip and of the last one.
    float *queries_keys_values, *log_sums;
    void *pack_memory;
    ow_segment segments[2];
    ow_pack packs[2];
} job;

static ow_tensor matrix(float *data, int64_t rows, int64_t cols, int64_t stride) {
    return (ow_tensor){data, stride * (int64_t)sizeof(float), (int32_t)rows, (int32_t)cols, OW_F32};
}

static int32_t band_lines(const job *j, int32_t lines) {
    return (lines - 1) * j->stride + j->step->kernel;
}

static bool has_group_norm(const job *j) {
    return j->step->norm && j->runner->network->norm_groups > 0;
}

// ---- The operations, each for a strip of so many lines. Before the job has memory they have only their shapes ----

static ow_op band_op(const job *j, ow_op_kind kind, int32_t lines) {
    const int64_t pixels = (int64_t)band_lines(j, lines) * j->pitch, inputs = j->step->inputs;
    float *other = j->operand == j->spare_band ? j->band.device : j->spare_band;
    ow_op op = {.kind = kind,
                .operand = {[OW_OUTPUT] = matrix(other, pixels, inputs, inputs),
                            [OW_INPUT] = matrix(j->operand, pixels, inputs, inputs)}};
    if (kind == OW_OP_RMSNORM) {
        op.operand[OW_NORM_W] = matrix(j->norm_weight.device, 1, inputs, inputs);
        op.attributes.norm.epsilon = least_norm * least_norm / (float)inputs;
    } else {
        op.attributes.glu.activation = OW_SILU;
    }
    return op;
}

// Line `tap` of the kernel, for `lines` lines of the result from `first`.
static ow_op product_op(const job *j, int32_t first, int32_t lines, int32_t tap) {
    const int64_t inputs = j->step->inputs, outputs = j->step->outputs, depth = j->step->kernel * inputs;
    const int64_t rows = (int64_t)(lines - 1) * j->result_pitch + j->to.width;
    ow_op op = {.kind = OW_OP_LINEAR, .total_rows = (int32_t)outputs, .attributes = {.scale = 1}};
    ow_tensor *operand = op.operand;
    operand[OW_LINEAR_Y] =
        subtensor_rows(matrix(j->result.device, 0, outputs, outputs), (int64_t)first * j->result_pitch, rows);
    operand[OW_LINEAR_X] =
        subtensor_rows(matrix(j->operand, 0, depth, inputs), ((int64_t)first * j->stride + tap) * j->pitch, rows);
    operand[OW_LINEAR_X].stride *= j->stride;
    operand[OW_LINEAR_W] =
        subtensor_cols(matrix(j->kernel.device, outputs, depth, j->step->kernel * depth), tap * depth, depth);
    if (tap == 0)
        operand[OW_LINEAR_BIAS] = matrix(j->bias.device, 1, outputs, outputs);
    else
        operand[OW_LINEAR_RESIDUAL] = operand[OW_LINEAR_Y];
    return op;
}

static ow_op attention_op(const job *j, int32_t first, int32_t lines) {
    const int64_t size = j->step->outputs, width = j->from.width, rows = lines * width;
    const ow_tensor all = matrix(j->queries_keys_values, width * j->from.height, 3 * size, 3 * size);
    const ow_attention backend = ow_has_own_memory(j->runner->device) ? OW_ATTENTION_MATH : OW_ATTENTION_FLASH;
    return (ow_op){
        .kind = OW_OP_ATTENTION,
        .attributes = {.scale = 1 / sqrtf((float)size), .attention = {backend, (int32_t)size}},
        .operand = {[OW_ATTN_O] = matrix(j->result.device, rows, size, size),
                    [OW_ATTN_LSE] = matrix(j->log_sums, rows, 1, 1),
                    [OW_ATTN_Q] = subtensor_rows(subtensor_cols(all, 0, size), first * width, rows),
                    [OW_ATTN_K] = subtensor_cols(all, size, size),
                    [OW_ATTN_V] = subtensor_cols(all, 2 * size, size)},
    };
}

// ---- Memory ----

static ow_pack_bounds strip_bounds(const job *j) {
    const int64_t rows = (int64_t)j->strip_lines * j->from.width, packs = OW_COUNT(j->packs);
    return (ow_pack_bounds){.packs = packs,
                            .pack_rows = rows,
                            .pack_keys = (int64_t)j->from.width * j->from.height,
                            .rows = packs * rows,
                            .segments = packs};
}

static size_t workspace_bytes(const job *j) {
    ow_device *device = j->runner->device;
    const ow_pack_bounds bounds = strip_bounds(j);
    const int32_t lines = j->strip_lines;
    if (j->step->kind == OW_VAE_ATTENTION) {
        const ow_op op = attention_op(j, 0, lines);
        return device->prepare(device, &op, &bounds);
    }
    const ow_op ops[] = {band_op(j, OW_OP_RMSNORM, lines), band_op(j, OW_OP_GLU, lines), product_op(j, 0, lines, 0),
                         product_op(j, 0, lines, 1)};
    size_t most = 0;
    for (size_t i = 0; j->step->kind == OW_VAE_CONVOLUTION && i < OW_COUNT(ops); i++) {
        const size_t bytes = device->prepare(device, &ops[i], &bounds);
        most = OW_MAX(most, bytes);
    }
    return most;
}

static void *carve(char *memory, size_t *used, size_t bytes) {
    void *part = memory ? memory + *used : NULL;
    *used += ow_round_up(bytes, OW_PAGE);
    return part;
}

static void *on_host(job *j, size_t bytes) {
    return carve(j->host, &j->used.host, bytes);
}

static void *on_device(job *j, size_t bytes) {
    return ow_has_own_memory(j->runner->device) ? carve(j->card, &j->used.card, bytes) : on_host(j, bytes);
}

static mirrored on_both(job *j, size_t floats) {
    float *host = on_host(j, floats * sizeof(float));
    return (mirrored){host, ow_has_own_memory(j->runner->device) ? on_device(j, floats * sizeof(float)) : host};
}

static void lay_out_convolution(job *j) {
    const ow_vae_step *step = j->step;
    const size_t inputs = (size_t)step->inputs, outputs = (size_t)step->outputs, kernel = (size_t)step->kernel;
    const size_t band = (size_t)band_lines(j, j->strip_lines) * (size_t)j->pitch * inputs;
    j->kernel = on_both(j, outputs * kernel * kernel * inputs);
    j->bias = on_both(j, outputs);
    j->norm_weight = on_both(j, inputs);
    j->norm_bias = on_both(j, inputs);
    j->staging = on_host(j, ow_vae_staging_bytes(step));
    j->band = on_both(j, band);
    j->spare_band = on_device(j, step->norm ? band * sizeof(float) : 0);
    j->sums = on_host(j, ow_vae_group_sums_bytes(step->inputs));
}

static void lay_out_attention(job *j) {
    const ow_device *device = j->runner->device;
    const ow_pack_bounds bounds = strip_bounds(j);
    j->log_sums = on_device(j, (size_t)bounds.pack_rows * sizeof(float));
    j->pack_memory = on_device(j, device->pack_bytes(device, &bounds));
    if (ow_has_own_memory(device))
        j->queries_keys_values = on_device(j, (size_t)j->from.height * ow_vae_line_bytes(&j->from));
}

// Each pixel attends to all, so that step's window is the whole image, which is the network's smallest.
static void lay_out_windows(job *j) {
    const int32_t read = j->step->kind == OW_VAE_ATTENTION ? j->from.height : j->stride * j->strip_lines + 2;
    char *start = j->host ? j->host + j->used.host : NULL;
    float *from = carve(start, &j->used.windows, (size_t)OW_MIN(read, j->from.height) * ow_vae_line_bytes(&j->from));
    float *to = carve(start, &j->used.windows, (size_t)j->strip_lines * ow_vae_line_bytes(&j->to));
    j->from.values = j->from.file ? from : j->from.values;
    j->to.values = j->to.file ? to : j->to.values;
}

static void lay_out(job *j) {
    const ow_vae_step *step = j->step;
    j->strip_lines = OW_VAE_STRIP_LINES;
    if (step->kind == OW_VAE_ATTENTION && ow_has_own_memory(j->runner->device))
        j->strip_lines = OW_MIN(OW_MAX(CARD_ATTENTION_ROWS / j->from.width, 1), OW_VAE_STRIP_LINES);
    j->stride = step->resize == OW_VAE_HALVE ? 2 : 1;
    j->margin = j->stride == 2 ? 0 : step->kernel / 2;
    j->pitch = (j->to.width - 1) * j->stride + step->kernel;
    j->result_pitch = j->stride == 2 ? j->to.width : j->pitch;
    j->workspace = on_device(j, workspace_bytes(j));
    j->result = on_both(j, (size_t)j->strip_lines * (size_t)j->result_pitch * (size_t)step->outputs);
    if (step->kind == OW_VAE_CONVOLUTION)
        lay_out_convolution(j);
    else if (step->kind == OW_VAE_ATTENTION)
        lay_out_attention(j);
    lay_out_windows(j);
}

ow_vae_scratch ow_vae_scratch_of(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_image from,
                                 ow_vae_image to) {
    job j = {.runner = runner, .step = step, .from = from, .to = to};
    lay_out(&j);
    return j.used;
}

// ---- The host's part ----

// Brings in the lines of `from` that a strip reads.
static ow_status load_strip(job *j, int32_t first, int32_t lines, ow_error *error) {
    const int32_t zoom = j->step->resize == OW_VAE_DOUBLE ? 2 : 1, top = first * j->stride - j->margin;
    const int32_t bottom = top + OW_MAX(band_lines(j, lines), lines * j->stride) - 1;
    j->gathered_line = first;
    return ow_vae_load_lines(&j->from, OW_MAX(top, 0) / zoom, OW_MIN(bottom / zoom + 1, j->from.height), error);
}

static void gather_line(void *context, int64_t line, int worker) {
    (void)worker;
    const job *j = context;
    const int64_t inputs = j->step->inputs, zoom = j->step->resize == OW_VAE_DOUBLE ? 2 : 1;
    const int64_t y = (int64_t)j->gathered_line * j->stride + line - j->margin;
    const float *scale = j->norm_weight.host, *shift = j->norm_bias.host;
    float *to = j->band.host + line * j->pitch * inputs;
    for (int64_t x = -j->margin; x < j->pitch - j->margin; x++, to += inputs) {
        if (y < 0 || y >= j->from.height * zoom || x < 0 || x >= j->from.width * zoom) {
            memset(to, 0, (size_t)inputs * sizeof *to);
            continue;
        }
        const float *from = ow_vae_pixel(&j->from, y / zoom, x / zoom);
        if (has_group_norm(j))
            for (int64_t c = 0; c < inputs; c++)
                to[c] = from[c] * scale[c] + shift[c];
        else
            memcpy(to, from, (size_t)inputs * sizeof *to);
    }
}

static void shortcut_line(void *context, int64_t line, int worker) {
    (void)worker;
    const job *j = context;
    ow_vae_shortcut_line(j->step, &j->from, j->gathered_line + (int32_t)line, j->to.width,
                         j->result.host + line * j->result_pitch * j->step->outputs);
}

static void store_line(void *context, int64_t line, int worker) {
    (void)worker;
    const job *j = context;
    const int64_t outputs = j->step->outputs;
    const float *from = j->result.host + line * j->result_pitch * outputs;
    for (int64_t x = 0; x < j->to.width; x++, from += outputs) {
        float *to = ow_vae_pixel(&j->to, j->stored_line + line, x) + j->step->first_channel;
        if (j->step->adds)
            for (int64_t c = 0; c < outputs; c++)
                to[c] += from[c];
        else
            memcpy(to, from, (size_t)outputs * sizeof *to);
    }
}

// Stores the result so far, which ends before this line.
static ow_status store(job *j, int32_t end, ow_error *error) {
    const int32_t first = j->stored_line;
    ow_vae_move_window(&j->to, first);
    if (j->step->adds || j->step->outputs < j->to.channels)
        OW_TRY(ow_vae_load_lines(&j->to, first, end, error));
    ow_pool_run(j->runner->pool, end - first, store_line, j);
    j->stored_line = end;
    return ow_vae_save_lines(&j->to, end, error);
}

// ---- The device's part ----

static void run(const job *j, ow_op op) {
    j->runner->device->run(j->runner->device, &op, j->workspace);
}

static void upload(const job *j, mirrored memory, int64_t floats) {
    const ow_transfer transfer = {OW_FROM_HOST, memory.device, memory.host, .bytes = (size_t)floats * sizeof(float)};
    if (memory.device != memory.host)
        j->runner->device->copy(j->runner->device, OW_COMPUTE, &transfer);
}

static ow_status await_result(const job *j, int32_t lines, ow_error *error) {
    ow_device *device = j->runner->device;
    const size_t bytes = (size_t)lines * (size_t)j->result_pitch * (size_t)j->step->outputs * sizeof(float);
    if (j->result.device != j->result.host)
        device->copy(device, OW_COMPUTE, &(ow_transfer){OW_TO_HOST, j->result.host, j->result.device, .bytes = bytes});
    return device->finish(device, error);
}

// Both operations leave the border's zeros as they are.
static void map_band(job *j, ow_op_kind kind, int32_t lines) {
    const ow_op op = band_op(j, kind, lines);
    run(j, op);
    j->operand = op.operand[OW_OUTPUT].data;
}

static void convolve(job *j, int32_t lines) {
    upload(j, j->band, (int64_t)band_lines(j, lines) * j->pitch * j->step->inputs);
    j->operand = j->band.device;
    if (j->step->norm && !has_group_norm(j))
        map_band(j, OW_OP_RMSNORM, lines);
    if (j->step->activates)
        map_band(j, OW_OP_GLU, lines);
    const int32_t together = j->stride == 1 ? lines : 1; // a product cannot skip every other line
    for (int32_t first = 0; first < lines; first += together)
        for (int32_t tap = 0; tap < j->step->kernel; tap++)
            run(j, product_op(j, first, together, tap));
}

// ---- The three kinds of step ----

static ow_status run_convolution(job *j, ow_error *error) {
    const ow_vae_runner *runner = j->runner;
    const ow_vae_step *step = j->step;
    const ow_vae_weights weights = {j->kernel.host, j->bias.host, j->norm_weight.host, j->norm_bias.host, j->staging};
    OW_TRY(ow_vae_read_step(&runner->tensors, runner->network, step, &weights, error));
    if (has_group_norm(j))
        OW_TRY(ow_vae_fold_group_norm(runner, j->from, step->inputs, j->sums, &weights, error));
    upload(j, j->kernel, (int64_t)step->outputs * step->kernel * step->kernel * step->inputs);
    upload(j, j->bias, step->outputs);
    upload(j, j->norm_weight, step->inputs);
    for (int32_t first = 0; first < j->to.height; first += j->strip_lines) {
        const int32_t lines = OW_MIN(j->strip_lines, j->to.height - first);
        OW_TRY(ow_check_stop(runner->report, error));
        OW_TRY(load_strip(j, first, lines, error));
        ow_pool_run(runner->pool, band_lines(j, lines), gather_line, j);
        if (first > 0) // only now, since in place it overwrites a line that this strip has gathered
            OW_TRY(store(j, first, error));
        convolve(j, lines);
        OW_TRY(await_result(j, lines, error));
    }
    return store(j, j->to.height, error);
}

static ow_status run_attention(job *j, ow_error *error) {
    ow_device *device = j->runner->device;
    const int32_t width = j->from.width, height = j->from.height;
    const int32_t lines_of[] = {OW_MIN(j->strip_lines, height), (height - 1) % j->strip_lines + 1};
    OW_TRY(ow_vae_load_lines(&j->from, 0, height, error));
    if (!ow_has_own_memory(device))
        j->queries_keys_values = j->from.values;
    upload(j, (mirrored){j->from.values, j->queries_keys_values}, (int64_t)width * height * j->from.channels);
    for (size_t i = 0; i < OW_COUNT(j->packs); i++) {
        j->segments[i] = (ow_segment){.rows = lines_of[i] * width, .keys = width * height, .parent = -1};
        j->packs[i] = (ow_pack){.rows = j->segments[i].rows, .segment_count = 1, .segments = &j->segments[i]};
    }
    device->load_packs(device, j->packs, OW_COUNT(j->packs), j->pack_memory);
    for (int32_t first = 0; first < height; first += j->strip_lines) {
        const bool is_last = first + j->strip_lines >= height;
        ow_op op = attention_op(j, first, lines_of[is_last]);
        op.pack = &j->packs[is_last];
        OW_TRY(ow_check_stop(j->runner->report, error));
        run(j, op);
        OW_TRY(await_result(j, lines_of[is_last], error));
        OW_TRY(store(j, first + lines_of[is_last], error));
    }
    return OW_OK;
}

static ow_status run_shortcut(job *j, ow_error *error) {
    for (int32_t first = 0; first < j->to.height; first += j->strip_lines) {
        const int32_t lines = OW_MIN(j->strip_lines, j->to.height - first);
        OW_TRY(ow_check_stop(j->runner->report, error));
        OW_TRY(load_strip(j, first, lines, error));
        ow_pool_run(j->runner->pool, lines, shortcut_line, j);
        OW_TRY(store(j, first + lines, error));
    }
    return OW_OK;
}

ow_status ow_vae_run_step(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_image from, ow_vae_image to,
                          void *host, void *card, ow_error *error) {
    static ow_status (*const kinds[])(job *, ow_error *) = {
        [OW_VAE_CONVOLUTION] = run_convolution, [OW_VAE_ATTENTION] = run_attention, [OW_VAE_SHORTCUT] = run_shortcut};
    job j = {.runner = runner, .step = step, .from = from, .to = to, .host = host, .card = card};
    lay_out(&j);
    const ow_status status = kinds[step->kind](&j, error);
    if (status != OW_OK) // what is queued points into the job
        (void)runner->device->finish(runner->device, &(ow_error){""});
    return status;
}
