// cuDNN attention. Our side of cudnn_graph.h runs against a stand-in that computes, on the host, what that header
// describes. The real frontend validates its graphs wherever it and libcudnn are, and executes them only on a card.
#include "support/test.h"

#include "device/cuda.h"
#include "device/cuda/ops/cudnn_cache.h"
#include "device/cuda/state.h"
#include "graph/rewrite.h"
#include "session/arithmetic.h"
#include "support/op_device.h"

#include <math.h>

static ow_device *device;
static op_subject subject;
static int builds, executions, live_graphs;
static int32_t longest_that_builds;

// ---- The stand-in ----

static bool open_stand_in(void *stream, void **handle, ow_error *error) {
    (void)error;
    *handle = stream;
    return true;
}

static void close_stand_in(void *handle) {
    (void)handle;
}

// The most is for a middling graph, so that sizing by the first or the last would show.
static size_t own_workspace(const ow_cudnn_shape *shape) {
    return shape->longest == 256 ? 65536 : 256;
}

static bool build(void *handle, const ow_cudnn_shape *shape, void **graph, size_t *workspace_bytes, ow_error *error) {
    (void)handle;
    if (shape->longest > longest_that_builds) {
        ow_error_set(error, "no engine");
        return false;
    }
    *graph = ow_alloc(1, sizeof *shape);
    assert_non_null(*graph);
    memcpy(*graph, shape, sizeof *shape);
    *workspace_bytes = own_workspace(shape);
    builds++, live_graphs++;
    return true;
}

static void discard(void *graph) {
    ow_free(graph);
    live_graphs--;
}

// On the compute queue's thread.
static void move(ow_transfer transfer) {
    ow_cuda *cuda = (ow_cuda *)device;
    ow_cuda_copy(cuda, &cuda->streams[OW_COMPUTE], &transfer);
}

static bool of_keys(int buffer) {
    return buffer == OW_CUDNN_K || buffer == OW_CUDNN_V || buffer == OW_CUDNN_DK || buffer == OW_CUDNN_DV;
}

static int32_t cols_of(const ow_cudnn_shape *shape, int buffer) {
    return buffer == OW_CUDNN_STATISTICS ? shape->heads
                                         : (of_keys(buffer) ? shape->kv_heads : shape->heads) * shape->head_size;
}

static size_t bytes_of(const ow_cudnn_shape *shape, int buffer) {
    const size_t sequences = (size_t)shape->sequences;
    if (buffer > OW_CUDNN_STATISTICS)
        return buffer >= OW_CUDNN_Q_OFFSETS ? (sequences + 1) * sizeof(int64_t) : sequences * sizeof(int32_t);
    return sequences * (size_t)(shape->longest * cols_of(shape, buffer)) * (buffer == OW_CUDNN_STATISTICS ? 4 : 2);
}

// Between one sequence's part of a buffer, and a dense f32 tensor.
static void convert(const ow_cudnn_shape *shape, void *const *host, int buffer, int sequence, const ow_tensor *tensor,
                    bool to_buffer) {
    const int64_t start = ((int64_t *)host[of_keys(buffer) ? OW_CUDNN_KV_OFFSETS : OW_CUDNN_Q_OFFSETS])[sequence];
    for (int64_t i = 0; i < (int64_t)tensor->rows * tensor->cols; i++) {
        float *value = (float *)tensor->data + i;
        if (buffer == OW_CUDNN_STATISTICS) {
            float *padded = (float *)host[buffer] + i / shape->heads +
                            ((int64_t)sequence * shape->heads + i % shape->heads) * shape->longest;
            *padded = *value = to_buffer ? *value : *padded;
        } else if (to_buffer) {
            ((uint16_t *)host[buffer])[start + i] = ow_f32_to_bf16(*value);
        } else {
            *value = ow_bf16_to_f32(((uint16_t *)host[buffer])[start + i]);
        }
    }
}

static void attend(const ow_cudnn_shape *shape, void *const *host, int sequence, op_case *room) {
    static const int operands[] = {OW_CUDNN_DQ,         OW_CUDNN_DK, OW_CUDNN_DV, OW_CUDNN_DO, OW_CUDNN_O,
                                   OW_CUDNN_STATISTICS, OW_CUDNN_Q,  OW_CUDNN_K,  OW_CUDNN_V};
    const int32_t rows = ((int32_t *)host[OW_CUDNN_Q_LENGTHS])[sequence];
    const int64_t *q = (int64_t *)host[OW_CUDNN_Q_OFFSETS] + sequence;
    const int64_t *kv = (int64_t *)host[OW_CUDNN_KV_OFFSETS] + sequence;
    assert_in_range(rows, 1, shape->longest);
    assert_int_equal(((int32_t *)host[OW_CUDNN_KV_LENGTHS])[sequence], rows);
    assert_int_equal(q[1] - q[0], rows * cols_of(shape, OW_CUDNN_Q));
    assert_int_equal(kv[1] - kv[0], rows * cols_of(shape, OW_CUDNN_K));
    const ow_segment segment = {0, rows, 0, rows, .parent = -1, .causal = !shape->bidirectional};
    const ow_pack pack = {rows, 1, .segments = &segment};
    ow_op op = {shape->backward ? OW_OP_ATTENTION_BACK : OW_OP_ATTENTION, .pack = &pack,
                .attributes = {shape->scale, .attention = {.head_size = shape->head_size, .window = shape->window}}};
    const int *buffers = operands + (shape->backward ? 0 : OW_ATTN_BACK_O);
    const ow_op_signature *signature = ow_op_signature_of(op.kind);
    for (int i = 0; buffers + i < operands + OW_COUNT(operands); i++) {
        op.operand[i] = op_random_tensor(room, rows, cols_of(shape, buffers[i]), OW_F32, 1);
        convert(shape, host, buffers[i], sequence, &op.operand[i], false);
    }
    op_run_reference(room, &op);
    for (int32_t i = 0; i < rows * op.operand[0].cols; i++) // the sequences that are not used too
        assert_true(isfinite(((float *)op.operand[0].data)[i]));
    for (int i = 0; i < signature->outputs; i++)
        convert(shape, host, buffers[i], sequence, &op.operand[i], true);
}

// It rewrites every buffer whole, with NaN wherever an output is not defined, and fills its workspace.
static bool execute(void *handle, void *graph, void *const buffers[OW_CUDNN_BUFFERS], void *workspace,
                    ow_error *error) {
    (void)handle, (void)error;
    const ow_cudnn_shape *shape = graph;
    op_case room = {0};
    void *host[OW_CUDNN_BUFFERS];
    for (int i = 0; i < OW_CUDNN_BUFFERS; i++) {
        const bool is_output =
            shape->backward ? i >= OW_CUDNN_DQ && i <= OW_CUDNN_DV : i == OW_CUDNN_O || i == OW_CUDNN_STATISTICS;
        assert_int_equal(buffers[i] != NULL, shape->backward || i < OW_CUDNN_DO || i > OW_CUDNN_DV);
        assert_int_equal((uintptr_t)buffers[i] % 16, 0);
        host[i] = memset(op_alloc(&room, bytes_of(shape, i), 1), 0xff, bytes_of(shape, i));
        if (buffers[i] && !is_output)
            move((ow_transfer){OW_TO_HOST, host[i], buffers[i], .bytes = bytes_of(shape, i)});
    }
    for (int sequence = 0; sequence < shape->sequences; sequence++)
        attend(shape, host, sequence, &room);
    for (int i = 0; i < OW_CUDNN_BUFFERS; i++)
        if (buffers[i])
            move((ow_transfer){OW_FROM_HOST, buffers[i], host[i], .bytes = bytes_of(shape, i)});
    const size_t bytes = own_workspace(shape);
    move((ow_transfer){OW_FROM_HOST, workspace, memset(op_alloc(&room, bytes, 1), 0xff, bytes), .bytes = bytes});
    op_case_free(&room);
    executions++;
    return true;
}

static const ow_cudnn_library stand_in = {open_stand_in, close_stand_in, build, discard, execute};

// ---- Cases ----

typedef struct {
    int32_t heads, kv_heads, head_size, window;
    struct {
        int32_t rows, times;
    } records[4];
    int batches;
} recipe;

static const recipe recipes[] = {
    {2, 2, 8, 0, {{1, 1}}, 1},
    {4, 2, 16, 0, {{13, 1}, {128, 1}, {1, 1}, {40, 1}}, 1},
    {3, 1, 8, 5, {{129, 1}, {30, 2}}, 1},
    {2, 1, 8, 0, {{3, 70}}, 3},                      // more records than a graph has sequences
    {2, 1, 8, 140, {{2, 20}, {260, 1}, {4, 12}}, 3}, // a long one fits neither those before it nor all after it
};

static void lay_records(op_case *c, const recipe *how) {
    enum { MOST_SEGMENTS = 80 };
    ow_segment *segments = op_alloc(c, MOST_SEGMENTS, sizeof *segments);
    ow_pack *pack = &c->pack;
    for (size_t i = 0; i < OW_COUNT(how->records); i++) {
        const int32_t rows = how->records[i].rows;
        for (int32_t time = 0; time < how->records[i].times; time++, pack->rows += rows)
            segments[pack->segment_count++] =
                (ow_segment){pack->rows, rows, pack->rows, rows, .parent = -1, .causal = true};
        c->bounds.pack_keys = OW_MAX(c->bounds.pack_keys, rows);
    }
    pack->segments = segments;
    c->bounds = (ow_pack_bounds){1, pack->rows, 0, c->bounds.pack_keys, pack->rows, 0, pack->segment_count};
}

// The tolerances are a few steps of bf16, at the size of the inputs and of the result.
static void make_case(op_case *c, const recipe *how, bool backward) {
    *c = (op_case){.name = "cudnn"};
    lay_records(c, how);
    const int32_t rows = c->pack.rows, cols = how->heads * how->head_size, kv_cols = how->kv_heads * how->head_size;
    c->op = (ow_op){OW_OP_ATTENTION, .pack = &c->pack,
                    .attributes = {0.9F / sqrtf((float)how->head_size), OW_PRECISION_BF16,
                                   .attention = {OW_ATTENTION_CUDNN, how->head_size, how->window, .plain = true}},
                    .operand = {{.rows = rows, .cols = cols}, {.rows = rows, .cols = how->heads}}};
    ow_tensor *operand = c->op.operand;
    for (int i = OW_ATTN_Q; i <= OW_ATTN_V; i++)
        operand[i] = op_random_tensor(c, rows, i == OW_ATTN_Q ? cols : kv_cols, OW_F32, i == OW_ATTN_Q ? 3 : 1);
    if (backward) {
        op_run_reference(c, &c->op);
        memmove(operand + OW_ATTN_BACK_O, operand, (OW_ATTN_V + 1) * sizeof *operand);
        for (int i = OW_ATTN_BACK_DQ; i <= OW_ATTN_BACK_DV; i++)
            operand[i] = (ow_tensor){.rows = rows, .cols = i == OW_ATTN_BACK_DQ ? cols : kv_cols};
        operand[OW_ATTN_BACK_DO] = op_random_tensor(c, rows, cols, OW_F32, 1);
        c->op.kind = OW_OP_ATTENTION_BACK;
    }
    for (int i = 0; i < ow_op_signature_of(c->op.kind)->outputs; i++)
        c->tolerance[i] = (op_tolerance){backward ? 0x1p-5 : 0x1p-6, 0x1p-6};
}

// One run with dense operands, which unlike op_check_case does not ask for the same bits twice.
static void check_once(op_case *c) {
    enum { GUARD = 512 };
    const ow_executor *executor = subject.executors[0];
    ow_op actual = c->op, expected = c->op;
    op_run_reference(c, &expected);
    size_t bytes = (size_t)2 * GUARD;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        bytes += (size_t)(expected.operand[i].rows * expected.operand[i].stride);
    char *next = (char *)op_alloc(c, bytes, 1) + GUARD;
    for (int i = 0; i < ow_op_signature_of(actual.kind)->operands; i++) {
        actual.operand[i] = expected.operand[i];
        actual.operand[i].data = next;
        bytes = (size_t)(expected.operand[i].rows * expected.operand[i].stride);
        if (c->op.operand[i].data)
            memcpy(next, c->op.operand[i].data, bytes);
        next += bytes;
    }
    executor->workspace_bytes(executor, &actual, &c->bounds);
    const int built = builds;
    executor->run(executor, &actual, NULL);
    assert_int_equal(builds, built);
    for (int i = 0; i < ow_op_signature_of(actual.kind)->outputs; i++) {
        const float *ours = actual.operand[i].data, *right = expected.operand[i].data;
        for (int32_t at = 0; at < actual.operand[i].rows * actual.operand[i].cols; at++)
            if (!(fabsf(ours[at] - right[at]) <=
                  c->tolerance[i].absolute + c->tolerance[i].relative * fabsf(right[at])))
                fail_msg("output %d, element %d, is %g and not %g", i, at, ours[at], right[at]);
    }
}

// ---- Tests ----

static int open_device(void **state) {
    (void)state;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    builds = executions = 0;
    longest_that_builds = INT32_MAX;
    return 0;
}

static int close_device(void **state) {
    (void)state;
    op_subject_close_device(&subject);
    device->close(device);
    return live_graphs;
}

static void use_stand_in(void) {
    if (device->fastest_float != OW_PRECISION_BF16)
        skip();
    assert_true(ow_cudnn_open((ow_cuda *)device, &stand_in));
}

static void batches_agree_with_ref(void **state) {
    (void)state;
    use_stand_in();
    for (size_t i = 0; i < 2 * OW_COUNT(recipes); i++) {
        op_case c;
        make_case(&c, &recipes[i / 2], i % 2);
        executions = 0;
        check_once(&c);
        assert_int_equal(executions, recipes[i / 2].batches);
        assert_ok(op_check_case_in_both_dtypes(&c, &subject, 1, &test_error));
        op_case_free(&c);
    }
}

static void assert_refused_for(const ow_op *op, const char *words) {
    const char *reason = device->refusal(device, op);
    assert_non_null(reason);
    assert_non_null(strstr(reason, words));
}

static void says_what_it_does_not_support(void **state) {
    (void)state;
    use_stand_in();
    op_case c;
    make_case(&c, &(recipe){2, 1, 256, 0, {{1, 1}}}, true);
    ((ow_cuda *)device)->card.capability = 86;
    assert_refused_for(&c.op, "larger than 128 only on sm_90");
    ((ow_cuda *)device)->card.capability = 90;
    ow_op ops[] = {c.op, c.op, c.op, c.op};
    ops[0].attributes.precision = OW_PRECISION_F32;
    ops[1].attributes.attention.soft_cap = 30;
    ops[2].attributes.attention.plain = false;
    ops[3].attributes.attention.head_size = 4;
    const char *reasons[] = {"only in bf16", "soft cap", "shared prefixes", "multiple of 8"};
    for (size_t i = 0; i < OW_COUNT(ops); i++)
        assert_refused_for(&ops[i], reasons[i]);
    longest_that_builds = 0;
    assert_refused_for(&c.op, "no engine");
    longest_that_builds = 128;
    assert_null(device->refusal(device, &c.op));

    device->prepare(device, &c.op, &(ow_pack_bounds){1, 1000, 0, 200});
    assert_int_not_equal(device->finish(device, &test_error), OW_OK);
    assert_non_null(strstr(test_error.message, "up to 256 tokens, no engine"));
    op_case_free(&c);
}

// Of a model that is one attention.
static ow_attention chosen_by_auto(bool nested, bool of_images, ow_pack_bounds bounds) {
    ow_options *options = ow_options_new(OW_EVAL);
    ow_model model = {0};
    ow_node node = {OW_OP_ATTENTION, .attributes = {0.3F, .attention = {.head_size = 8, .bidirectional = of_images}}};
    for (int i = OW_ATTN_O; i <= OW_ATTN_V; i++)
        node.operand[i] =
            ow_graph_add_value(&model.graph, (ow_value){OW_TOKEN_ROWS, .cols = i == OW_ATTN_LSE ? 2 : 16});
    ow_graph_add_node(&model.graph, node);
    ow_graph_set_arithmetic(&model.graph, OW_PRECISION_BF16, OW_PRECISION_BF16, OW_ATTENTION_FLASH, nested);
    ow_session session = {options,           &(ow_callbacks){0}, .model = &model,          .device = device,
                          OW_PRECISION_BF16, OW_ATTENTION_FLASH, .job = {.bounds = bounds}};
    ow_suit_attention_to_job(&session);
    assert_int_equal(model.graph.nodes[0].attributes.attention.backend, session.attention);
    ow_graph_free(&model.graph);
    ow_options_free(options);
    return session.attention;
}

static void auto_takes_it_for_short_plain_records_where_it_repeats(void **state) {
    (void)state;
    const ow_pack_bounds one_tile = {1, 4096, 0, 2048}, longer = {1, 4200, 0, 4200}, longest = {1, 9000, 0, 9000};
    use_stand_in();
    device->suits_cudnn = false;
    assert_int_equal(chosen_by_auto(false, false, one_tile), OW_ATTENTION_FLASH);
    device->suits_cudnn = true;
    longest_that_builds = 0;
    assert_int_equal(chosen_by_auto(false, false, one_tile), OW_ATTENTION_FLASH);
    longest_that_builds = INT32_MAX;
    assert_int_equal(chosen_by_auto(false, false, one_tile), OW_ATTENTION_CUDNN);
    assert_int_equal(chosen_by_auto(true, false, one_tile), OW_ATTENTION_FLASH);
    assert_int_equal(chosen_by_auto(false, false, longer), OW_ATTENTION_FLASH);
    assert_int_equal(chosen_by_auto(false, true, longer), OW_ATTENTION_CUDNN);
    assert_int_equal(chosen_by_auto(false, true, longest), OW_ATTENTION_FLASH);
}

static void the_frontend_accepts_the_graphs(void **state) {
    (void)state;
    static const int32_t capabilities[] = {80, 86, 89, 90, 100, 120};
    ow_cudnn_shape shape = {86, 0, 8, 512, 8, 2, 128, 0, 0.125F};
    if (!ow_cudnn_frontend.validate ||
        (!ow_cudnn_frontend.validate(&shape, &test_error) && strstr(test_error.message, "cannot load cuDNN"))) {
        skip();
        return;
    }
    for (size_t i = 0; i < 8 * OW_COUNT(capabilities); i++) {
        shape.capability = capabilities[i / 8];
        shape.backward = (int32_t)(i & 1);
        shape.window = i & 2 ? 100 : 0;
        shape.bidirectional = i % 4 == 1;
        shape.head_size = i & 4 ? 256 : 128;
        const bool offered = !shape.backward || shape.head_size <= 128 || shape.capability == 90;
        if (offered && !ow_cudnn_frontend.validate(&shape, &test_error))
            fail_msg("sm_%d, variant %zu: %s", shape.capability, i % 8, test_error.message);
    }
    assert_false(ow_cudnn_frontend.validate(&(ow_cudnn_shape){86, 1, 8, 512, 8, 2, 256, 0, 0.125F}, &test_error));
    assert_non_null(strstr(test_error.message, "128"));
}

// Without a card, it shows only that the refusal names a fix.
static void cudnn_itself_agrees_with_ref(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * OW_COUNT(recipes); i++) {
        op_case c;
        recipe how = recipes[i / 2];
        how.head_size = i / 2 % 2 ? 128 : 64;
        make_case(&c, &how, i % 2);
        const char *reason = device->refusal(device, &c.op);
        if (!reason)
            check_once(&c);
        op_case_free(&c);
        if (reason) {
            print_message("%s\n", reason);
            assert_true(strstr(reason, " install ") || strstr(reason, "does not start") ||
                        device->fastest_float != OW_PRECISION_BF16);
            skip();
        }
    }
}

// An argument such as "batches*" picks tests by name.
int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(batches_agree_with_ref, open_device, close_device),
        cmocka_unit_test_setup_teardown(says_what_it_does_not_support, open_device, close_device),
        cmocka_unit_test_setup_teardown(auto_takes_it_for_short_plain_records_where_it_repeats, open_device,
                                        close_device),
        cmocka_unit_test(the_frontend_accepts_the_graphs),
        cmocka_unit_test_setup_teardown(cudnn_itself_agrees_with_ref, open_device, close_device),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
