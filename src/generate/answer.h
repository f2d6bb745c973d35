// From a conversation to the model's answer: for `generate`, and for a run's samples.
#pragma once

#include "data/prompt.h"
#include "generate/decoder.h"
#include "session/pretrained.h"

typedef struct {
    ow_session *session;
    ow_tokenizer *tokenizer;
    ow_chat_options chat;
    bool converses;      // there is a template, and it is used
    int32_t end_of_turn; // the special token with which the template ends an answer, or -1
    ow_decoder decoder;
    ow_sampler sampler;
    bool streams; // the text is sent as output, as it grows

    ow_tokens prompt;
    // The latest answer. The token that ended it is among the ids, and not in the text, which is UTF-8.
    int32_t *ids, count;
    enum { OW_ANSWER_ENDED, OW_ANSWER_CUT, OW_ANSWER_NOT_FINITE } outcome;
    double seconds; // from its first token to its last
    ow_text text;
    ow_text pending; // the start of a character that spans tokens
} ow_answerer;

// Its sampler is greedy, until its fields are set. It must be closed whatever this returns.
ow_status ow_answerer_open(ow_session *session, const ow_pretrained *pretrained, ow_answerer *answerer,
                           ow_error *error);
// Appends a turn to a list of messages. The text is UTF-8.
ow_status ow_add_turn(json_t *messages, const char *role, const char *text, size_t length, ow_error *error);
// Appends the user's. The first of a conversation gets the images of --image.
ow_status ow_add_question(const ow_answerer *answerer, json_t *messages, const char *text, ow_error *error);
// Makes the messages the prompt.
ow_status ow_answerer_encode(ow_answerer *answerer, const json_t *messages, ow_error *error);
// The same for a single turn. `label` is what messages call it. One that leaves no room for an answer is refused.
ow_status ow_answerer_ask(ow_answerer *answerer, const char *label, const char *text, ow_error *error);
// Before ow_session_plan: makes room for a prompt and its answer, which have up to `capacity` tokens together.
ow_status ow_answerer_reserve(ow_answerer *answerer, int32_t capacity, int32_t longest_prompt, ow_error *error);
// The seed of a prompt's draws. So a prompt gets the same answer alone as in a file, and a file's draws are
// independent.
uint64_t ow_prompt_seed(uint64_t seed, const int32_t *ids, int32_t count);
bool ow_ends_answer(const ow_answerer *answerer, int32_t token);
// Answers the prompt with at most `limit` tokens, or as many as there is room for. If the prompt goes on from the last
// one and its answer, the cache is kept; so reset the decoder when the weights change.
ow_status ow_answer(ow_answerer *answerer, int64_t limit, ow_error *error);
void ow_answerer_close(ow_answerer *answerer);
