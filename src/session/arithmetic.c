#include "session/arithmetic.h"

#include "graph/rewrite.h"
#include "graph/tiling.h"
#include "model/training_marks.h"
#include "selftest/self_test.h"
#include "selftest/shared_launches.h"

static const struct {
    const char *name, *merit;
} backends[OW_ATTENTION_COUNT] = {
    [OW_ATTENTION_MATH] = {"math", "no tiled back end can be used"},
    [OW_ATTENTION_FLASH] = {"flash", "tiled, with memory linear in length"},
    [OW_ATTENTION_CUDNN] = {"cudnn", "NVIDIA's own, since flash cannot be used"},
};

// `auto` takes the first that runs and passes. cuDNN's backward does not repeat on some cards, and on others takes
// memory quadratic in length, so ours comes before it: but see ow_suit_attention_to_job.
static const ow_attention preferred[] = {OW_ATTENTION_FLASH, OW_ATTENTION_CUDNN, OW_ATTENTION_MATH};

enum { LONGEST_IMAGE_FOR_CUDNN = 8192 }; // in rows: one of 1,024 pixels, with its caption, has over 4,096

const char *ow_attention_name(ow_attention backend) {
    return backends[backend].name;
}

// The CPU's kernels are covered by the tests, on every instruction set. A card and its driver may be any.
static bool needs_testing(const ow_device *device) {
    return ow_has_own_memory(device) && !device->data_sheet;
}

static void use_attention(ow_session *session, bool nested, ow_attention backend) {
    const bool in_bf16 = session->precision == OW_PRECISION_BF16 || ow_holds_bf16(session->device, session->precision);
    session->attention = backend;
    ow_graph_set_arithmetic(&session->model->graph, session->precision, in_bf16 ? OW_PRECISION_BF16 : OW_PRECISION_F32,
                            backend, nested);
}

static ow_status try_attention(ow_session *session, bool nested, ow_attention backend, ow_verdict *verdict,
                               ow_error *error) {
    const ow_graph *graph = &session->model->graph;
    use_attention(session, nested, backend);
    *verdict = (ow_verdict){.ok = true, .repeats = true};
    for (const ow_node *node = graph->nodes; verdict->ok && node < graph->nodes + graph->node_count; node++) {
        if (node->kind != OW_OP_ATTENTION)
            continue;
        verdict->refusal = ow_node_refusal(session->device, graph, node);
        verdict->ok = !verdict->refusal;
        if (verdict->ok && needs_testing(session->device) && ow_is_first_of_its_kind(graph, node))
            OW_TRY(ow_test_attention(session->device, graph, node, ow_options_train(session->options), verdict, error));
    }
    return OW_OK;
}

// A small case can repeat by chance, and cuDNN promises it only on some cards.
static void warn_unless_it_repeats(const ow_session *session, const ow_verdict *verdict) {
    if (!verdict->repeats || (session->attention == OW_ATTENTION_CUDNN && !session->device->suits_cudnn))
        ow_warn(session->report, "%s attention %s repeat bit for bit%s", backends[session->attention].name,
                verdict->repeats ? "may not" : "does not",
                verdict->repeats ? " on sm_8x and sm_12x cards, where it has no deterministic backward"
                                 : " here, so neither will this run");
}

static void tell_why_left_out(const ow_session *session, ow_attention backend, ow_status status,
                              const ow_verdict *verdict, const ow_error *error) {
    if (status != OW_OK)
        ow_warn(session->report, "%s attention is left out: %s", backends[backend].name, error->message);
    else if (!verdict->refusal)
        ow_warn(session->report,
                "%s attention is left out: it failed its self-test, with a relative error of %.1e; "
                "please report what `oneway doctor` prints",
                backends[backend].name, verdict->error);
    else if (needs_testing(session->device))
        ow_note(session->report, "%s attention is left out: %s", backends[backend].name, verdict->refusal);
}

static ow_status choose_attention(ow_session *session, bool nested, ow_error *error) {
    for (size_t i = 0; i < OW_COUNT(preferred); i++) {
        const ow_attention backend = preferred[i];
        ow_verdict verdict;
        const ow_status status = try_attention(session, nested, backend, &verdict, error);
        if (status == OW_OK && verdict.ok) {
            session->attention_reason = backends[backend].merit;
            warn_unless_it_repeats(session, &verdict);
            return OW_OK;
        }
        tell_why_left_out(session, backend, status, &verdict, error);
    }
    return ow_refuse(error, "no attention back end works on this device; use --device cpu");
}

static ow_status obey_attention(ow_session *session, bool nested, ow_attention backend, ow_error *error) {
    ow_verdict verdict;
    OW_TRY(try_attention(session, nested, backend, &verdict, error));
    if (verdict.refusal)
        return ow_refuse(error, "--attention %s: %s; use --attention auto", backends[backend].name, verdict.refusal);
    if (!verdict.ok)
        return ow_refuse(error,
                         "--attention %s failed its self-test, with a relative error of %.1e; use --attention "
                         "auto, and please report what `oneway doctor` prints",
                         backends[backend].name, verdict.error);
    warn_unless_it_repeats(session, &verdict);
    return OW_OK;
}

static ow_precision usual_precision(const ow_session *session) {
    const ow_precision fastest = session->device->fastest_float;
    if (fastest == OW_PRECISION_F32 || !json_is_true(json_object_get(session->model->config, OW_NEEDS_F32_PRODUCTS)))
        return fastest;
    ow_note(session->report,
            "computing in f32, since rounding to %s would undo part of this model's fine-tuning; "
            "--precision %s is faster",
            ow_precision_name(fastest), ow_precision_name(fastest));
    return OW_PRECISION_F32;
}

ow_status ow_choose_arithmetic(ow_session *session, bool nested, ow_error *error) {
    const ow_options *options = session->options;
    const ow_graph *graph = &session->model->graph;
    session->precision =
        options->precision == OW_AUTO ? usual_precision(session) : (ow_precision)(options->precision - 1);
    use_attention(session, nested, OW_ATTENTION_MATH);
    const char *refusal = ow_node_refusal(session->device, graph, ow_graph_head(graph));
    if (refusal)
        return ow_refuse(error, "--precision %s: %s", ow_precision_name(session->precision), refusal);
    return options->attention == OW_AUTO
               ? choose_attention(session, nested, error)
               : obey_attention(session, nested, (ow_attention)(options->attention - 1), error);
}

// cuDNN takes whole records alone, with a workspace that is quadratic in their length, and its packs are not tiled.
static bool job_suits_cudnn(const ow_session *session) {
    const ow_graph *graph = &session->model->graph;
    const ow_job *job = &session->job;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_ATTENTION &&
            (!node->attributes.attention.plain || node->attributes.precision != OW_PRECISION_BF16))
            return false;
    const bool is_short = ow_graph_can_be_tiled(graph) ? job->bounds.pack_rows <= session->device->tile_rows
                                                       : job->bounds.pack_keys <= LONGEST_IMAGE_FOR_CUDNN;
    return is_short && job->decoding.packs == 0;
}

void ow_suit_attention_to_job(ow_session *session) {
    if (session->options->attention != OW_AUTO || session->attention != OW_ATTENTION_FLASH ||
        !session->device->suits_cudnn || !job_suits_cudnn(session))
        return;
    ow_verdict verdict;
    ow_error error;
    const ow_status status = try_attention(session, false, OW_ATTENTION_CUDNN, &verdict, &error);
    if (status == OW_OK && verdict.ok && verdict.repeats) {
        session->attention_reason = "NVIDIA's own, for this card's newest tensor instructions";
        ow_note(session->report,
                "taking cudnn attention for its speed; --attention flash needs less of the GPU's memory");
        return;
    }
    if (status == OW_OK && verdict.ok)
        ow_note(session->report, "cudnn attention is left out: it does not repeat bit for bit");
    else
        tell_why_left_out(session, OW_ATTENTION_CUDNN, status, &verdict, &error);
    use_attention(session, false, OW_ATTENTION_FLASH);
}

// The back end has passed ow_test_attention, whose operands have one dtype, and which does not decode.
static bool was_tested(const ow_device *device, const ow_graph *graph, const ow_node *node) {
    const ow_dtype usual = ow_holds_bf16(device, node->attributes.precision) ? OW_BF16 : OW_F32;
    bool tested = ow_attends(node->kind) && !node->attributes.decodes;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        tested &= !ow_may_be_bf16(node->kind, i) || graph->values[node->operand[i]].dtype == usual;
    return tested;
}

ow_status ow_test_operations(const ow_session *session, ow_error *error) {
    if (!needs_testing(session->device))
        return OW_OK;
    OW_SCOPED(ow_graph_free) ow_graph graph = {0};
    ow_job_graph(&session->job, NULL, &graph);
    if (graph.failed)
        return ow_graph_status(&graph, error);
    for (const ow_node *node = graph.nodes; node < graph.nodes + graph.node_count; node++) {
        if (was_tested(session->device, &graph, node) || !ow_is_first_of_its_kind(&graph, node))
            continue;
        ow_verdict verdict;
        OW_TRY(ow_test_node(session->device, &graph, node, &verdict, error));
        if (!verdict.ok)
            return ow_refuse(error,
                             "the GPU's %s failed its self-test (%s); use %s, and please report what "
                             "`oneway doctor` prints",
                             ow_op_signature_of(node->kind)->name,
                             verdict.refusal ? verdict.refusal : "its result differs from the CPU's",
                             ow_attends(node->kind) ? "another --attention" : "--device cpu");
        if (!verdict.repeats)
            ow_warn(session->report, "the GPU's %s does not repeat bit for bit, so neither will this run",
                    ow_op_signature_of(node->kind)->name);
    }
    const char *differing;
    OW_TRY(ow_test_shared_launches(session->device, session->precision, &differing, error));
    if (differing)
        return ow_refuse(error,
                         "the GPU's shared launch of %s failed its self-test; use --device cpu, and please report "
                         "what `oneway doctor` prints",
                         differing);
    return OW_OK;
}
