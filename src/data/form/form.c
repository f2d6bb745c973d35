#include "data/form/form.h"

#include "base/numbers.h"
#include "data/form/values.h"
#include "data/images/list.h"

#include <string.h>

#define QUALIFIERS (OW_VERDICT_FIELDS | OW_MEDIA_FIELDS)
#define OF_TOKENS                                                                               \
    (OW_HAS(LABELS) | OW_HAS(SHIFT_LABELS) | OW_HAS(ATTENTION_MASK) | OW_HAS(COMPLETION_MASK) | \
     OW_HAS(ASSISTANT_MASKS) | OW_HAS(LOSS_MASK) | OW_HAS(SEQ_LENGTHS) | OW_HAS(POSITION_IDS))
#define OF_PROMPT                                                                                              \
    (OW_HAS(QUESTION) | OW_HAS(INPUT) | OW_HAS(CONTEXT) | OW_HAS(CHOICES) | OW_HAS(HISTORY) | OW_HAS(SYSTEM) | \
     OW_HAS(DOCUMENTS) | OW_HAS(TOOLS) | OW_HAS(TEMPLATE_VARIABLES) | OW_HAS(ENABLE_THINKING))
#define PAIR (OW_HAS(CHOSEN) | OW_HAS(REJECTED))
#define OF_PAIR (OF_PROMPT | OW_HAS(REJECTED_TOOLS))

enum { MAX_COLUMNS_LISTED = 12, MAX_NAME_LISTED = 40 };

// The first that fits wins: data sets often keep a rendered "text" beside the columns that it was made from.
static const struct {
    ow_record_use use;
    ow_form form;
    ow_field_set required, optional;
    bool unanswered; // it fits only if the messages end before the assistant's turn
} forms[] = {
    {OW_EXAMPLES, OW_FORM_TOKENIZED, OW_HAS(INPUT_IDS), OF_TOKENS},
    {OW_EXAMPLES, OW_FORM_MESSAGES, OW_HAS(MESSAGES) | OW_HAS(COMPLETION), OF_PROMPT | OW_HAS(REASONING), true},
    {OW_EXAMPLES, OW_FORM_MESSAGES, OW_HAS(MESSAGES), OF_PROMPT},
    {OW_EXAMPLES, OW_FORM_EXCHANGE, OW_HAS(PROMPT) | OW_HAS(COMPLETION), OF_PROMPT | OW_HAS(REASONING)},
    {OW_EXAMPLES, OW_FORM_SEGMENTS, OW_HAS(SEGMENTS)},
    {OW_EXAMPLES, OW_FORM_TEXT, OW_HAS(TEXT)},

    {OW_PAIRS, OW_FORM_TOKENIZED, OW_HAS(PROMPT_IDS) | OW_HAS(CHOSEN_IDS) | OW_HAS(REJECTED_IDS)},
    {OW_PAIRS, OW_FORM_MESSAGES, OW_HAS(MESSAGES) | PAIR, OF_PAIR, true},
    {OW_PAIRS, OW_FORM_EXCHANGE, OW_HAS(PROMPT) | PAIR, OF_PAIR},
    {OW_PAIRS, OW_FORM_MESSAGES, OW_HAS(MESSAGES) | PAIR, OF_PAIR},
    {OW_PAIRS, OW_FORM_EXCHANGE, PAIR, OF_PAIR},                                // each answer starts with the prompt
    {OW_PAIRS, OW_FORM_MESSAGES, OW_HAS(MESSAGES) | OW_HAS(REJECTED), OF_PAIR}, // they end with the chosen answer
    {OW_PAIRS, OW_FORM_EXCHANGE, OW_HAS(PROMPT) | OW_HAS(COMPLETION) | OW_HAS(REJECTED), OF_PAIR},

    {OW_PROMPTS, OW_FORM_TOKENIZED, OW_HAS(PROMPT_IDS), OW_HAS(ANSWER)},
    {OW_PROMPTS, OW_FORM_MESSAGES, OW_HAS(MESSAGES), OF_PROMPT | OW_HAS(ANSWER), true},
    {OW_PROMPTS, OW_FORM_EXCHANGE, OW_HAS(PROMPT), OF_PROMPT | OW_HAS(ANSWER)},
    {OW_PROMPTS, OW_FORM_MESSAGES, OW_HAS(MESSAGES), OF_PROMPT | OW_HAS(ANSWER)},
};

static bool takes_renamed(size_t form, const ow_column_map *columns) {
    return forms[form].use == columns->use &&
           (columns->renamed & ~(forms[form].required | forms[form].optional | QUALIFIERS)) == 0;
}

ow_status ow_columns_of(const ow_dataset_options *options, ow_column_map *columns, ow_error *error) {
    OW_TRY(ow_columns_parse(options, columns, error));
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        if (takes_renamed(form, columns))
            return OW_OK;
    return ow_refuse(
        error,
        "--columns %s mixes the fields of different forms of record, or has one that this --objective does not read",
        options->columns);
}

bool ow_column_is_known(const ow_column_map *columns, ow_slice name) {
    ow_field_set read = 0;
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        read |= forms[form].use == columns->use ? forms[form].required | forms[form].optional : 0;
    return ow_column_may_hold(columns, name, read & ~OW_HAS(DOCUMENTS)) || ow_column_is_in_a_format(columns, name);
}

bool ow_column_is_read(const ow_column_map *columns, ow_slice name) {
    return ow_column_is_known(columns, name) ||
           ow_column_may_hold(columns, name,
                              OW_VERDICT_FIELDS | OW_HAS(TEXT) | OW_HAS(DOCUMENTS) |
                                  (columns->takes_images ? OW_HAS(IMAGES) : 0));
}

bool ow_keys_fit_a_form(json_t *record, const ow_column_map *columns) {
    ow_field_set present = 0;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *path;
        if (ow_format_of(columns, field) && ow_field_format_fits(ow_format_of(columns, field), record))
            present |= (ow_field_set)1 << field;
        for (size_t i = 0; (path = ow_column_candidate(columns, field, i)); i++)
            for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
                if ((columns->given[field] || !strchr(path, '.')) &&
                    ow_path_is_in_column(path, ow_slice_of_string(json_object_iter_key(at))))
                    present |= (ow_field_set)1 << field;
    }
    for (size_t form = 0; form < OW_COUNT(forms); form++)
        if (takes_renamed(form, columns) && ((forms[form].required | columns->renamed) & ~present) == 0)
            return true;
    return false;
}

// ---- Looking up ----

// Whether another field has the column, or a part of it.
static bool is_taken(const ow_fields *fields, const char *name) {
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *path = fields->values[field] ? fields->names[field] : fields->columns->given[field];
        if (path && *path && ow_path_is_in_column(path, ow_slice_of_string(name)))
            return true;
    }
    return ow_column_is_in_a_format(fields->columns, ow_slice_of_string(name));
}

// Some names are also used for other things, such as an id, a measured loss or a transcript's timings.
static bool suits(ow_field field, const char *name, const json_t *value) {
    const ow_slice text = ow_slice_of_string(name);
    if (field == OW_FIELD_MESSAGES && ow_slice_spells(text, "conversation"))
        return json_is_array(value) || ow_slice_of_json(value).data[0] == '[';
    if (field == OW_FIELD_WEIGHT && (ow_slice_spells(text, "loss") || ow_slice_spells(text, "train")))
        return ow_truth_of(value) >= 0;
    if (field == OW_FIELD_PROMPT)
        return json_object_get(value, "messages") == NULL;
    if (field == OW_FIELD_SEGMENTS)
        return json_object_get(json_array_get(value, 0), "label") != NULL;
    return !(OW_MEDIA_FIELDS >> field & 1U) || !ow_is_empty(value);
}

static void take(json_t *record, ow_fields *fields, ow_field field) {
    const bool is_given = fields->columns->given[field] != NULL;
    const char *name;
    for (size_t i = 0; !fields->values[field] && (name = ow_column_candidate(fields->columns, field, i)); i++) {
        json_t *value = ow_find_column(record, &name, is_given || field == OW_FIELD_ANSWER ? fields->made : NULL);
        if (!value || (!is_given && is_taken(fields, name)))
            continue;
        if (json_is_null(value)) {
            fields->names[field] = fields->names[field] ? fields->names[field] : name;
        } else if (is_given || suits(field, name, value)) {
            fields->names[field] = name;
            fields->values[field] = value;
        }
    }
}

// Returns those that have a value. Those that are null get only a name.
static ow_field_set take_all(json_t *record, ow_fields *fields, ow_field_set wanted) {
    ow_field_set present = 0;
    for (ow_field field = 0; wanted >> field; field++) {
        if (wanted >> field & 1U)
            take(record, fields, field);
        present |= (ow_field_set)(fields->values[field] != NULL) << field;
    }
    return present & wanted;
}

static bool has_column(json_t *record, const char *name) {
    const json_t *value = ow_find_column(record, &name, NULL);
    return value && !json_is_null(value);
}

// A "prompt" beside an "instruction" was usually rendered from it, and in Alpaca's data often holds the output too.
static ow_status weigh_instruction(json_t *record, ow_fields *fields, ow_error *error) {
    const char *name = "instruction";
    const json_t *prompt = fields->values[OW_FIELD_PROMPT];
    json_t *instruction = ow_find_column(record, &name, NULL);
    if (!json_is_string(prompt) || !json_is_string(instruction) || ow_is_empty(instruction) ||
        fields->columns->given[OW_FIELD_PROMPT] || is_taken(fields, name))
        return OW_OK;
    if (!has_column(record, "completion") && (has_column(record, "input") || has_column(record, "output"))) {
        fields->names[OW_FIELD_PROMPT] = name;
        fields->values[OW_FIELD_PROMPT] = instruction;
    }
    fields->prompt_is_rendered = fields->values[OW_FIELD_PROMPT] == prompt;
    if (ow_text_holds(prompt, instruction))
        return OW_OK;
    return ow_refuse(error, "\"prompt\" and \"instruction\" say different things; name the one to use, as in --columns "
                            "prompt=prompt, or join them with --columns prompt=instruction,input=prompt");
}

// A "question" or a "text" that the form has no place for was rendered into the prompt or from it, or else is what the
// prompt is about.
static ow_status refuse_unread_subject(json_t *record, const ow_fields *fields, ow_field field, ow_error *error) {
    const char *name = ow_field_name(field);
    const json_t *prompt = fields->values[OW_FIELD_PROMPT], *subject = ow_find_column(record, &name, NULL);
    if (!json_is_string(prompt) || !json_is_string(subject) || fields->columns->given[OW_FIELD_PROMPT] ||
        fields->columns->given[field] || is_taken(fields, name) || ow_text_holds(subject, prompt))
        return OW_OK;
    for (ow_field other = 0; other < OW_FIELD_COUNT; other++)
        if (ow_text_holds(fields->values[other], subject))
            return OW_OK;
    return ow_refuse(error,
                     "the prompt does not show its \"%s\"; to add that, give --columns context=%s, or to leave it out, "
                     "--columns %s=",
                     name, name, ow_field_name(field));
}

// As the metadata of an image folder has it. Other data has its documents' names there.
static void take_file_name(json_t *record, ow_fields *fields) {
    const ow_column_map *columns = fields->columns;
    const char *name = "file_name";
    if (!columns->takes_images || fields->values[OW_FIELD_IMAGES] || columns->given[OW_FIELD_IMAGES] ||
        columns->unread & OW_HAS(IMAGES))
        return;
    json_t *value = ow_find_column(record, &name, NULL);
    if (json_is_string(value) && ow_has_image_ending(json_string_value(value)) && !is_taken(fields, name)) {
        fields->names[OW_FIELD_IMAGES] = name;
        fields->values[OW_FIELD_IMAGES] = value;
    }
}

static ow_status complete(json_t *record, ow_field_set optional, ow_fields *fields, ow_error *error) {
    const ow_column_map *columns = fields->columns;
    OW_TRY(weigh_instruction(record, fields, error));
    if (!columns->given[OW_FIELD_QUESTION] &&
        (columns->given[OW_FIELD_PROMPT] ||
         !ow_slice_spells(ow_slice_of_string(fields->names[OW_FIELD_PROMPT]), "instruction")))
        optional &= ~OW_HAS(QUESTION);
    take_all(record, fields, optional | QUALIFIERS);
    take_file_name(record, fields);
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        OW_TRY(ow_decode_field(fields, field, error));
    OW_TRY(refuse_unread_subject(record, fields, OW_FIELD_QUESTION, error));
    OW_TRY(refuse_unread_subject(record, fields, OW_FIELD_TEXT, error));
    if (ow_has_padding_nulls(fields->values[OW_FIELD_TOOLS], fields->values[OW_FIELD_MESSAGES]) ||
        ow_has_padding_nulls(NULL, fields->values[OW_FIELD_PROMPT]))
        for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
            ow_drop_nulls(fields->values[field]);
    fields->has_image_column =
        columns->takes_images && !(columns->unread & OW_HAS(IMAGES)) && json_object_get(record, "images");
    if (columns->takes_images && fields->values[OW_FIELD_IMAGES] && !columns->given[OW_FIELD_IMAGES] &&
        !ow_is_empty(json_object_get(record, "rejected_images")))
        return ow_refuse(error,
                         "the record has \"rejected_images\", but both answers of a pair must be to the same images");
    return ow_heed_qualifiers(fields, error);
}

// ---- Refusing ----

// `missing` is a column that the option names, or NULL.
static ow_status refuse_columns(json_t *record, ow_record_use use, const char *option, const char *missing,
                                ow_error *error) {
    static const char *const expected[][2] = {
        [OW_EXAMPLES] =
            {"no known form (messages; prompt and completion; question and answer; text; input_ids; alpaca; sharegpt)",
             "prompt=A,completion=B"},
        [OW_PAIRS] = {"no pair (prompt, chosen and rejected; or prompt_ids, chosen_ids and rejected_ids)",
                      "prompt=A,chosen=B,rejected=C"},
        [OW_PROMPTS] = {"no prompt (prompt, question, messages or prompt_ids)", "prompt=A,answer=B"},
    };
    ow_text found = {0};
    size_t listed = 0;
    for (void *at = json_object_iter(record); at && listed < MAX_COLUMNS_LISTED;
         at = json_object_iter_next(record, at)) {
        const char *name = json_object_iter_key(at);
        ow_text_add(&found, listed++ ? ", " : "");
        ow_json_append_string(&found, name, OW_MIN(strlen(name), MAX_NAME_LISTED));
        ow_text_add(&found, json_is_null(json_object_iter_value(at)) ? " (null)" : "");
    }
    ow_text_add(&found, listed == 0 ? "none" : listed < json_object_size(record) ? ", ..." : "");
    if (found.failed)
        ow_error_set(error, "the record's columns are of no known form; see --columns");
    else if (missing)
        ow_error_set(error, "%s names \"%s\", which the record does not have; its columns are %s", option, missing,
                     found.data);
    else
        ow_error_set(error, "the record's columns are %s, which is %s; say what they hold, as in --columns %s",
                     found.data, expected[use][0], expected[use][1]);
    ow_text_free(&found);
    return OW_REFUSED;
}

// For an example that has no answer of its own: refuses one that lies unread beside it.
static ow_status refuse_unread_answer(json_t *record, const ow_fields *fields, ow_error *error) {
    const ow_column_map *columns = fields->columns;
    ow_fields beside = {.columns = columns, .made = fields->made};
    if (columns->use != OW_EXAMPLES || columns->given[OW_FIELD_TEXT])
        return OW_OK;
    if (take_all(record, &beside, OW_HAS(CHOSEN) | OW_HAS(CHOSEN_IDS)))
        return ow_refuse(error,
                         "pairs of chosen and rejected answers need --objective dpo or orpo; to use the chosen answers "
                         "alone, use --columns completion=%s",
                         beside.values[OW_FIELD_CHOSEN] ? beside.names[OW_FIELD_CHOSEN] : "chosen");
    if (fields->values[OW_FIELD_TEXT] && take_all(record, &beside, OW_HAS(COMPLETION)) &&
        !ow_text_holds(fields->values[OW_FIELD_TEXT], beside.values[OW_FIELD_COMPLETION]))
        return ow_refuse(error,
                         "\"%s\" would not be learnt; to train it as the answer to the text, give --columns "
                         "prompt=text, or for the text alone --columns text=text",
                         beside.names[OW_FIELD_COMPLETION]);
    return OW_OK;
}

// ---- Choosing the form ----

// The name of a required column that is null, where the form has all of its columns and some are filled.
static const char *half_filled(const ow_fields *fields, ow_field_set required, ow_field_set present) {
    const char *null = NULL;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        if (required >> field & 1U && !fields->names[field])
            return NULL;
        null = !null && required >> field & 1U && !fields->values[field] ? fields->names[field] : null;
    }
    return present ? null : NULL;
}

static bool is_answered(const ow_fields *fields) {
    const json_t *messages = fields->values[OW_FIELD_MESSAGES],
                 *last = json_array_get(messages, json_array_size(messages) - 1);
    return !last || ow_is_answer(last) || json_object_get(last, "assistant");
}

// Adds to the record what the formats build, each under its option's name.
static ow_status apply_formats(json_t *record, const ow_column_map *columns, json_t *made, ow_error *error) {
    json_auto_t *built = NULL;
    for (const ow_field_format *format = columns->formats; format < columns->formats + OW_COUNT(columns->formats);
         format++) {
        if (!format->option)
            continue;
        const char *missing;
        json_t *text = ow_field_format_fill(format, record, made, &missing);
        if (missing)
            return refuse_columns(record, columns->use, format->option, missing, error);
        built = built ? built : json_object();
        if (json_object_set_new(built, format->option, text) != 0)
            return ow_out_of_memory(error);
    }
    return !built || json_object_update(record, built) == 0 ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_fields_of(json_t *record, const ow_column_map *columns, ow_fields *fields, ow_error *error) {
    json_t *made = json_array();
    *fields = (ow_fields){.columns = columns, .made = made};
    if (!made)
        return ow_out_of_memory(error);
    OW_TRY(apply_formats(record, columns, made, error));
    for (ow_field field = 0; columns->renamed >> field; field++)
        if (columns->renamed >> field & 1U && !ow_find_column(record, &(const char *){columns->given[field]}, made))
            return refuse_columns(record, columns->use, "--columns", columns->given[field], error);
    const char *lacking = NULL; // a form that has fewer columns may not stand in for the one that lacks it
    for (size_t i = 0; i < OW_COUNT(forms); i++) {
        const ow_field_set required = forms[i].required;
        if (!takes_renamed(i, columns) || (lacking && !(required & (OW_HAS(MESSAGES) | OW_HAS(PROMPT)))))
            continue;
        *fields = (ow_fields){.form = forms[i].form, .columns = columns, .made = made};
        const ow_field_set present = take_all(record, fields, required);
        if (present != required) {
            lacking = lacking || forms[i].unanswered ? lacking : half_filled(fields, required, present);
            continue;
        }
        if (fields->form == OW_FORM_MESSAGES)
            OW_TRY(ow_decode_field(fields, OW_FIELD_MESSAGES, error));
        if (forms[i].unanswered &&
            (is_answered(fields) || (!columns->renamed && json_is_array(json_object_get(record, "prompt")))))
            continue;
        if (required == OW_HAS(TEXT) || (required == OW_HAS(MESSAGES) && !is_answered(fields)))
            OW_TRY(refuse_unread_answer(record, fields, error));
        return complete(record, forms[i].optional, fields, error);
    }
    *fields = (ow_fields){.columns = columns, .made = made};
    if (lacking)
        return ow_refuse(error, "\"%.60s\" has no value; fill it in, or remove the record", lacking);
    OW_TRY(refuse_unread_answer(record, fields, error));
    return refuse_columns(record, columns->use, NULL, NULL, error);
}

void ow_fields_free(ow_fields *fields) {
    json_decref(fields->made);
    fields->made = NULL;
}

// ---- Describing ----

static bool is_read(const ow_fields *fields, const char *key) {
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++)
        if (fields->names[field] && ow_path_is_in_column(fields->names[field], ow_slice_of_string(key)))
            return true;
    return ow_column_is_in_a_format(fields->columns, ow_slice_of_string(key));
}

void ow_describe_fields(json_t *record, const ow_fields *fields, ow_text *text) {
    const size_t start = text->length;
    for (ow_field field = 0; field < OW_FIELD_COUNT; field++) {
        const char *name = fields->names[field];
        if (fields->values[field] && !fields->columns->given[field] && !ow_names_field(name, field))
            ow_text_addf(text, "%s\"%s\" as the %s", text->length > start ? ", " : "reading ", name,
                         ow_field_name(field));
    }
    size_t unread = 0;
    for (void *at = json_object_iter(record); at && unread <= MAX_COLUMNS_LISTED;
         at = json_object_iter_next(record, at)) {
        const char *name = json_object_iter_key(at);
        if (is_read(fields, name) || fields->columns->keeps_columns)
            continue;
        ow_text_add(text, unread > 0 ? ", " : text->length > start ? "; columns not read: " : "columns not read: ");
        if (unread++ == MAX_COLUMNS_LISTED)
            ow_text_add(text, "...");
        else
            ow_json_append_string(text, name, OW_MIN(strlen(name), MAX_NAME_LISTED));
    }
}
