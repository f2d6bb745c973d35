#include "objective/grpo/rollouts.h"

#include "base/numbers.h"

// ---- Memory ----

void *ow_rollouts_claim(ow_rollouts *r, int64_t count, size_t size) {
    r->session->needs.reserved += (uint64_t)count * size;
    return ow_arena_alloc(&r->memory, (size_t)count + 1, size);
}

static bool claim_buffers(ow_rollouts *r, int64_t sequences, int64_t tokens) {
    const ow_pack_bounds *pass = &r->bounds;
    r->items = ow_rollouts_claim(r, sequences, sizeof *r->items);
    r->ids = ow_rollouts_claim(r, tokens, sizeof *r->ids);
    r->draws = ow_rollouts_claim(r, sequences, sizeof *r->draws);
    r->packs = ow_rollouts_claim(r, pass->packs, sizeof *r->packs);
    r->tokens = ow_rollouts_claim(r, pass->rows, sizeof *r->tokens);
    r->positions = ow_rollouts_claim(r, pass->rows, sizeof *r->positions);
    r->records = ow_rollouts_claim(r, pass->rows, sizeof *r->records);
    r->segments = ow_rollouts_claim(r, pass->segments, sizeof *r->segments);
    r->targets = ow_rollouts_claim(r, sequences, sizeof *r->targets);
    return r->items && r->ids && r->draws && r->packs && r->tokens && r->positions && r->records && r->segments &&
           r->targets;
}

// For `sequences` with up to `rows` in all, of which none has over `longest`, in packs of up to `limit` rows.
static ow_pack_bounds bounds_of(int64_t sequences, int64_t rows, int64_t longest, int64_t limit) {
    return (ow_pack_bounds){.packs = rows <= limit ? 1 : sequences,
                            .pack_rows = OW_MIN(OW_MAX(limit, longest), rows),
                            .pack_keys = longest,
                            .rows = rows,
                            .segments = 2 * sequences};
}

// *training gets the bounds for any packing of the rollouts.
static ow_status reserve_decoding(ow_rollouts *r, ow_stream_totals prompts, int64_t longest_prompt, ow_sampler sampler,
                                  ow_pack_bounds *training, ow_error *error) {
    ow_session *session = r->session;
    const ow_options *options = session->options;
    ow_job *job = &session->job;
    const int64_t sequences = prompts.records * r->group_size,
                  new_tokens = OW_MIN(options->max_new_tokens, ow_session_max_length(session) - 1),
                  longest = OW_MIN(longest_prompt + new_tokens, ow_session_max_length(session));
    if ((double)sequences * (double)longest > INT32_MAX)
        return ow_refuse(
            error,
            "an update's completions may have over %d tokens; lower --batch-size, --group-size or --max-new-tokens",
            INT32_MAX);
    const int64_t completed = sequences * new_tokens, prompt_tokens = prompts.tokens * r->group_size,
                  tokens = OW_MIN(prompt_tokens + completed, sequences * longest),
                  prompt_keys = r->shares_prompts ? prompts.tokens : prompt_tokens;
    const bool may_restart = ow_outgrows_rope(&session->model->graph, 1, (int32_t)longest);
    r->bounds = bounds_of(sequences, may_restart ? tokens : OW_MAX(prompt_keys, sequences),
                          may_restart ? longest : longest_prompt, OW_MAX(options->pack_tokens, sequences));
    r->bounds.pack_keys = longest;
    r->bounds.pack_targets = r->bounds.targets = sequences;
    ow_cover_bounds(&job->decoding, &r->bounds);
    job->cache = (ow_cache_size){(int32_t)OW_MAX(job->cache.keys, prompt_keys + completed),
                                 (int32_t)OW_MAX(job->cache.sequences, sequences)};
    *training = bounds_of(sequences, tokens, longest, options->pack_tokens);
    training->targets = completed;
    training->pack_targets = training->pack_repeats = OW_MIN(training->pack_rows, completed);
    training->ancestors = sequences;
    job->draws = OW_MAX(job->draws, r->shares_prompts ? r->group_size : 1);
    r->sampler = sampler;
    return claim_buffers(r, sequences, tokens) ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_rollouts_reserve(const ow_objective *objective, ow_rollouts *r, ow_error *error) {
    ow_session *session = objective->session;
    ow_job *job = &session->job;
    const ow_sampler sampler = {.temperature = 1, .top_p = 1}; // the model's logits are tempered
    *r = (ow_rollouts){session, .group_size = (int32_t)session->options->group_size,
                       .shares_prompts = objective->data->shares_prefixes, .batches = 1};
    job->decoding_passes = OW_MIN(session->options->max_new_tokens, ow_session_max_length(session) - 1);
    OW_TRY(reserve_decoding(r, ow_data_largest_share(objective->data, &job->bounds), job->bounds.pack_keys, sampler,
                            &job->bounds, error));
    return objective->data->dataset ? ow_answerer_open(session, objective->pretrained, &r->speaker, error) : OW_OK;
}

ow_status ow_rollouts_reserve_answers(const ow_objective *objective, const ow_stream *stream, ow_sampler sampler,
                                      ow_rollouts *r, ow_error *error) {
    *r = (ow_rollouts){objective->session, .group_size = 1, .are_answers = true,
                       .batches = ow_stream_update_count(stream)};
    OW_TRY(reserve_decoding(r, *ow_stream_largest_share(stream), ow_stream_bounds(stream)->pack_keys, sampler,
                            &(ow_pack_bounds){0}, error));
    return ow_answerer_open(r->session, objective->pretrained, &r->speaker, error);
}

void ow_rollouts_free(ow_rollouts *r) {
    ow_answerer_close(&r->speaker);
    ow_arena_free(&r->memory);
}

// ---- One pass ----

// What a pass has so far. Its last pack is still open.
typedef struct {
    int32_t packs, rows, segments, targets;
} extent;

static ow_pack *pack_with_room(ow_rollouts *r, extent *used, int32_t rows) {
    if (used->packs == 0 || r->packs[used->packs - 1].rows + rows > r->bounds.pack_rows)
        r->packs[used->packs++] = (ow_pack){.tokens = r->tokens + used->rows,
                                            .positions = r->positions + used->rows,
                                            .records = r->records + used->rows,
                                            .segments = r->segments + used->segments,
                                            .targets = r->targets + used->targets};
    return &r->packs[used->packs - 1];
}

// Adds a segment whose rows are the rollout's tokens that are not cached yet, and asks for the logits after them.
static void feed(ow_rollouts *r, extent *used, ow_rollout *rollout, ow_segment segment) {
    segment.rows = rollout->length - rollout->cached;
    segment.keys = rollout->length - segment.first_position;
    segment.record = (int32_t)(rollout - r->items) - r->first;
    segment.causal = true;
    ow_pack *pack = pack_with_room(r, used, segment.rows);
    segment.first_row = pack->rows;
    for (; rollout->cached < rollout->length; rollout->cached++, used->rows++) {
        r->tokens[used->rows] = rollout->ids[rollout->cached];
        r->positions[used->rows] = rollout->cached;
        r->records[used->rows] = segment.record;
    }
    pack->rows += segment.rows;
    pack->segment_count++;
    pack->target_count++;
    r->segments[used->segments++] = segment;
    rollout->logits_row = used->targets;
    r->targets[used->targets++] = (ow_target){pack->rows - 1, 0, segment.record};
}

static void feed_alone(ow_rollouts *r, extent *used, ow_rollout *rollout) {
    if (ow_outgrows_rope(&r->session->model->graph, rollout->cached, rollout->length))
        rollout->cached = 0;
    feed(r, used, rollout, (ow_segment){.first_key = rollout->first_key, .parent = -1});
}

// The first pass has the prompt. In later ones it is a parent without rows, and all groups fit in one pack.
static void feed_group(ow_rollouts *r, extent *used, ow_rollout *group, const ow_rollout *end) {
    const int32_t prompt = group->prompt_length;
    if (group->cached == 0) {
        feed(r, used, group, (ow_segment){.first_key = group->prompt_key, .parent = -1});
        for (ow_rollout *other = group + 1; other < end; other++) {
            other->cached = prompt;
            other->logits_row = group->logits_row;
        }
        return;
    }
    int32_t parent = -1;
    for (ow_rollout *rollout = group; rollout < end; rollout++) {
        if (rollout->state != OW_ROLLING)
            continue;
        if (parent < 0) {
            ow_pack *pack = pack_with_room(r, used, 0);
            parent = pack->segment_count++;
            r->segments[used->segments++] =
                (ow_segment){pack->rows, 0, group->prompt_key, prompt, .parent = -1, .causal = true};
        }
        feed(r, used, rollout,
             (ow_segment){.first_key = rollout->first_key, .first_position = prompt, .parent = parent});
    }
}

static extent fill_pass(ow_rollouts *r) {
    const int32_t size = r->shares_prompts ? r->group_size : 1;
    extent used = {0};
    for (int32_t i = r->first, end; i < r->end; i = end) {
        end = OW_MIN((i / size + 1) * size, r->end);
        if (r->shares_prompts)
            feed_group(r, &used, r->items + i, r->items + end);
        else if (r->items[i].state == OW_ROLLING)
            feed_alone(r, &used, r->items + i);
    }
    return used;
}

// Gives the cache to as many of the next rollouts as fit. False if there are none.
static bool admit_next(ow_rollouts *r) {
    const ow_cache_size cache = r->session->layout.cache;
    int32_t key = 0, prompt_key = 0;
    for (r->first = r->end; r->end < OW_MIN(r->count, r->first + cache.sequences); r->end++) {
        ow_rollout *rollout = &r->items[r->end];
        const bool brings_prompt = r->end == r->first || r->end % r->group_size == 0;
        const int32_t shared = r->shares_prompts ? rollout->prompt_length : 0;
        rollout->prompt_key = prompt_key = brings_prompt ? key : prompt_key;
        rollout->first_key = key + (brings_prompt ? shared : 0);
        key = rollout->first_key + rollout->longest - shared;
        if (key > cache.keys)
            break;
    }
    return r->end > r->first;
}

// ---- Sampling ----

// Runs a pass, and gives each rollout that goes on its next token.
static ow_status extend(ow_rollouts *r, int32_t packs, ow_error *error) {
    ow_rollout *const first = r->items + r->first, *const end = r->items + r->end;
    int32_t count = 0;
    for (const ow_rollout *rollout = first; rollout < end; rollout++) {
        ow_sampler own = {r->sampler.temperature, r->sampler.top_p, rollout->seed, (uint64_t)rollout->length};
        if (rollout->state == OW_ROLLING)
            r->draws[count++] = ow_next_draw(&own, rollout->logits_row);
    }
    OW_TRY(
        ow_engine_decode(r->session->engine, &(ow_batch){r->packs, packs, .no_dropout = true}, r->draws, count, error));
    const ow_draw *draw = r->draws;
    for (ow_rollout *rollout = first; rollout < end; rollout++) {
        if (rollout->state != OW_ROLLING)
            continue;
        const int32_t token = draw++->token;
        if (token >= 0)
            rollout->ids[rollout->length++] = token;
        rollout->state = token < 0                             ? OW_NOT_FINITE
                         : ow_ends_answer(&r->speaker, token)  ? OW_ENDED
                         : rollout->length == rollout->longest ? OW_CUT_SHORT
                                                               : OW_ROLLING;
    }
    return OW_OK;
}

static void begin(ow_rollouts *r, const ow_update *prompts, int64_t number) {
    const ow_options *options = r->session->options;
    int32_t *ids = r->ids;
    r->count = r->end = 0;
    for (const ow_member *prompt = prompts->members; prompt < prompts->members + prompts->record_count; prompt++) {
        const uint64_t seed = ow_mix(ow_mix((uint64_t)options->seed, (uint64_t)number), (uint64_t)prompt->record);
        const int32_t longest =
            (int32_t)OW_MIN(prompt->length + options->max_new_tokens, ow_session_max_length(r->session));
        for (int64_t place = 0; place < r->group_size; place++, ids += longest) {
            memcpy(ids, prompt->ids, (size_t)prompt->length * sizeof *ids);
            const uint64_t own = r->are_answers ? ow_prompt_seed((uint64_t)options->seed, ids, prompt->length)
                                                : ow_mix(seed, (uint64_t)place);
            r->items[r->count++] = (ow_rollout){ids, prompt->length, prompt->length, longest, OW_ROLLING, own};
        }
    }
}

ow_status ow_roll_out(ow_rollouts *r, const ow_update *prompts, int64_t number, ow_error *error) {
    const ow_session *session = r->session;
    const char *task = r->are_answers ? "answering" : "sampling completions";
    begin(r, prompts, number);
    const int64_t longest = session->options->max_new_tokens, tokens = r->bounds.targets * longest;
    const uint64_t total = (uint64_t)(r->batches * tokens);
    while (admit_next(r)) {
        int64_t done = r->batch * tokens + r->first * longest;
        for (extent used; (used = fill_pass(r)).packs > 0; done += r->end - r->first) {
            ow_progress(session->report, task, (uint64_t)done, total);
            OW_TRY(extend(r, used.packs, error));
        }
    }
    ow_progress(session->report, task, (uint64_t)((r->batch + 1) * tokens), total);
    return OW_OK;
}

void ow_rollout_text(const ow_rollouts *r, const ow_rollout *rollout, int32_t most_tokens, ow_text *text) {
    const int32_t *ids = rollout->ids + rollout->prompt_length;
    const int32_t count = rollout->length - rollout->prompt_length - (rollout->state == OW_ENDED);
    ow_text_truncate(text, 0);
    ow_text_add(text, "");
    for (int32_t i = 0; i < OW_MIN(count, most_tokens); i++)
        ow_decode_next(r->speaker.tokenizer, ids, (size_t)i, text);
}
