// Times causal attention over one record, forward and backward, and prints the best of several runs as a JSON line.
#include "op_timing.h"

#include <stdio.h>

enum { OPERANDS = OW_ATTN_BACK_V + 1 };

typedef struct {
    const char *backend;
    int32_t tokens, heads, kv_heads, head_size, threads;
} settings;

static bool read_settings(int count, char **words, settings *s) {
    if (count != 7)
        return false;
    s->backend = words[1];
    return (strcmp(s->backend, "math") == 0 || strcmp(s->backend, "flash") == 0) &&
           read_count(words[2], 1L << 24, &s->tokens) && read_count(words[3], 1024, &s->heads) &&
           read_count(words[4], 1024, &s->kv_heads) && read_count(words[5], 4096, &s->head_size) &&
           read_count(words[6], 1024, &s->threads) && s->heads % s->kv_heads == 0;
}

// An operand of the backward operation.
static ow_status make_operand(const settings *s, int operand, ow_tensor *tensor, ow_error *error) {
    bool by_key = operand == OW_ATTN_BACK_K || operand == OW_ATTN_BACK_V || operand == OW_ATTN_BACK_DK ||
                  operand == OW_ATTN_BACK_DV;
    int32_t cols = operand == OW_ATTN_BACK_LSE ? s->heads : s->head_size * (by_key ? s->kv_heads : s->heads);
    return random_tensor(operand, s->tokens, cols, tensor, error);
}

static ow_status measure(const settings *s, const ow_executor *executor, const ow_tensor *operands, ow_error *error) {
    ow_segment segment = {.rows = s->tokens, .keys = s->tokens, .parent = -1, .causal = true};
    ow_pack pack = {.rows = s->tokens, .segment_count = 1, .segments = &segment};
    ow_op forward = {.kind = OW_OP_ATTENTION, .pack = &pack, .attributes.scale = 1 / sqrtf((float)s->head_size)};
    forward.attributes.attention.backend = strcmp(s->backend, "math") == 0 ? OW_ATTENTION_MATH : OW_ATTENTION_FLASH;
    forward.attributes.attention.head_size = s->head_size;
    ow_op backward = forward;
    backward.kind = OW_OP_ATTENTION_BACK;
    memcpy(backward.operand, operands, OPERANDS * sizeof *operands);
    // The forward operands are the backward ones from O on.
    memcpy(forward.operand, operands + OW_ATTN_BACK_O, (OPERANDS - OW_ATTN_BACK_O) * sizeof *operands);
    double forward_seconds, backward_seconds;
    OW_TRY(time_op(executor, &forward, &forward_seconds, error));
    OW_TRY(time_op(executor, &backward, &backward_seconds, error));
    double flops = ow_op_flops(&forward, s->tokens) + ow_op_flops(&backward, s->tokens);
    printf("{\"backend\": \"%s\", \"isa\": \"%s\", \"tokens\": %d, \"heads\": %d, \"kv_heads\": %d, \"head_size\": %d, "
           "\"threads\": %d, \"forward_seconds\": %.6g, \"backward_seconds\": %.6g, \"gflops\": %.1f}\n",
           s->backend, executor->name, s->tokens, s->heads, s->kv_heads, s->head_size, s->threads, forward_seconds,
           backward_seconds, 1e-9 * flops / (forward_seconds + backward_seconds));
    return OW_OK;
}

int main(int count, char **words) {
    settings s;
    if (!read_settings(count, words, &s)) {
        fprintf(stderr, "usage: %s math|flash TOKENS HEADS KV_HEADS HEAD_SIZE THREADS\nKV_HEADS must divide HEADS.\n",
                words[0]);
        return 2;
    }
    ow_error error;
    ow_executor *executor = NULL;
    ow_tensor operands[OPERANDS] = {{0}};
    ow_status status = ow_cpu_executor_open(NULL, s.threads, &executor, &error);
    for (int i = 0; i < OPERANDS && status == OW_OK; i++)
        status = make_operand(&s, i, &operands[i], &error);
    if (status == OW_OK)
        status = measure(&s, executor, operands, &error);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    free_tensors(operands, OPERANDS);
    if (executor)
        executor->close(executor);
    return status == OW_OK ? 0 : 1;
}
