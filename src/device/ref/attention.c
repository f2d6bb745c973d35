// Attention, one head of one row at a time.
#include "device/ref/ref.h"
#include "op/index.h"

#include <math.h>

// One head of one row, and a cursor over the keys that it sees.
typedef struct {
    const ow_op *op;
    const ow_tensor *q, *k; // [T,heads*D] and [keys,kv_heads*D]
    const ow_segment *own;
    int32_t row, head;
    int32_t q_col, kv_col; // where its head begins in Q, and in K and V
    const ow_segment *at;  // the cursor's segment: `own`, then each ancestor, then NULL
    int32_t index, key;    // the cursor's key, counted in that segment and in K
} query;

static query query_at(const ow_op *op, const ow_tensor *q, const ow_tensor *k, const ow_segment *own, int32_t row,
                      int32_t head) {
    int32_t size = op->attributes.attention.head_size, heads_per_kv_head = q->cols / k->cols;
    return (query){op, q, k, own, row, head, head * size, head / heads_per_kv_head * size, own, -1, -1};
}

static bool is_in_blocks(const query *self, int32_t own_position, int32_t key_position) {
    const ow_tensor *blocks = &self->op->operand[ow_forward_operands_at(self->op->kind) + OW_ATTN_BLOCKS];
    if (!ow_ref_present(blocks))
        return true;
    const int32_t size = self->op->attributes.attention.block, block = key_position / size;
    bool found = block >= (own_position + 1) / size;
    for (int32_t i = 0; i < blocks->cols; i++)
        found |= ow_ref_get(blocks, self->row, i) == block;
    return found;
}

static bool sees_key(const query *self) {
    // A segment's rows are the last of its keys.
    int32_t own_index = self->own->keys - self->own->rows + (self->row - self->own->first_row);
    if (self->at == self->own && self->own->causal && self->index > own_index)
        return false;
    int32_t own_position = self->own->first_position + own_index, key_position = self->at->first_position + self->index;
    int32_t window = self->op->attributes.attention.window;
    return (window == 0 || own_position - key_position < window) && is_in_blocks(self, own_position, key_position);
}

// Moves the cursor to the next key that the row sees; false when there is none left.
static bool next_key(query *self) {
    while (self->at) {
        if (++self->index == self->at->keys) {
            self->at = self->at->parent < 0 ? NULL : &self->op->pack->segments[self->at->parent];
            self->index = -1;
        } else if (sees_key(self)) {
            self->key = self->at->first_key + self->index;
            return true;
        }
    }
    return false;
}

static double head_dot(const ow_op *op, const ow_tensor *a, int32_t a_row, int32_t a_col, const ow_tensor *b,
                       int32_t b_row, int32_t b_col) {
    double sum = 0;
    for (int32_t d = 0; d < op->attributes.attention.head_size; d++)
        sum += ow_ref_get(a, a_row, a_col + d) * ow_ref_get(b, b_row, b_col + d);
    return sum;
}

// Of the cursor's key, scaled and capped.
static double score_of(const query *self) {
    const ow_op *op = self->op;
    double score =
        op->attributes.scale * head_dot(op, self->q, self->row, self->q_col, self->k, self->key, self->kv_col);
    double cap = op->attributes.attention.soft_cap;
    return cap == 0 ? score : cap * tanh(score / cap);
}

// `sums` is room for D values.
static void attend(query start, double *sums) {
    const ow_tensor *o = &start.op->operand[OW_ATTN_O];     // [T,heads*D]
    const ow_tensor *lse = &start.op->operand[OW_ATTN_LSE]; // [T,heads]
    const ow_tensor *v = &start.op->operand[OW_ATTN_V];     // [keys,kv_heads*D]
    const int32_t size = start.op->attributes.attention.head_size;
    double largest = -INFINITY, denominator = 0;
    for (query cursor = start; next_key(&cursor);)
        largest = fmax(largest, score_of(&cursor));
    memset(sums, 0, (size_t)size * sizeof *sums);
    for (query cursor = start; next_key(&cursor);) {
        double weight = exp(score_of(&cursor) - largest);
        denominator += weight;
        for (int32_t d = 0; d < size; d++)
            sums[d] += weight * ow_ref_get(v, cursor.key, cursor.kv_col + d);
    }
    for (int32_t d = 0; d < size; d++)
        ow_ref_set(o, start.row, start.q_col + d, sums[d] / denominator);
    ow_ref_set(lse, start.row, start.head, largest + log(denominator));
}

void ow_ref_attention(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *q = &op->operand[OW_ATTN_Q], *k = &op->operand[OW_ATTN_K];
    const int32_t size = op->attributes.attention.head_size;
    double *sums = ow_ref_zeros(scratch, size);
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        for (int32_t row = segment->first_row; row < segment->first_row + segment->rows; row++)
            for (int32_t head = 0; head < q->cols / size; head++)
                attend(query_at(op, q, k, segment, row, head), sums);
    }
}

typedef struct {
    double *dq;      // [D], of the head and row at hand
    double *dk, *dv; // [keys,kv_heads*D]
} gradient_sums;

// With p = exp(score - lse), a key's score has the gradient p * (dO.V[key] - dO.O).
static void attend_back(query cursor, const gradient_sums *sums) {
    const ow_op *op = cursor.op;
    const ow_tensor *d_o = &op->operand[OW_ATTN_BACK_DO], *o = &op->operand[OW_ATTN_BACK_O]; // [T,heads*D]
    const ow_tensor *v = &op->operand[OW_ATTN_BACK_V];                                       // [T,kv_heads*D]
    const int32_t size = op->attributes.attention.head_size, row = cursor.row, col = cursor.q_col;
    const double lse = ow_ref_get(&op->operand[OW_ATTN_BACK_LSE], row, cursor.head);
    const double mean = head_dot(op, d_o, row, col, o, row, col), cap = op->attributes.attention.soft_cap;
    memset(sums->dq, 0, (size_t)size * sizeof *sums->dq);
    while (next_key(&cursor)) {
        double score = score_of(&cursor), p = exp(score - lse);
        double d_score = p * (head_dot(op, d_o, row, col, v, cursor.key, cursor.kv_col) - mean);
        double cap_slope = cap == 0 ? 1 : 1 - (score / cap) * (score / cap);
        double d_product = d_score * cap_slope * op->attributes.scale;
        int64_t at = (int64_t)cursor.key * v->cols + cursor.kv_col;
        for (int32_t d = 0; d < size; d++) {
            sums->dq[d] += d_product * ow_ref_get(cursor.k, cursor.key, cursor.kv_col + d);
            sums->dk[at + d] += d_product * ow_ref_get(cursor.q, row, col + d);
            sums->dv[at + d] += p * ow_ref_get(d_o, row, col + d);
        }
    }
    for (int32_t d = 0; d < size; d++)
        ow_ref_set(&op->operand[OW_ATTN_BACK_DQ], row, col + d, sums->dq[d]);
}

void ow_ref_attention_back(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *q = &op->operand[OW_ATTN_BACK_Q], *k = &op->operand[OW_ATTN_BACK_K];
    const int32_t size = op->attributes.attention.head_size;
    gradient_sums sums;
    sums.dq = ow_ref_zeros(scratch, size);
    sums.dk = ow_ref_zeros(scratch, (int64_t)k->rows * k->cols);
    sums.dv = ow_ref_zeros(scratch, (int64_t)k->rows * k->cols);
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        for (int32_t row = segment->first_row; row < segment->first_row + segment->rows; row++)
            for (int32_t head = 0; head < q->cols / size; head++)
                attend_back(query_at(op, q, k, segment, row, head), &sums);
    }
    for (int64_t key = 0; key < k->rows; key++) {
        for (int32_t col = 0; col < k->cols; col++) {
            ow_ref_put(&op->operand[OW_ATTN_BACK_DK], key, col, sums.dk[key * k->cols + col],
                       ow_op_adds(op, OW_ATTN_BACK_DK));
            ow_ref_put(&op->operand[OW_ATTN_BACK_DV], key, col, sums.dv[key * k->cols + col],
                       ow_op_adds(op, OW_ATTN_BACK_DV));
        }
    }
}

static double block_score(const ow_tensor *q, int32_t row, const ow_tensor *k, int32_t key) {
    double score = 0;
    for (int32_t first = 0; first < q->cols; first += k->cols) {
        double dot = 0;
        for (int32_t d = 0; d < k->cols; d++)
            dot += ow_ref_get(q, row, first + d) * ow_ref_get(k, key, d);
        score += fmax(dot, 0);
    }
    return score;
}

void ow_ref_index(const ow_op *op, ow_ref_scratch *scratch) {
    const ow_tensor *q = &op->operand[OW_INDEX_Q], *k = &op->operand[OW_INDEX_K]; // [T,heads*D] and [keys,D]
    ow_candidate *all = (ow_candidate *)scratch->next;
    for (int32_t s = 0; s < op->pack->segment_count; s++) {
        const ow_segment *segment = &op->pack->segments[s];
        for (int32_t row = segment->first_row; row < segment->first_row + segment->rows; row++) {
            for (int32_t block = 0; block < ow_finished_blocks(op, segment, row); block++)
                all[block].score = (float)block_score(q, row, k, ow_key_of_block(op, segment, block));
            ow_choose_blocks(op, segment, row, all);
        }
    }
}

void ow_ref_sink(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *o = &op->operand[OW_SINK_O], *lse = &op->operand[OW_SINK_LSE]; // [T,heads*D] and [T,heads]
    const int32_t size = o->cols / lse->cols;
    for (int32_t row = 0; row < o->rows; row++) {
        for (int32_t head = 0; head < lse->cols; head++) {
            const double keys = ow_ref_get(lse, row, head),
                         sink = ow_ref_get_stored(&op->operand[OW_SINK_SINKS], 0, head);
            const double both = fmax(keys, sink) + log1p(exp(-fabs(keys - sink)));
            ow_ref_set(&op->operand[OW_SINK_NEW_LSE], row, head, both);
            for (int32_t col = head * size; col < (head + 1) * size; col++)
                ow_ref_set(&op->operand[OW_SINK_NEW_O], row, col, ow_ref_get(o, row, col) * exp(keys - both));
        }
    }
}

void ow_ref_sink_grad(const ow_op *op, ow_ref_scratch *scratch) {
    (void)scratch;
    const ow_tensor *o = &op->operand[OW_SINK_GRAD_O], *d_o = &op->operand[OW_SINK_GRAD_DO]; // [T,heads*D]
    const ow_tensor *lse = &op->operand[OW_SINK_GRAD_LSE];                                   // [T,heads]
    const int32_t size = o->cols / lse->cols;
    for (int32_t head = 0; head < lse->cols; head++) {
        double sum = 0;
        for (int32_t row = 0; row < o->rows; row++) {
            double share =
                exp(ow_ref_get_stored(&op->operand[OW_SINK_GRAD_SINKS], 0, head) - ow_ref_get(lse, row, head));
            for (int32_t col = head * size; col < (head + 1) * size; col++)
                sum -= share * ow_ref_get(d_o, row, col) * ow_ref_get(o, row, col);
        }
        ow_ref_put(&op->operand[OW_SINK_GRAD_DSINKS], 0, head, sum, ow_op_adds(op, OW_SINK_GRAD_DSINKS));
    }
}
