// Cuts an f32 product into tasks, and those into blocks. A task is a rectangle of C, which one thread takes from the
// first k to the last: threads share nothing that is written, and meet only at the end. No choice here changes a bit.
#include "base/memory.h"
#include "device/cpu/kernels/gemm_block.h"

enum {
    // Each block reads and writes C again, so it is as deep as lets a strip of A (18 KiB) stay in the level-1 cache.
    DEPTH = 4608 / OW_MAX(TILE_ROWS, 6),
    THIN = 64,           // an m, n or k up to this is taken for an adapter's rank
    THIN_DEPTH = 1024,   // under a thin B, A is read in long runs
    STREAMED_DEPTH = 64, // a block of a streamed operand, and the next one, stay in the level-2 cache
    STREAMED_WIDTH = 384,
    FEW_ROWS = 12, // for so few, each panel is used as soon as it is packed, from the level-1 cache
};
_Static_assert((int)DEPTH >= (int)OW_CELL_ROWS, "a product whose start comes last is one block deep");
_Static_assert((int)DEPTH <= (int)GEMM_MAX_GATHERED_DEPTH, "a gathered strip must fit");

// One term, or two where the second is appended to the first one's last block, and the largest block of it.
typedef struct {
    const ow_gemm_term *term, *appended;
    ow_gemm_method method;
    int64_t rows, cols, depth;
} gemm_pass;

typedef struct {
    const ow_gemm *gemm;
    gemm_pass passes[2];
    int pass_count;
    int64_t row_parts, col_parts;
    char *workspace;
    size_t scratch_bytes;
    const ow_pool *pool;
} gemm_job;

// Three quarters of the level-2 cache; A, C and the next block of B pass through the rest.
static int64_t packed_floats(const ow_cpu *cpu) {
    return (int64_t)(OW_MIN(OW_MAX(cpu->level2_bytes / 4 * 3, 128 * OW_KIB), 512 * OW_KIB) / sizeof(float));
}

static size_t scratch_bytes(const ow_cpu *cpu) {
    return ow_round_up(sizeof(ow_gemm_scratch) + (size_t)packed_floats(cpu) * sizeof(float), OW_PAGE);
}

// The size of equal pieces of `total`: a multiple of `unit`, and no more than `limit`, which is one too.
static int64_t even_piece(int64_t total, int64_t limit, int64_t unit) {
    if (total <= limit)
        return total;
    return ow_ceil_div(ow_ceil_div(total, ow_ceil_div(total, limit)), unit) * unit;
}

static ow_gemm_method method_for(const ow_gemm_term *term, int64_t m, int64_t n) {
    if (!term->a_transposed || ow_gemm_depth(term) == 0)
        return OW_GEMM_PACK_B;
    bool b_is_ready = term->b.dtype == OW_F32 && term->scale == 1;
    if (m <= THIN && m < n && b_is_ready)
        return OW_GEMM_STREAM_B;
    return n <= THIN ? OW_GEMM_STREAM_A : OW_GEMM_PACK_B_GATHER_A;
}

static gemm_pass plan_pass(const ow_cpu *cpu, const ow_tensor *c, const ow_gemm_term *term,
                           const ow_gemm_term *appended) {
    gemm_pass pass = {term, appended, method_for(term, c->rows, c->cols), c->rows, THIN, STREAMED_DEPTH};
    if (pass.method == OW_GEMM_STREAM_A) {
        pass.rows = STREAMED_WIDTH;
    } else if (pass.method == OW_GEMM_STREAM_B) {
        pass.cols = STREAMED_WIDTH;
    } else {
        bool few_rows = c->rows <= FEW_ROWS && term->b_transposed;
        bool one_panel = c->cols <= TILE_COLS && !few_rows && pass.method == OW_GEMM_PACK_B;
        int64_t depth = one_panel ? OW_MIN(THIN_DEPTH, packed_floats(cpu) / TILE_COLS / 2) : DEPTH;
        pass.depth = even_piece(ow_gemm_depth(term), depth, term->b.dtype > OW_BF16 ? OW_GROUP : LOOKAHEAD_PERIOD);
        int64_t panel_floats = (pass.depth + (appended ? ow_gemm_depth(appended) : 0) + 1) * TILE_COLS;
        pass.cols = few_rows ? TILE_COLS : OW_MIN(packed_floats(cpu) / panel_floats * TILE_COLS, GEMM_MAX_BLOCK_COLS);
    }
    return pass;
}

static void plan_passes(const ow_cpu *cpu, gemm_job *job) {
    const ow_gemm *gemm = job->gemm;
    const ow_gemm_term *terms = gemm->terms;
    bool appends =
        gemm->term_count == 2 && !terms[0].a_transposed && !terms[1].a_transposed && ow_gemm_depth(&terms[1]) <= THIN;
    job->passes[0] = plan_pass(cpu, &gemm->c, &terms[0], appends ? &terms[1] : NULL);
    job->pass_count = 1;
    if (gemm->term_count == 2 && !appends)
        job->passes[job->pass_count++] = plan_pass(cpu, &gemm->c, &terms[1], NULL);
}

// The time that a cut takes, in multiply-adds. Packing B costs a task as much as some more rows would, and fetching A
// as some more columns: many, once it is too large to stay in the last cache. Cores differ in speed, so one of them is
// expected to end a part of a task late.
static double cost_of_cut(const gemm_job *job, int64_t threads, int64_t row_parts, int64_t col_parts) {
    const double packing_rows = 8, cached_floats = 1 << 20, hand_over = 2000.0 * LANES, lateness = 0.3;
    const ow_tensor *c = &job->gemm->c;
    int64_t rows = OW_MIN(c->rows, ow_ceil_div(ow_ceil_div(c->rows, TILE_ROWS), row_parts) * TILE_ROWS);
    int64_t cols = OW_MIN(c->cols, ow_ceil_div(ow_ceil_div(c->cols, TILE_COLS), col_parts) * TILE_COLS);
    double fetches = (double)ow_ceil_div(cols, job->passes[0].cols);
    double depth = (double)(ow_gemm_depth(job->passes[0].term) + LOOKAHEAD_PERIOD);
    double fetching_cols = (double)rows * depth > cached_floats ? 8 : 4;
    double task = ((double)rows + packing_rows) * ((double)cols + fetches * fetching_cols) * depth;
    int64_t tasks = row_parts * col_parts;
    return tasks == 1 ? task : ((double)ow_ceil_div(tasks, threads) + lateness) * (task + hand_over);
}

// Tries each way to make a few tasks for every thread.
static void plan_tasks(gemm_job *job, int64_t threads) {
    static const int tasks_per_thread[] = {1, 2, 3, 4, 6, 8, 12};
    int64_t strips = ow_ceil_div(job->gemm->c.rows, TILE_ROWS), panels = ow_ceil_div(job->gemm->c.cols, TILE_COLS);
    job->row_parts = job->col_parts = 1;
    double least = cost_of_cut(job, threads, 1, 1);
    for (size_t i = 0; threads > 1 && i < OW_COUNT(tasks_per_thread); i++) {
        int64_t tasks = threads * tasks_per_thread[i];
        for (int64_t few = 1; few * few <= tasks && few <= OW_MIN(strips, panels); few++) {
            for (int by_rows = 0; by_rows < 2; by_rows++) {
                int64_t row_parts = OW_MIN(strips, by_rows ? tasks / few : few);
                int64_t col_parts = OW_MIN(panels, by_rows ? few : tasks / few);
                double cost = cost_of_cut(job, threads, row_parts, col_parts);
                if (cost < least) {
                    least = cost;
                    job->row_parts = row_parts;
                    job->col_parts = col_parts;
                }
            }
        }
    }
}

// Moves `piece` on within `whole`. At the end it goes back to the first piece, and returns false.
static bool advance(ow_gemm_range *piece, ow_gemm_range whole, int64_t size) {
    int64_t end = whole.first + whole.count;
    bool goes_on = piece->first + piece->count < end;
    piece->first = goes_on ? piece->first + piece->count : whole.first;
    piece->count = OW_MIN(size, end - piece->first);
    return goes_on;
}

static void run_pass(const gemm_job *job, int index, ow_gemm_range rows, ow_gemm_range cols, ow_gemm_scratch *scratch) {
    const gemm_pass *pass = &job->passes[index];
    ow_gemm_range steps = {0, ow_gemm_depth(pass->term)};
    int64_t block_rows = even_piece(rows.count, pass->rows, TILE_ROWS);
    int64_t block_cols = even_piece(cols.count, pass->cols, TILE_COLS);
    ow_gemm_block block = {.gemm = job->gemm, .term = pass->term, .method = pass->method};
    block.next =
        (ow_gemm_extent){{rows.first, block_rows}, {cols.first, block_cols}, {0, OW_MIN(pass->depth, steps.count)}};
    for (bool goes_on = true; goes_on;) {
        block.here = block.next;
        bool deeper = advance(&block.next.steps, steps, pass->depth);
        goes_on = deeper || advance(&block.next.cols, cols, block_cols) || advance(&block.next.rows, rows, block_rows);
        if (!goes_on)
            block.next.steps.count = 0;
        block.begins = index == 0 && block.here.steps.first == 0;
        block.appended = deeper ? NULL : pass->appended;
        OW_ISA_NAME(ow_gemm_block_run)(&block, scratch);
    }
}

// Part `index` of `total`, cut at multiples of `unit`.
static ow_gemm_range part_of(int64_t total, int64_t unit, int64_t parts, int64_t index) {
    int64_t units = ow_ceil_div(total, unit), first = units * index / parts * unit;
    return (ow_gemm_range){first, OW_MIN(total, units * (index + 1) / parts * unit) - first};
}

// Tasks that run at the same time have the same columns, if they can: B then comes from memory once, and no two
// threads write to one cache line of C.
static void run_task(void *context, int64_t index, int worker) {
    const gemm_job *job = context;
    ow_gemm_range rows = part_of(job->gemm->c.rows, TILE_ROWS, job->row_parts, index % job->row_parts);
    ow_gemm_range cols = part_of(job->gemm->c.cols, TILE_COLS, job->col_parts, index / job->row_parts);
    for (int pass = 0; pass < job->pass_count && !ow_pool_is_skipping(job->pool); pass++)
        run_pass(job, pass, rows, cols, (ow_gemm_scratch *)(job->workspace + (size_t)worker * job->scratch_bytes));
}

static bool packs_a(const ow_gemm *gemm) {
    return gemm->precision != OW_PRECISION_F32 || gemm->terms[0].a.dtype != OW_F32;
}

void OW_ISA_NAME(ow_gemm_run)(const ow_cpu *cpu, const ow_gemm *gemm, void *workspace) {
    if (gemm->c.rows == 0 || gemm->c.cols == 0)
        return;
    if (packs_a(gemm) && ow_gemm_depth(&gemm->terms[0]) > 0) {
        OW_ISA_NAME(ow_low_precision_gemm_run)(cpu, gemm, workspace);
        return;
    }
    gemm_job job = {.gemm = gemm, .pool = cpu->pool, .workspace = workspace, .scratch_bytes = scratch_bytes(cpu)};
    plan_passes(cpu, &job);
    plan_tasks(&job, ow_pool_size(cpu->pool));
    ow_pool_run(cpu->pool, job.row_parts * job.col_parts, run_task, &job);
}

size_t OW_ISA_NAME(ow_gemm_workspace_bytes)(const ow_cpu *cpu, const ow_gemm *gemm) {
    size_t low_precision = packs_a(gemm) ? OW_ISA_NAME(ow_low_precision_gemm_workspace_bytes)(cpu, gemm) : 0;
    return OW_MAX(low_precision, (size_t)ow_pool_size(cpu->pool) * scratch_bytes(cpu));
}
