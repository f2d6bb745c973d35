#include "data/chat/message.h"

#include "base/numbers.h"
#include "data/chat/tool_calls.h"
#include "data/form/values.h"

#include <math.h>
#include <string.h>

const char *const ow_reasoning_keys[OW_REASONING_KEYS] = {"reasoning_content", "thinking", "reasoning"};

enum { UNMARKED = -1 };

// The keys that say whether a turn is learnt, and the value by which each says that it is not.
static const struct {
    const char *key;
    double untrained;
    bool trains_any_role;
} training_marks[] = {
    {"weight", 0},      {"loss", 0},           {"loss_scale", 0},      {"loss_mask", 0},         {"step_loss_mask", 0},
    {"train", 0, true}, {"training", 0, true}, {"trainable", 0, true}, {"loss_weight", 0, true}, {"mask", 1},
    {"masked", 1}};

// Any other key that has one of these words may be such a mark, but its name does not say so for sure.
static const struct {
    const char *word;
    double untrained;
} marking_words[] = {{"loss", 0}, {"train", 0}, {"learn", 0},  {"weight", 0}, {"no_loss", 1},
                     {"mask", 1}, {"skip", 1},  {"ignore", 1}, {"exclude", 1}};

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

bool ow_message_is_from(const json_t *message, const char *role) {
    return is_text(json_object_get(message, "role"), role);
}

bool ow_message_is_trained(const json_t *message) {
    const json_t *weight = json_object_get(message, "weight");
    return !weight || json_number_value(weight) != 0;
}

bool ow_message_has_reasoning(const json_t *message) {
    return json_object_get(message, ow_reasoning_keys[0]) != NULL;
}

static bool has_text(const json_t *message) {
    return ow_slice_trim(ow_slice_of_json(json_object_get(message, "content"))).length > 0 ||
           ow_message_has_reasoning(message);
}

bool ow_message_is_empty(const json_t *message) {
    return !has_text(message) && !json_object_get(message, "tool_calls");
}

// Takes over `value`, which is NULL if memory ran out.
static ow_status set(json_t *object, const char *key, json_t *value, ow_error *error) {
    return json_object_set_new_nocheck(object, key, value) == 0 ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_set_reasoning(json_t *message, json_t *reasoning, ow_error *error) {
    ow_status status = reasoning ? OW_OK : ow_out_of_memory(error);
    for (size_t i = 0;
         status == OW_OK && ow_slice_trim(ow_slice_of_json(reasoning)).length > 0 && i < OW_REASONING_KEYS; i++)
        status = set(message, ow_reasoning_keys[i], json_incref(reasoning), error);
    json_decref(reasoning);
    return status;
}

// ---- Marks ----

static bool may_be_unknown_mark(const char *key, const json_t *value) {
    for (size_t i = 0; i < OW_COUNT(training_marks); i++)
        if (strcmp(key, training_marks[i].key) == 0)
            return false;
    const ow_slice name = ow_slice_of_string(key);
    bool found = json_is_false(value) && ow_slice_spells(name, "label");
    for (size_t at = 0; at < name.length; at++)
        for (size_t i = 0; i < OW_COUNT(marking_words); i++) {
            const char *word = marking_words[i].word;
            found |= ow_slice_spells(ow_slice_part(name, at, at + strlen(word)), word) &&
                     ow_number_of(value) == marking_words[i].untrained;
        }
    return found;
}

static ow_status refuse_unknown_marks(json_t *message, ow_error *error) {
    for (void *at = json_object_iter(message); at; at = json_object_iter_next(message, at))
        if (may_be_unknown_mark(json_object_iter_key(at), json_object_iter_value(at)))
            return ow_refuse(error,
                             "its \"%.40s\" may mean that it is not to be learnt; say that with \"weight\": 0, "
                             "and remove the key",
                             json_object_iter_key(at));
    return OW_OK;
}

// Of a message or a part. *mark becomes 1 or 0 if it has one, and they must all agree.
static ow_status read_marks(const json_t *object, bool may_be_trained, int *mark, ow_error *error) {
    if (!ow_is_empty(json_object_get(object, "train_detail")) ||
        !ow_is_empty(json_object_get(object, "training_detail")))
        return ow_refuse(error,
                         "its \"train_detail\" trains only a part of it, but a message is trained whole or not at "
                         "all; give such records as \"segments\"");
    for (size_t i = 0; i < OW_COUNT(training_marks); i++) {
        const json_t *value = json_object_get(object, training_marks[i].key);
        const double number = ow_number_of(value);
        if (!value || json_is_null(value))
            continue;
        if (number != 0 && number != 1)
            return ow_refuse(error, "its \"%s\" must be 0 or 1, or true or false", training_marks[i].key);
        const int own = number != training_marks[i].untrained;
        if (own && training_marks[i].trains_any_role && !may_be_trained)
            return ow_refuse(error,
                             "its \"%s\" is true, but only the assistant's messages are trained; remove that, or "
                             "give --train-on all",
                             training_marks[i].key);
        if (*mark != UNMARKED && *mark != own)
            return ow_refuse(error, "its \"%s\" disagrees with another of its marks of what is trained",
                             training_marks[i].key);
        *mark = own;
    }
    return OW_OK;
}

// ---- Content ----

typedef struct {
    json_t *message, *messages;
    bool may_be_trained;
    int mark;       // the message's own
    int parts_mark; // what its parts have had so far
    bool has_results, takes_images;
    size_t images, listed_images; // among its parts so far, and in a list beside them
    ow_text content, reasoning;
} reading;

static bool has_type(const json_t *part, const char *type) {
    return is_text(json_object_get(part, "type"), type);
}

static bool is_reasoning(const json_t *part) {
    return has_type(part, "reasoning") || has_type(part, "thinking") || has_type(part, "reasoning_text");
}

// A string, a part or a list of parts, as the other functions here take them; not data that serves as text.
static bool is_parts(const json_t *value) {
    const json_t *first = json_is_array(value) ? json_array_get(value, 0) : value;
    return (json_is_string(json_object_get(first, "text")) && json_is_string(json_object_get(first, "type"))) ||
           (has_type(first, "text") && json_is_string(json_object_get(first, "value")));
}

static ow_status read_parts(reading *self, const json_t *parts, ow_text *into, ow_error *error);

// Anthropic's form has a tool's result inside the user's message.
static ow_status add_result(reading *self, const json_t *part, ow_error *error) {
    json_t *content = json_object_get(part, "content");
    json_auto_t *result =
        json_pack("{s:s, s:O*, s:o}", "role", "tool", "tool_call_id", json_object_get(part, "tool_use_id"), "content",
                  content ? json_incref(content) : json_string(""));
    self->has_results = true;
    return result ? ow_add_message(result, (ow_message_options){0}, self->messages, 0, error) : ow_out_of_memory(error);
}

static ow_status add_call(reading *self, const json_t *part, ow_error *error) {
    json_auto_t *call = json_pack("{s:O*, s:O*, s:O*}", "id", json_object_get(part, "id"), "name",
                                  json_object_get(part, "name"), "arguments", json_object_get(part, "input"));
    return call ? ow_add_tool_calls(self->message, call, error) : ow_out_of_memory(error);
}

// In a table, every part has the keys of all its fellows.
static bool is_image(const json_t *part) {
    const json_t *type = json_object_get(part, "type");
    if (json_is_string(type))
        return is_text(type, "image") || is_text(type, "image_url") || is_text(type, "input_image");
    return !ow_is_empty(json_object_get(part, "image")) || !ow_is_empty(json_object_get(part, "image_url"));
}

// The part is its own source, whether or not it names an image.
static ow_status add_image(reading *self, const json_t *part, ow_text *into, ow_error *error) {
    if (!json_object_get(self->message, "images"))
        OW_TRY(set(self->message, "images", json_array(), error));
    json_t *sources = json_object_get(self->message, "images");
    ow_text_add(into, OW_IMAGE_PLACE);
    if (self->images++ < self->listed_images)
        return OW_OK;
    return json_array_append(sources, (json_t *)part) == 0 ? OW_OK : ow_out_of_memory(error);
}

static ow_status read_part(reading *self, const json_t *part, ow_text *into, ow_error *error) {
    static const char *const keys[] = {"text", "thinking", "reasoning", "content", "value"};
    if (has_type(part, "tool_result"))
        return add_result(self, part, error);
    if (self->takes_images && is_image(part))
        return add_image(self, part, into, error);
    int mark = UNMARKED;
    OW_TRY(read_marks(part, self->may_be_trained, &mark, error));
    const json_t *type = json_object_get(part, "type"), *text = json_is_string(part) ? part : NULL;
    for (size_t i = 0; ow_is_empty(text) && i < OW_COUNT(keys); i++)
        if (json_object_get(part, keys[i]) && !json_is_null(json_object_get(part, keys[i])))
            text = json_object_get(part, keys[i]);
    if (text && !json_is_string(text) && is_reasoning(part))
        return read_parts(self, text, &self->reasoning, error);
    mark = mark == UNMARKED ? self->mark != 0 : mark;
    if (self->may_be_trained && self->parts_mark != UNMARKED && self->parts_mark != mark)
        return ow_refuse(error,
                         "only some of its parts are marked to be trained, but a message is trained whole or not "
                         "at all; give such records as \"segments\"");
    self->parts_mark = mark;
    if (has_type(part, "tool_use"))
        return add_call(self, part, error);
    if (has_type(part, "tool_call") && json_object_get(part, "value")) // LLaMA-Factory's
        return ow_add_tool_calls(self->message, json_object_get(part, "value"), error);
    const bool is_plain = !json_is_string(type) || ow_ends_with(json_string_value(type), "text");
    if (!json_is_string(text) || (!is_plain && !is_reasoning(part)))
        return ow_refuse(error, "its content has a part%s%.30s that is not text; only text%s can be trained on",
                         json_is_string(type) ? " of type " : "", ow_slice_of_json(type).data,
                         self->takes_images ? " and images" : "");
    ow_text_append(is_reasoning(part) ? &self->reasoning : into, json_string_value(text), json_string_length(text));
    return OW_OK;
}

static ow_status read_parts(reading *self, const json_t *parts, ow_text *into, ow_error *error) {
    if (!json_is_array(parts))
        return parts ? read_part(self, parts, into, error) : OW_OK;
    for (size_t i = 0; i < json_array_size(parts); i++)
        OW_TRY(read_part(self, json_array_get(parts, i), into, error));
    return OW_OK;
}

static json_t *string_of(const ow_text *text) {
    return text->failed ? NULL : json_stringn_nocheck(ow_slice_of_text(text).data, text->length);
}

// A tool's result may be any JSON. So may any other content, but for a list, which is of parts.
static bool is_data(const json_t *message, const json_t *content) {
    const bool is_result = ow_message_is_from(message, "tool") || ow_message_is_from(message, "ipython") ||
                           ow_message_is_from(message, "function");
    const json_t *first = json_array_get(content, 0);
    return content && !json_is_string(content) && !is_parts(content) && !has_type(first, "image") &&
           (is_result || !json_is_array(content));
}

static ow_status read_content(reading *self, ow_message_options options, ow_error *error) {
    json_t *message = self->message;
    if (is_data(message, json_object_get(message, "content")))
        OW_TRY(set(message, "content", ow_json_as_text(json_object_get(message, "content")), error));
    for (size_t i = 0; i < OW_REASONING_KEYS && ow_message_is_from(message, "assistant"); i++) {
        const json_t *reasoning = json_object_get(message, ow_reasoning_keys[i]);
        if (self->reasoning.length == 0 && !ow_is_empty(reasoning) && !json_is_true(reasoning) &&
            !options.drops_reasoning)
            OW_TRY(read_parts(self, reasoning, &self->reasoning, error));
        json_object_del(message, ow_reasoning_keys[i]);
    }
    const json_t *content = json_object_get(message, "content");
    if (!content && !json_object_get(message, "tool_calls") && self->reasoning.length == 0)
        return ow_refuse(error, "its \"content\" is missing or null; fill it in, or remove the message");
    if (!json_is_string(content) || (self->parts_mark != UNMARKED && !ow_is_empty(content))) {
        OW_TRY(read_parts(self, content, &self->content, error));
        OW_TRY(set(message, "content", string_of(&self->content), error));
    }
    if (self->reasoning.length > 0 && !options.drops_reasoning)
        OW_TRY(ow_set_reasoning(message, string_of(&self->reasoning), error));
    if (self->reasoning.failed)
        return ow_out_of_memory(error);
    if (self->parts_mark == 0 || self->mark != UNMARKED)
        return set(message, "weight", json_integer(self->parts_mark == UNMARKED ? self->mark : self->parts_mark),
                   error);
    return OW_OK;
}

// ---- The message ----

static void remove_empty_keys(json_t *message) {
    for (void *at = json_object_iter(message), *next; at; at = next) {
        next = json_object_iter_next(message, at);
        const json_t *value = json_object_iter_value(at);
        const char *key = json_object_iter_key(at);
        if (json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0 && strcmp(key, "content") != 0))
            json_object_del(message, key);
    }
}

static ow_status move_key(json_t *message, const char *from, const char *to, ow_error *error) {
    json_t *value = json_object_get(message, from);
    if (!value || json_object_get(message, to))
        return OW_OK;
    OW_TRY(set(message, to, json_incref(value), error));
    json_object_del(message, from);
    return OW_OK;
}

// Takes the calls out of message[key], and puts them under "tool_calls".
static ow_status read_calls(json_t *message, const char *key, ow_error *error) {
    json_auto_t *calls = json_incref(json_object_get(message, key));
    if (!calls)
        return OW_OK;
    json_object_del(message, key);
    return ow_add_tool_calls(message, calls, error);
}

// A message may list its images beside its content, as Ollama's do.
static ow_status read_listed_images(json_t *message, ow_error *error) {
    OW_TRY(move_key(message, "image", "images", error));
    json_t *listed = json_object_get(message, "images");
    if (ow_is_empty(listed))
        json_object_del(message, "images");
    else if (!json_is_array(listed))
        return set(message, "images", json_pack("[O]", listed), error);
    return OW_OK;
}

static ow_status read_role_and_calls(json_t *message, bool takes_images, ow_error *error) {
    static const char *const media[] = {"images", "image", "videos", "audios", "audio"};
    remove_empty_keys(message);
    OW_TRY(move_key(message, "from", "role", error));
    OW_TRY(move_key(message, "value", "content", error));
    if (!json_is_string(json_object_get(message, "role")))
        return ow_refuse(error, "it has no \"role\"; a message is {\"role\": \"user\", \"content\": \"...\"}");
    if (takes_images)
        OW_TRY(read_listed_images(message, error));
    for (size_t i = takes_images; i < OW_COUNT(media); i++)
        if (!ow_is_empty(json_object_get(message, media[i])))
            return ow_refuse(error, "it has \"%s\"; only text can be trained on", media[i]);
    if (is_text(json_object_get(message, "channel"), "analysis"))
        return ow_refuse(error, "its \"channel\" makes it reasoning; move its text to \"thinking\" in the answer");
    const char *role = ow_known_role(message);
    const bool is_call = role && strcmp(role, "tool_call") == 0;
    OW_TRY(read_calls(message, "tool_calls", error));
    OW_TRY(read_calls(message, is_call ? "content" : "function_call", error));
    role = is_call ? "assistant" : role;
    return !role || ow_message_is_from(message, role) ? OW_OK : set(message, "role", json_string(role), error);
}

// The first call's mark holds for a run of calls, as in ms-swift.
static ow_status join_turn(json_t *turn, json_t *message, ow_error *error) {
    json_t *calls = json_object_get(turn, "tool_calls"), *more = json_object_get(message, "tool_calls");
    if (ow_message_is_trained(turn) != ow_message_is_trained(message) && (!calls || json_object_get(message, "weight")))
        return ow_refuse(error,
                         "it is one turn with the message before it, but only one of them is marked to be trained");
    if (!calls)
        return set(turn, "tool_calls", json_incref(more), error);
    return json_array_extend(calls, more) == 0 ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_add_message(json_t *message, ow_message_options options, json_t *messages, size_t settled,
                         ow_error *error) {
    OW_TRY(read_role_and_calls(message, options.takes_images, error));
    const bool is_answer = ow_message_is_from(message, "assistant");
    reading self = {message,
                    messages,
                    is_answer || options.train_on_all,
                    UNMARKED,
                    UNMARKED,
                    .takes_images = options.takes_images,
                    .listed_images = json_array_size(json_object_get(message, "images"))};
    OW_TRY(read_marks(message, self.may_be_trained, &self.mark, error));
    OW_TRY(self.may_be_trained ? refuse_unknown_marks(message, error) : OW_OK);
    const ow_status status = read_content(&self, options, error);
    ow_text_free(&self.content);
    ow_text_free(&self.reasoning);
    if (status != OW_OK || (self.has_results && ow_message_is_empty(message)))
        return status;
    json_t *last = json_array_size(messages) > settled ? json_array_get(messages, json_array_size(messages) - 1) : NULL;
    if (is_answer && json_object_get(message, "tool_calls") && !has_text(message) && last != message &&
        ow_message_is_from(last, "assistant"))
        return join_turn(last, message, error);
    return json_array_append(messages, message) == 0 ? OW_OK : ow_out_of_memory(error);
}
