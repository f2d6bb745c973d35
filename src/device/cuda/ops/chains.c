// Puts adjacent operations into chains: see kernels/chains.h.
#include "device/cuda/kernels/chains.h"
#include "device/cuda/ops/rows.h"

enum { NORM, MAP, CACHE, LINKS };

// The operations of each chain, or NULL.
typedef struct {
    const ow_op *links[OW_MOST_CHAINS][LINKS];
    int count;
    bool turns, scales;
} chain_plan;

// LINKS if it can be in no chain.
static int link_of(const ow_op *op) {
    switch (op->kind) {
    case OW_OP_RMSNORM:
        return NORM;
    case OW_OP_ROPE:
    case OW_OP_MODULATE:
    case OW_OP_SCALE_ROWS:
        return MAP;
    case OW_OP_CACHE_WRITE:
        return CACHE;
    default:
        return LINKS;
    }
}

static const ow_op *first_of(const ow_op *const links[LINKS]) {
    return links[NORM] ? links[NORM] : links[MAP] ? links[MAP] : links[CACHE];
}

static const ow_op *last_of(const ow_op *const links[LINKS]) {
    return links[CACHE] ? links[CACHE] : links[MAP] ? links[MAP] : links[NORM];
}

// Whether it takes the chain's result, and meets the chain's other operands only where one thread has both.
static bool continues(const ow_op *const links[LINKS], const ow_op *next) {
    const ow_op *last = last_of(links);
    if (link_of(next) <= link_of(last) || next->add ||
        !ow_same_tensor(&next->operand[OW_INPUT], &last->operand[OW_OUTPUT]))
        return false;
    if (next->kind == OW_OP_ROPE && next->attributes.rope.head_size != ow_norm_group(last))
        return false;
    ow_op rest = *next;
    rest.operand[OW_INPUT] = (ow_tensor){0};
    if (link_of(next) == MAP && ow_same_tensor(&next->operand[OW_OUTPUT], &next->operand[OW_INPUT]))
        rest.operand[OW_OUTPUT] = (ow_tensor){0};
    return ow_op_is_independent(first_of(links), 1, &rest) && ow_op_is_independent(last, 1, &rest);
}

static bool is_independent(const ow_op *const links[LINKS], const ow_op *next) {
    for (int link = 0; link < LINKS; link++)
        if (links[link] && !ow_op_is_independent(links[link], 1, next))
            return false;
    return true;
}

// False if it cannot be in this launch.
static bool add_to_plan(chain_plan *plan, const ow_op *next) {
    const int link = link_of(next);
    int chosen = plan->count;
    for (int c = 0; link < LINKS && c < plan->count; c++) {
        if (chosen == plan->count && continues(plan->links[c], next))
            chosen = c;
        else if (!is_independent(plan->links[c], next))
            return false;
    }
    plan->turns |= next->kind == OW_OP_ROPE;
    plan->scales |= link == MAP && next->kind != OW_OP_ROPE;
    if (link == LINKS || chosen == OW_MOST_CHAINS || (plan->turns && plan->scales))
        return false;
    plan->links[chosen][link] = next;
    plan->count += chosen == plan->count;
    return true;
}

static chain_plan plan_of(const ow_op *ops, int count) {
    chain_plan plan = {0};
    for (int i = 0; i < count; i++)
        add_to_plan(&plan, &ops[i]);
    return plan;
}

static bool joins(const ow_cuda *cuda, const ow_op *held, int count, const ow_op *next) {
    (void)cuda;
    chain_plan plan = plan_of(held, count);
    return next->pack == held->pack && add_to_plan(&plan, next);
}

// Adds the bytes that it moves to *bytes.
static ow_chain chain_of(const ow_op *const links[LINKS], uint64_t *bytes) {
    const ow_op *norm = links[NORM], *map = links[MAP];
    ow_chain chain = {.x = first_of(links)->operand[OW_INPUT]};
    int32_t width = 0;
    *bytes += ow_tensor_bytes(&chain.x);
    if (map) {
        chain.map.kind = map->kind;
        chain.map.add = ow_op_adds(map, OW_OUTPUT);
        chain.map.attributes = map->attributes;
        memcpy(chain.map.operand, map->operand, sizeof chain.map.operand);
        width = map->kind == OW_OP_ROPE ? map->attributes.rope.head_size : 0;
        *bytes += ow_op_bytes(map) - ow_tensor_bytes(&map->operand[OW_INPUT]);
    }
    if (norm) {
        chain.norm.y = norm->operand[OW_NORM_Y];
        chain.norm.weight = norm->operand[OW_NORM_W];
        chain.norm.epsilon = norm->attributes.norm.epsilon;
        chain.norm.weight_offset = norm->attributes.norm.weight_offset;
        chain.norm.centered = norm->attributes.norm.centered;
        if (map && ow_same_tensor(&chain.norm.y, &map->operand[OW_OUTPUT]))
            chain.norm.y.cols = 0;
        width = ow_norm_group(norm);
        *bytes += ow_tensor_bytes(&chain.norm.y) + ow_tensor_bytes(&chain.norm.weight);
    }
    if (links[CACHE]) {
        chain.cache = links[CACHE]->operand[OW_OUTPUT];
        *bytes += (uint64_t)chain.x.rows * ow_row_bytes(chain.cache.dtype, chain.cache.cols);
    }
    chain.teams = ow_teams_of(&chain.x, width);
    return chain;
}

// Each chain has room for a norm's weights and for a bias, should they need widening.
static size_t workspace_bytes(ow_cuda *cuda, const ow_op *op, const ow_pack_bounds *bounds) {
    (void)cuda, (void)bounds;
    const int32_t cols = op->kind == OW_OP_RMSNORM      ? op->operand[OW_NORM_W].cols
                         : op->kind == OW_OP_SCALE_ROWS ? op->operand[OW_SCALE_BIAS].cols
                                                        : 0;
    return ow_dense_bytes(OW_F32, 1, cols) * 2 * OW_MOST_CHAINS;
}

static char *make_plain(ow_cuda *cuda, ow_tensor *row, char *room) {
    *row = ow_as_plain_floats(cuda, *row, room);
    return room + ow_dense_bytes(OW_F32, 1, row->cols);
}

static void run_together(ow_cuda *cuda, const ow_op *ops, int count, void *workspace) {
    const chain_plan plan = plan_of(ops, count);
    ow_chain_arguments arguments = {ops->pack ? ow_cuda_pack(cuda, ops) : (ow_pack){0}, plan.count};
    int64_t blocks = 0;
    uint64_t bytes = 0;
    for (int c = 0; c < plan.count; c++) {
        ow_chain *chain = &arguments.chains[c];
        *chain = chain_of(plan.links[c], &bytes);
        workspace = make_plain(cuda, &chain->norm.weight, workspace);
        if (chain->map.kind == OW_OP_SCALE_ROWS)
            workspace = make_plain(cuda, &chain->map.operand[OW_SCALE_BIAS], workspace);
        chain->first_block = (int32_t)blocks;
        blocks += ow_team_blocks(&chain->teams);
    }
    ow_cuda_launch(cuda, plan.scales ? "ow_scaling_chains" : "ow_rope_chains", ow_team_grid(blocks), &arguments,
                   (ow_cuda_cost){bytes});
}

#define IN_CHAINS(name)                        \
    const ow_cuda_operation ow_cuda_##name = { \
        .workspace_bytes = workspace_bytes, .joins = joins, .run_together = run_together};

IN_CHAINS(rmsnorm)
IN_CHAINS(rope)
IN_CHAINS(modulate)
IN_CHAINS(scale_rows)
IN_CHAINS(cache_write)
