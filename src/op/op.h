// What each operation means. A device implements exactly this; `device/ref` is the same thing as plain code.
//
// Invariants:
// 1. Results depend on the operands and attributes alone: never on threads, addresses or strides.
// 2. An operation with sliced operands may be run once, or on consecutive row ranges of them, in order, cut at
//    multiples of the device's cell (ow_cell_rows). Every such cut gives the same bits. Its other operands
//    are whole in each run.
// 3. An output marked "+" is added to if its bit is set in `add`, and overwritten otherwise. Where every slice
//    contributes to a whole output, that bit speaks for the first slice, and later slices add.
// 4. Nothing outside an operand's rows and columns is read or written. Any row count may be 0.
// 5. Operands are f32 at f32-aligned addresses, except those marked "stored": any dtype, at any address. Those
//    that their signature marks with "~" may be bf16 too, unless they are added to, or several slices add to them.
//    They are computed in f32, and rounded when they are written. A product may round its adapter's term, its bias and
//    its residual once before that. On a GPU, a product's operand that has no gaps between rows of whole 16 bytes must
//    start on 16 bytes, as all do that the engine places: no room is set aside to copy it.
// 6. A run may serve several experts (ow_expert_range). It gives the same bits as their runs one by one, in order.
//
// A recurrent operation takes each segment in order, and segments have no parents. A segment with keys > rows goes on
// from a state in BEFORE?, and one that will be continued leaves its state in AFTER?: see ow_state_before. Any other
// starts from zeros. Backward, D_AFTER? and D_BEFORE? are the gradients of those same rows. No others are touched.
//
// Shapes: T is the pack's rows, P its targets, R either of them; r is an adapter's rank. "?" marks an optional operand.
#pragma once

#include "base/numbers.h"
#include "tensor/dtype.h"
#include "tensor/pack.h"

enum { OW_CELL_ROWS = 256, OW_MAX_OPERANDS = 12, OW_MOST_GROUPS = 32 };

// The grid on which a device cuts a matrix by rows: equal multiples of OW_CELL_ROWS, of up to about so many elements.
static inline int32_t ow_cell_rows(int64_t cell_elements, int64_t rows, int64_t cols) {
    const int64_t most = OW_MAX(cell_elements / OW_MAX(cols, 1) / OW_CELL_ROWS, 1),
                  all = OW_MAX(ow_ceil_div(rows, OW_CELL_ROWS), 1);
    return (int32_t)ow_ceil_div(all, ow_ceil_div(all, most)) * OW_CELL_ROWS;
}

typedef struct {
    void *data;     // NULL for an absent operand, whose `cols` is 0 too
    int64_t stride; // bytes from one row to the next
    int32_t rows, cols;
    ow_dtype dtype;
} ow_tensor;

OW_EVERYWHERE void *ow_row(const ow_tensor *tensor, int64_t row) {
    return (char *)tensor->data + row * tensor->stride;
}

// The arithmetic of a product with a model's matrix W. Those with an adapter's matrices are f32, but see bf16_adapter.
// Where 8 bits would be slower, or too coarse, a device may take 16 or 32.
typedef enum {
    OW_PRECISION_F32,
    OW_PRECISION_BF16, // both factors rounded to bf16, sums in f32
    OW_PRECISION_INT8, // both factors rounded to 8 bits with scales per row and group, sums of groups in f32
    OW_PRECISION_FP8,  // likewise, with E4M3 numbers in place of integers
    OW_PRECISION_F16,  // likewise, with f16 numbers. The scales keep them from overflowing
} ow_precision;

#define OW_PRECISION_COUNT (OW_PRECISION_F16 + 1)
const char *ow_precision_name(ow_precision precision);

// The attention back ends, which session/arithmetic.c chooses among.
typedef enum { OW_ATTENTION_MATH, OW_ATTENTION_FLASH, OW_ATTENTION_CUDNN, OW_ATTENTION_COUNT } ow_attention;

typedef enum {
    OW_SILU,
    OW_GELU_TANH,
    OW_SIGMOID,
    OW_CLAMPED_SILU, // g * sigmoid(1.702 g) with g = min(GATE, 7); and UP counts as 1 + UP, clamped to [-7, 7] first
    // A GPU's decoding products can take in those above, and not those below.
    OW_GELU,         // exact: GATE times the normal distribution's function at it
    OW_CLAMP,        // GATE, kept between glu.low and glu.high
    OW_ROOT_SIGMOID, // sigmoid(sign(GATE) * sqrt(max(|GATE|, OW_ROOT_FLOOR)))
} ow_activation;

#define OW_GLU_LIMIT 7.0F
#define OW_ROOT_FLOOR 1e-6F
#define OW_CLAMPED_SILU_GAIN 1.702F
// The normal distribution's tail beyond x >= 0, over its density there, to 7.5e-8 (Abramowitz and Stegun, 26.2.17).
#define OW_TAIL_STEP(x) (1 / (1 + 0.2316419F * (x)))
#define OW_TAIL_OVER_DENSITY(t) \
    ((t) * (0.319381530F + (t) * (-0.356563782F + (t) * (1.781477937F + (t) * (-1.821255978F + (t)*1.330274429F)))))

// What an operand has a row for.
typedef enum { OW_OF_TOKENS, OW_OF_TARGETS, OW_OF_CONTEXT } ow_row_kind;

typedef struct {
    float scale;
    ow_precision precision;
    bool bf16_adapter; // a device may round the factors of an adapter's products to bf16: W's too, if the precision is
                       // f32
    bool decodes;      // few rows are likely, and a row's bits must not depend on which others there are
    union {
        struct {
            bool gathered;
            bool by_position; // pack.positions takes the place of pack.tokens
        } embed;
        struct {
            float epsilon, weight_offset;
            bool centered; // X less its group's mean takes the place of X: a layer norm
            int32_t group; // not 0: this is G, and W is [1,C]
        } norm;
        struct {
            int32_t long_after;
            int32_t growth_period; // not 0: scale is times 1 + growth * log(1 + floor(position / growth_period))
            float growth;
        } rope_table;
        struct {
            int32_t head_size;
            bool inverse;
            bool neighbours; // elements 2i and 2i + 1 take the place of i and i + F
        } rope;
        struct {
            float offset;
            int32_t factor, shift; // columns
            ow_row_kind rows;
        } modulate;
        struct {
            ow_activation activation;
            float low, high;
        } glu;
        struct {
            ow_attention backend;
            int32_t head_size;
            int32_t window; // 0, or a row sees only keys less than this many positions before it
            float soft_cap; // 0, or scores become soft_cap * tanh(score / soft_cap)
            bool plain; // every segment has no parent and its own rows as its keys, and is causal unless bidirectional
            bool bidirectional;  // no segment is causal
            bool by_subsegments; // the engine gives it a pack whose segments are the usual pack's subsegments
            int32_t block;       // with BLOCKS: the keys in one
        } attention;
        struct {
            int32_t block;
        } index;
        struct {
            int32_t first, width, period;
            bool inverse;
        } columns;
        struct {
            int32_t width;
            bool inverse;
        } repeat;
        struct {
            int32_t chosen;
            bool normalized;
            bool linear; // no softmax: LOGITS are the weights themselves, and 1e-20 is added to a sum that divides them
            int32_t groups, chosen_groups; // zeros for none; at most OW_MOST_GROUPS
        } route;
        struct {
            int32_t first, column;
            int32_t column_step; // from one of a run's experts to the next
        } expert;
        struct {
            int32_t gap; // the rows that are skipped between two taps: the dilation, less 1
        } convolve;
        struct {
            int32_t key_heads, key_size;
        } delta;
        struct {
            float soft_cap; // 0, or logits become soft_cap * tanh(logit / soft_cap)
        } head;
        struct {
            float rate;
            ow_row_kind rows;
            uint64_t key;
        } dropout;
        struct {
            float gradient_scale, rate, decay, beta1, beta2, epsilon;
            float correction1, correction2; // 1 - beta^step
        } step;
    };
} ow_attributes;

typedef enum {
    // Y[T,H] = scale * TABLE[pack.tokens]. TABLE[V,H] is stored. If embed.gathered it is [T,H], and already in order.
    OW_OP_EMBED,
    // DTABLE[V,H]+ (sliced): row pack.tokens[t] gains scale * DY[t], in order of t. DY is [T,H].
    OW_OP_EMBED_BACK,
    // Y[R,C] = X / sqrt(mean(X^2) + epsilon) * (W + weight_offset), over each group of G columns. W[1,G] is stored.
    // Y may be X.
    OW_OP_RMSNORM,
    // DX[R,C]+? and DW[1,G]+?, from DY, X and W.
    OW_OP_RMSNORM_BACK,
    // Y[R,N] = scale * X[R,K] W^T + U?[R,r] B?[N,r]^T + BIAS?[1,N] + RESIDUAL?[R,N].
    // W[N,K] is stored and sliced, and a slice makes its own columns of Y. BIAS is f32, f16 or bf16.
    OW_OP_LINEAR,
    // DX[R,K]+ = scale * DY[R,N] W + DU?[R,r] A?[r,K]. W[N,K] is stored and sliced. Any one slice may bring DU A.
    OW_OP_LINEAR_BACK,
    // DW[N,K]+ (sliced) = DY[R,N]^T X[R,K]. It never runs in 8 bits.
    OW_OP_WEIGHT_GRAD,
    // DB[1,N]+ = the sum of the rows of DY[R,N].
    OW_OP_BIAS_GRAD,
    // TABLE[T,2F] = scale * (cos(angle), sin(angle)), as two halves of F. The angle is the f32 product of
    // pack.positions[t] and FREQUENCIES[1,F]. If that is [2,F], its second row serves the segments whose
    // first_position + keys + rest is over rope_table.long_after.
    OW_OP_ROPE_TABLE,
    // Y[T,C]: in each head of X, elements i and i + F turn by TABLE's angle i (back, if rope.inverse); those from 2F
    // on are copied. Y may be X.
    OW_OP_ROPE,
    // Y[R,C] = activation(GATE) * UP?.
    OW_OP_GLU,
    // DGATE and DUP?, from DY, GATE and UP?. DGATE may be GATE, and DUP may be UP.
    OW_OP_GLU_BACK,
    // O[T,heads*D] = softmax(scale * Q K^T) V over the keys that pack.segments allow. K and V are [keys,kv_heads*D],
    // and head h uses their head h / (heads / kv_heads). LSE[T,heads] is the natural log of each softmax's denominator.
    // Where the precision is bf16, a device may round the factors of its products, here and in backward.
    // With BLOCKS?[T,B], as OW_OP_INDEX makes them, a row sees only the keys of those blocks and of its unfinished one.
    OW_OP_ATTENTION,
    // DQ, and DK+ and DV+ (both or neither), from DO, O, LSE, Q, K, V and BLOCKS?. The pack's rows are the last of its
    // keys, and no two share one.
    OW_OP_ATTENTION_BACK,
    // A record's positions are cut into blocks of index.block. Each has one key: the row of K[keys,D] at its last
    // position. A row scores those that are finished by its own position, each by the sum over the heads of
    // Q[T,heads*D] of max(q . key, 0). BLOCKS[T,B] lists the best in ascending order, or 0 to B - 1 if there are no
    // more. Ties are decided as op/index.h says. Segments have no parents, and no gradient passes through it.
    OW_OP_INDEX,
    // Gives each head's softmax one more key, with the score SINKS[1,heads] (stored) and a value of zeros:
    // NEW_LSE = log(exp(LSE) + exp(SINKS)), and NEW_O = O * exp(LSE - NEW_LSE). Each may be its input. Given these two
    // as its O and LSE, OW_OP_ATTENTION_BACK is the backward of both operations.
    OW_OP_SINK,
    // DSINKS[1,heads]+ = -(the sum over rows of exp(SINKS - LSE) * (DO . O, over the head)), from the new O and LSE.
    OW_OP_SINK_GRAD,
    // Y[T,C]: Y[t,c] = the sum over j of W[c,j] * X[t - (J - 1 - j) * (convolve.gap + 1), c], with W[C,J] stored. It
    // is recurrent, and a segment's state is as many of its last rows of X as that reaches back. AFTER may be BEFORE.
    OW_OP_CONVOLVE,
    // DX[T,C]+?, DW[C,J]+? and D_BEFORE?, from DY, X, W, BEFORE? and D_AFTER?.
    OW_OP_CONVOLVE_BACK,
    // The gated delta rule (Yang et al., 2024). QKV[T,2*G*K+H*V] is G = delta.key_heads queries and then keys of size
    // K = delta.key_size, then H values; head h uses query and key h / (H / G). With those two divided by
    // sqrt(their sum of squares + 1e-6), each head has a state S[K,V], and for each row in order:
    //   S *= exp(-exp(A_LOG[h]) * softplus(A[t,h]));  S += k (sigmoid(B[t,h]) * (v - S^T k))^T;  O = scale * S^T q.
    // O is [T,H*V], A and B are [T,H], and A_LOG[1,H] is stored. It is recurrent, and a segment's state is [H*K,V].
    // AFTER may be BEFORE.
    OW_OP_DELTA,
    // DQKV, DA, DB, DA_LOG[1,H]+? and D_BEFORE?, from DO, QKV, A, B, A_LOG, BEFORE? and D_AFTER?.
    OW_OP_DELTA_BACK,
    // A row chooses the route.chosen largest of its LOGITS[R,E], the first among equals; CHOICES?[R,chosen] lists them,
    // best first. NaN counts as infinite, so they are always distinct. GATES[R,E] is 0 for the others, and for these
    // their softmax, over all E or if route.normalized over the chosen, times SCALES?[1,E] (stored).
    // BIAS?[1,E] (stored) is added to LOGITS for the choice alone, in f32. With route.groups, consecutive experts form
    // so many groups, each worth its two best, and those outside the route.chosen_groups best count as -infinity.
    OW_OP_ROUTE,
    // DLOGITS[R,E] and DSCALES[1,E]+?, from DGATES, LOGITS, SCALES? and BIAS?.
    OW_OP_ROUTE_BACK,
    // Y[N,C]: row n is the C columns from expert.column of X[R,any], at the row that entry expert.first + n of
    // ORDER[R,chosen] names. Entries count along ORDER's rows, and one expert's are in ascending order.
    OW_OP_DISPATCH,
    // Its transpose: those columns of those rows of Y[R,any]+ gain X[N,C]. Overwriting makes all else of Y zeros.
    OW_OP_COMBINE,
    // Y[R,G*width]: Y[r,g*width + i] = X[r,first + g*period + i]. With columns.inverse it is the transpose: Y[R,any]+
    // gains X[R,G*width] at those columns, and overwriting makes its other columns zeros. Groups do not overlap.
    OW_OP_COLUMNS,
    // Y[R,N*C] has each run of repeat.width columns of X[R,C] N times in a row. With repeat.inverse it is the
    // transpose: Y[R,C]+ is the sum of those N runs of X[R,N*C].
    OW_OP_REPEAT,
    // Each segment's rows of X[T,C] are copied to the last of its keys in CACHE[keys,C].
    OW_OP_CACHE_WRITE,
    // Y[P,C] = X[pack.targets[p].row].
    OW_OP_SELECT,
    // DX[T,C]+: row pack.targets[p].row gains DY[p], in order of p.
    OW_OP_SELECT_BACK,
    // Y[T,C] is each segment's rows of CONTEXT?, and then its rows of TARGETS?[P,C]. An absent one counts as zeros.
    OW_OP_JOIN,
    // Its inverse: CONTEXT and TARGETS, from X[T,C].
    OW_OP_SPLIT,
    // Y[R,C]+ = X * (modulate.offset + BY[s,factor:]) + BY[s,shift:] + RESIDUAL?, for a row of segment s, with
    // BY[segments,any]. A shift of -1 is none. Y may be X where it is overwritten.
    OW_OP_MODULATE,
    // Y[R,C]+ = X / (1 - rate) where op/dropout.h keeps it, else 0. A row's record and position come from the pack.
    OW_OP_DROPOUT,
    // Y[R,C]+ = scale * (X * FACTORS? + BIAS?[1,C] + RESIDUAL?[R,C]). FACTORS is [R,1], or [1,1] for all rows. It and
    // BIAS are f32, f16 or bf16. Y may be X where it is overwritten.
    OW_OP_SCALE_ROWS,
    // Y[R,1]+ = scale * (X[R,C] . OTHER[R,C]), row by row.
    OW_OP_ROW_DOT,
    // With logits = X[P,H] W^T + U?[P,r] B?[V,r]^T, capped and never whole in memory, and W[V,H] stored and sliced:
    //   LOG_PROBS[P,2] = (log softmax(logits)[pack.targets[p].token], log sum exp(logits));
    //   DX?[P,H] and DU?[P,r] = the gradient of each row's log-probability by that row of X and of U.
    // All three are final after the last slice. STATE[P,ow_head_state_cols] is the device's own, from slice to slice.
    // DX is never made in 8 bits, which would erase the softmax's tail.
    OW_OP_HEAD,
    // With G[p] = D_LOG_PROBS[p] * (onehot(token) - softmax(logits[p])) * the cap's slope, from the operands and
    // LOG_PROBS of OW_OP_HEAD: DW[V,H]+? (sliced, as W is) = G^T X, and DB[V,r]+? = G^T U, of which a slice makes its
    // own rows.
    OW_OP_HEAD_GRAD,
    // SUM+ = the sum of the squares of X (sliced). SUM is [1,2], and holds one double.
    OW_OP_SUM_SQUARES,
    // With g = gradient_scale * G, and as torch.optim does: W *= 1 - rate * decay, then AdamW's step, which updates M
    // and V. Without M and V it is SGD: W -= rate * (g + decay * W). All have one shape, and are sliced.
    OW_OP_STEP,
    // Caps LOGITS[R,V] by head.soft_cap, and sets those of the ids in SUPPRESSED?[1,S] to -FLT_MAX. TOKENS[R,N] are
    // then drawn as DRAWS says (op/sampling.h), with the weights exp(logit / temperature): each is the first id at
    // which their running sum passes that share of the total. If top-p < 1 they go by falling weight, and only until
    // they have reached that share. At temperature 0 it is the first of the largest. It is -1 if it is not wanted, or
    // if a logit is not finite.
    OW_OP_SAMPLE,
    OW_OP_COUNT
} ow_op_kind;

// Operand indices. Outputs come first.
enum { OW_EMBED_Y, OW_EMBED_TABLE };
enum { OW_EMBED_BACK_DTABLE, OW_EMBED_BACK_DY };
enum { OW_NORM_Y, OW_NORM_X, OW_NORM_W };
enum { OW_NORM_BACK_DX, OW_NORM_BACK_DW, OW_NORM_BACK_DY, OW_NORM_BACK_X, OW_NORM_BACK_W };
enum { OW_LINEAR_Y, OW_LINEAR_X, OW_LINEAR_W, OW_LINEAR_U, OW_LINEAR_B, OW_LINEAR_BIAS, OW_LINEAR_RESIDUAL };
enum { OW_LINEAR_BACK_DX, OW_LINEAR_BACK_DY, OW_LINEAR_BACK_W, OW_LINEAR_BACK_DU, OW_LINEAR_BACK_A };
enum { OW_WEIGHT_GRAD_DW, OW_WEIGHT_GRAD_DY, OW_WEIGHT_GRAD_X };
enum { OW_ROPE_TABLE_TABLE, OW_ROPE_TABLE_FREQUENCIES };
enum { OW_ROPE_Y, OW_ROPE_X, OW_ROPE_TABLE };
enum { OW_GLU_Y, OW_GLU_GATE, OW_GLU_UP };
enum { OW_GLU_BACK_DGATE, OW_GLU_BACK_DUP, OW_GLU_BACK_DY, OW_GLU_BACK_GATE, OW_GLU_BACK_UP };
enum { OW_ATTN_O, OW_ATTN_LSE, OW_ATTN_Q, OW_ATTN_K, OW_ATTN_V, OW_ATTN_BLOCKS };
enum {
    OW_ATTN_BACK_DQ,
    OW_ATTN_BACK_DK,
    OW_ATTN_BACK_DV,
    OW_ATTN_BACK_DO,
    OW_ATTN_BACK_O,
    OW_ATTN_BACK_LSE,
    OW_ATTN_BACK_Q,
    OW_ATTN_BACK_K,
    OW_ATTN_BACK_V,
    OW_ATTN_BACK_BLOCKS
};
enum { OW_INDEX_BLOCKS, OW_INDEX_Q, OW_INDEX_K };
enum { OW_SINK_NEW_O, OW_SINK_NEW_LSE, OW_SINK_O, OW_SINK_LSE, OW_SINK_SINKS };
enum { OW_SINK_GRAD_DSINKS, OW_SINK_GRAD_DO, OW_SINK_GRAD_O, OW_SINK_GRAD_LSE, OW_SINK_GRAD_SINKS };
enum { OW_CONVOLVE_Y, OW_CONVOLVE_AFTER, OW_CONVOLVE_X, OW_CONVOLVE_W, OW_CONVOLVE_BEFORE };
enum {
    OW_CONVOLVE_BACK_DX,
    OW_CONVOLVE_BACK_DW,
    OW_CONVOLVE_BACK_D_BEFORE,
    OW_CONVOLVE_BACK_DY,
    OW_CONVOLVE_BACK_X,
    OW_CONVOLVE_BACK_W,
    OW_CONVOLVE_BACK_BEFORE,
    OW_CONVOLVE_BACK_D_AFTER
};
enum { OW_DELTA_O, OW_DELTA_AFTER, OW_DELTA_QKV, OW_DELTA_A, OW_DELTA_B, OW_DELTA_A_LOG, OW_DELTA_BEFORE };
enum {
    OW_DELTA_BACK_DQKV,
    OW_DELTA_BACK_DA,
    OW_DELTA_BACK_DB,
    OW_DELTA_BACK_DA_LOG,
    OW_DELTA_BACK_D_BEFORE,
    OW_DELTA_BACK_DO,
    OW_DELTA_BACK_QKV,
    OW_DELTA_BACK_A,
    OW_DELTA_BACK_B,
    OW_DELTA_BACK_A_LOG,
    OW_DELTA_BACK_BEFORE,
    OW_DELTA_BACK_D_AFTER
};
enum { OW_ROUTE_GATES, OW_ROUTE_CHOICES, OW_ROUTE_LOGITS, OW_ROUTE_SCALES, OW_ROUTE_BIAS };
enum {
    OW_ROUTE_BACK_DLOGITS,
    OW_ROUTE_BACK_DSCALES,
    OW_ROUTE_BACK_DGATES,
    OW_ROUTE_BACK_LOGITS,
    OW_ROUTE_BACK_SCALES,
    OW_ROUTE_BACK_BIAS
};
enum { OW_HEAD_LOG_PROBS, OW_HEAD_STATE, OW_HEAD_DX, OW_HEAD_DU, OW_HEAD_X, OW_HEAD_W, OW_HEAD_U, OW_HEAD_B };
enum {
    OW_HEAD_GRAD_DW,
    OW_HEAD_GRAD_DB,
    OW_HEAD_GRAD_D_LOG_PROBS,
    OW_HEAD_GRAD_LOG_PROBS,
    OW_HEAD_GRAD_X,
    OW_HEAD_GRAD_W,
    OW_HEAD_GRAD_U,
    OW_HEAD_GRAD_B
};
enum { OW_STEP_W, OW_STEP_M, OW_STEP_V, OW_STEP_G };
enum { OW_SAMPLE_TOKENS, OW_SAMPLE_LOGITS, OW_SAMPLE_DRAWS, OW_SAMPLE_SUPPRESSED };
// The other operations begin with these two. SCALE_ROWS, ROW_DOT, and DISPATCH and COMBINE go on as below.
enum { OW_OUTPUT, OW_INPUT };
enum { OW_FACTORS = 2, OW_SCALE_BIAS, OW_SCALE_RESIDUAL };
enum { OW_ROW_DOT_OTHER = 2 };
enum { OW_ORDER = 2 };
enum { OW_MODULATE_BY = 2, OW_MODULATE_RESIDUAL };
enum { OW_JOIN_Y, OW_JOIN_CONTEXT, OW_JOIN_TARGETS };
enum { OW_SPLIT_CONTEXT, OW_SPLIT_TARGETS, OW_SPLIT_X };

// The consecutive experts that a run in an expert loop serves. Their rows lie end to end. Any of them may have none,
// and then its inputs are not read.
typedef struct {
    int32_t count;         // 0 outside a loop; at most the device's experts_at_once
    const int32_t *starts; // host memory: expert e has the rows from starts[e] - starts[0] up to the next one's
    // Not 0: each expert has this operand for itself, so many bytes after the one before. The operand is the first's.
    int64_t spacing[OW_MAX_OPERANDS];
} ow_expert_range;

// One run of an operation.
typedef struct {
    ow_op_kind kind;
    uint32_t add;                  // bit i: operand i is added to
    int32_t first_row, total_rows; // where the sliced operands lie in their whole matrix
    ow_attributes attributes;
    const ow_pack *pack;
    ow_tensor operand[OW_MAX_OPERANDS];
    ow_expert_range experts;
} ow_op;

// The part of a run that serves `count` of its experts, from its `first` on.
ow_op ow_op_of_experts(const ow_op *op, int32_t first, int32_t count);

OW_EVERYWHERE bool ow_op_adds(const ow_op *op, int operand) {
    return op->add >> operand & 1;
}

static inline bool ow_attends(ow_op_kind kind) {
    return kind == OW_OP_ATTENTION || kind == OW_OP_ATTENTION_BACK;
}

// Where O, LSE, Q, K, V and BLOCKS begin among the operands of attention: its backward ends with them.
static inline int ow_forward_operands_at(ow_op_kind kind) {
    return kind == OW_OP_ATTENTION_BACK ? OW_ATTN_BACK_O : 0;
}

// How many rows back a convolution reads.
OW_EVERYWHERE int32_t ow_reach_of_taps(const ow_attributes *attributes, int32_t taps) {
    return (taps - 1) * (attributes->convolve.gap + 1);
}

OW_EVERYWHERE int32_t ow_convolution_reach(const ow_op *op) {
    const ow_tensor *w = &op->operand[op->kind == OW_OP_CONVOLVE ? (int)OW_CONVOLVE_W : (int)OW_CONVOLVE_BACK_W];
    return ow_reach_of_taps(&op->attributes, w->cols);
}

// The G of a norm, or of its backward.
OW_EVERYWHERE int32_t ow_norm_group(const ow_op *op) {
    const ow_tensor *w = &op->operand[op->kind == OW_OP_RMSNORM ? (int)OW_NORM_W : (int)OW_NORM_BACK_W];
    return op->attributes.norm.group ? op->attributes.norm.group : w->cols;
}

typedef struct {
    const char *name;
    int outputs, operands;
    // For each operand, its rows and its columns: a digit, "." for any, or a letter that stands for one size
    // throughout. T and P are the pack's rows and targets. Then "*" if it is stored, "~" if it may be bf16, and "?" if
    // it is optional.
    const char *shapes;
    uint32_t sliced;  // bit i: operand i is sliced
    uint32_t updated; // bit i: output i is always read too
    uint32_t keyed;   // bit i: operand i has a row for each key, so in a tile it begins with those of earlier tiles
    uint32_t before;  // bit i: operand i is a state between this tile and the one before, or its gradient
    bool mixes_rows;  // a row's result depends on other rows, or on being one of the pack's rows
    bool discrete;    // its outputs are choices, and pass no gradient
    bool reads_pack;  // it does not mix rows, but takes each by its place in the pack
    bool recurrent;   // it goes through each record in order, so no prefix can be shared. Its last output is
                      // AFTER or D_BEFORE, and its last operand BEFORE or D_AFTER
    struct {
        int8_t output, input;
    } in_place[2]; // pairs that may be one tensor; (0, 0) is no pair
} ow_op_signature;

const ow_op_signature *ow_op_signature_of(ow_op_kind kind);

bool ow_may_be_bf16(ow_op_kind kind, int operand);
// ow_cell_rows of its sliced operands.
int32_t ow_op_cell_rows(const ow_op *op, int64_t cell_elements);

// Floating-point operations that a run needs at the least, for estimates and benchmarks. Attention is counted as
// causal, with `keys` keys in a record.
double ow_op_flops(const ow_op *op, int64_t keys);
// The bytes that it reads and writes at the least: each element that it uses once, and twice if it is updated.
uint64_t ow_op_bytes(const ow_op *op);

static inline uint64_t ow_tensor_bytes(const ow_tensor *tensor) {
    return (uint64_t)tensor->rows * ow_row_bytes(tensor->dtype, tensor->cols);
}

// The slope of a soft cap, from its result. A cap of 0 is none.
OW_EVERYWHERE float ow_cap_slope(float cap, float capped) {
    return cap == 0 ? 1 : 1 - (capped / cap) * (capped / cap);
}

// Room for a running maximum, sum and target logit, and for the target's rows of W and B.
static inline int32_t ow_head_state_cols(int32_t gradient_cols, int32_t rank) {
    return 4 + gradient_cols + rank;
}
