// Attention through cuDNN.
//
// A graph is built for a number of sequences and a longest one, and cuDNN's workspace grows with their product, however
// short the sequences are. One graph for a whole pack would so be ruined by one long record among many short ones.
// Instead there is one graph for each power of two as the longest, with as many sequences as make BATCH_ROWS rows, and
// a pack is cut into batches of consecutive segments that each fit one. So the graphs that a run can need follow from
// its longest record alone: `workspace_bytes` builds them all, and `run` finds them built.
#include "device/cuda/kernels/cudnn.h"
#include "device/cuda/ops/cudnn_cache.h"
#include "device/cuda/ops/rows.h"

enum {
    SHORTEST_BUCKET = 128,
    BATCH_ROWS = 4096,
    ZEROED_ROWS = 256, // after the last sequence, so that a tile that overhangs it cannot meet a NaN
    WARPS_PER_ROW = 4,
};

static int32_t bucket_of(int64_t rows) {
    int32_t longest = SHORTEST_BUCKET;
    while (longest < rows && longest <= INT32_MAX / 2)
        longest *= 2;
    return longest;
}

static int32_t sequences_in(int32_t bucket) {
    return OW_MAX(BATCH_ROWS / bucket, 1);
}

// All but the buffers and the segments.
static ow_cudnn_arguments arguments_of(const ow_cuda *cuda, const ow_op *op, int32_t bucket) {
    static const ow_cudnn_buffer forward[] = {OW_CUDNN_O, OW_CUDNN_STATISTICS, OW_CUDNN_Q, OW_CUDNN_K, OW_CUDNN_V};
    static const ow_cudnn_buffer gradients[] = {OW_CUDNN_DQ, OW_CUDNN_DK, OW_CUDNN_DV, OW_CUDNN_DO};
    const ow_op_signature *signature = ow_op_signature_of(op->kind);
    const bool backward = op->kind == OW_OP_ATTENTION_BACK;
    const int first = ow_forward_operands_at(op->kind);
    ow_cudnn_arguments arguments = {0};
    for (int i = 0; i < first + (int)OW_COUNT(forward); i++) {
        const ow_cudnn_buffer buffer = i < first ? gradients[i] : forward[i - first];
        arguments.operands[buffer] = op->operand[i];
        arguments.is_input[buffer] = i >= signature->outputs;
    }
    const int32_t size = op->attributes.attention.head_size, window = op->attributes.attention.window;
    arguments.shape = (ow_cudnn_shape){
        .capability = ow_cuda_card_of(cuda)->capability,
        .backward = backward,
        .sequences = sequences_in(bucket),
        .longest = bucket,
        .heads = arguments.operands[OW_CUDNN_Q].cols / size,
        .kv_heads = arguments.operands[OW_CUDNN_K].cols / size,
        .head_size = size,
        .window = window < bucket ? window : 0,
        .bidirectional = op->attributes.attention.bidirectional,
        .scale = op->attributes.scale,
    };
    return arguments;
}

static size_t buffer_bytes(const ow_cudnn_arguments *arguments, int buffer) {
    const size_t sequences = (size_t)arguments->shape.sequences, rows = sequences * (size_t)arguments->shape.longest;
    const size_t element = buffer < OW_CUDNN_MATRICES ? sizeof(uint16_t) : sizeof(float);
    const size_t bytes = buffer <= OW_CUDNN_STATISTICS ? rows * (size_t)arguments->operands[buffer].cols * element
                                                       : (sequences + 1) * sizeof(int64_t);
    return ow_round_up(bytes, OW_WORKSPACE_ALIGNMENT);
}

// Returns what follows them, which is cuDNN's own workspace.
static void *place_buffers(ow_cudnn_arguments *arguments, char *workspace) {
    for (int buffer = 0; buffer < OW_CUDNN_BUFFERS; buffer++) {
        const size_t bytes = buffer_bytes(arguments, buffer);
        arguments->buffers[buffer] = bytes ? workspace : NULL;
        workspace += bytes;
    }
    return workspace;
}

static const ow_cudnn_graph *graph_or_failure(ow_cuda *cuda, const ow_cudnn_shape *shape) {
    const char *reason;
    const ow_cudnn_graph *graph = ow_cudnn_graph_for(cuda, shape, &reason);
    if (!graph)
        ow_cuda_fail(cuda, "for records of up to %d tokens, %s; choose another --attention", shape->longest, reason);
    return graph;
}

typedef struct {
    int32_t first_segment, segments, rows, bucket;
} batch;

// As many segments from `first` on as fit one graph.
static batch batch_from(const ow_pack *pack, int32_t first) {
    batch result = {first, .bucket = SHORTEST_BUCKET};
    for (int32_t s = first; s < pack->segment_count; s++) {
        const int32_t bucket = bucket_of(OW_MAX(result.bucket, pack->segments[s].rows));
        if (result.segments >= sequences_in(bucket))
            break;
        result = (batch){first, result.segments + 1, result.rows + pack->segments[s].rows, bucket};
    }
    return result;
}

static ow_cuda_grid row_grid(int32_t rows) {
    return (ow_cuda_grid){{ow_ceil_div(rows, OW_ROW_WARPS), WARPS_PER_ROW}, OW_ROW_THREADS};
}

static void run_batch(ow_cuda *cuda, const ow_op *op, const batch *part, void *workspace) {
    ow_cudnn_arguments arguments = arguments_of(cuda, op, part->bucket);
    const ow_cudnn_shape *shape = &arguments.shape;
    const ow_cudnn_graph *graph = graph_or_failure(cuda, shape);
    if (!graph)
        return;
    void *rest = place_buffers(&arguments, workspace);
    arguments.segments = ow_cuda_pack(cuda, op).segments + part->first_segment;
    arguments.segment_count = part->segments;
    arguments.first_row = op->pack->segments[part->first_segment].first_row;
    arguments.rows = part->rows;
    arguments.staged_rows =
        OW_MIN(part->rows + shape->sequences - part->segments + ZEROED_ROWS, shape->sequences * shape->longest);

    const ow_cuda_grid by_head = {{shape->backward ? shape->sequences : part->segments, shape->heads}, OW_ROW_THREADS};
    ow_cuda_cost copy_in = {0}, copy_out = {0};
    for (int i = 0; i < OW_CUDNN_MATRICES; i++)
        (arguments.is_input[i] ? &copy_in : &copy_out)->bytes +=
            (uint64_t)part->rows * (ow_row_bytes(arguments.operands[i].dtype, arguments.operands[i].cols) +
                                    ow_row_bytes(OW_BF16, arguments.operands[i].cols));
    const ow_cuda_cost statistics = {2 * (uint64_t)part->rows * (uint64_t)shape->heads * sizeof(float)};
    ow_cuda_launch(cuda, "ow_cudnn_describe", (ow_cuda_grid){{1}, OW_ROW_THREADS}, &arguments, (ow_cuda_cost){0});
    ow_cuda_launch(cuda, "ow_cudnn_copy_in", row_grid(arguments.staged_rows), &arguments, copy_in);
    if (shape->backward)
        ow_cuda_launch(cuda, "ow_cudnn_move_statistics", by_head, &arguments, statistics);
    ow_cudnn_execute(cuda, graph, arguments.buffers, rest);
    if (!shape->backward)
        ow_cuda_launch(cuda, "ow_cudnn_move_statistics", by_head, &arguments, statistics);
    ow_cuda_launch(cuda, "ow_cudnn_copy_out", row_grid(part->rows), &arguments, copy_out);
}

static void run(ow_cuda *cuda, const ow_op *op, void *workspace) {
    for (int32_t first = 0; first < op->pack->segment_count;) {
        const batch part = batch_from(op->pack, first);
        if (part.rows > 0)
            run_batch(cuda, op, &part, workspace);
        first += part.segments;
    }
}

static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    size_t most = 0;
    for (int32_t bucket = bucket_of(OW_MIN(bounds->pack_keys, bounds->pack_rows)); bucket >= SHORTEST_BUCKET;
         bucket /= 2) {
        const ow_cudnn_arguments arguments = arguments_of(cuda, op, bucket);
        const ow_cudnn_graph *graph = graph_or_failure(cuda, &arguments.shape);
        size_t bytes = graph ? graph->workspace_bytes : 0;
        for (int buffer = 0; buffer < OW_CUDNN_BUFFERS; buffer++)
            bytes += buffer_bytes(&arguments, buffer);
        most = OW_MAX(most, bytes);
    }
    return most;
}

// The limits on heads are those of the frontend's own validation. Past these, cuDNN is loaded, and has the last word.
static const char *refusal(const ow_cuda *cuda, const ow_op *op) {
    const int capability = ow_cuda_card_of(cuda)->capability;
    const int32_t size = op->attributes.attention.head_size;
    if (capability < 80)
        return "cuDNN's attention begins with sm_80";
    if (op->attributes.precision != OW_PRECISION_BF16)
        return "cuDNN's attention runs only in bf16";
    if (op->attributes.attention.soft_cap != 0)
        return "cuDNN's attention has no soft cap";
    if (op->attributes.attention.block)
        return "cuDNN's attention takes no chosen blocks of keys";
    if (!op->attributes.attention.plain || op->add)
        return "cuDNN's attention takes only whole records: no shared prefixes, and no decoding";
    if (size % 8 != 0 || size > 256)
        return "cuDNN's attention needs a head size that is a multiple of 8, up to 256";
    if (op->kind == OW_OP_ATTENTION_BACK && size > 128 && capability / 10 != 9)
        return "cuDNN's attention trains heads larger than 128 only on sm_90";
    const ow_cudnn_shape shape = arguments_of(cuda, op, SHORTEST_BUCKET).shape;
    const char *reason;
    return ow_cudnn_graph_for((ow_cuda *)cuda, &shape, &reason) ? NULL : reason; // only its cache changes
}

const ow_cuda_operation ow_cuda_cudnn_attention = {run, workspace_bytes, refusal};
