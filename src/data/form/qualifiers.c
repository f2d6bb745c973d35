// The columns that say whether a record is to be learnt at all, or that it is more than text.
#include "data/form/form.h"

#include "base/numbers.h"
#include "data/form/values.h"

#include <math.h>

static ow_status refuse_media(const ow_fields *fields, ow_error *error) {
    const bool takes_images = fields->columns->takes_images;
    if (takes_images && fields->values[OW_FIELD_IMAGES] && fields->form != OW_FORM_MESSAGES &&
        fields->form != OW_FORM_EXCHANGE)
        return ow_refuse(
            error,
            "the record has \"%s\", but no conversation to show them in; for a caption, give --prompt-format "
            "'Describe this image.' --columns completion=NAME, or to leave them out, --columns images=",
            fields->names[OW_FIELD_IMAGES]);
    for (ow_field field = takes_images ? OW_FIELD_VIDEOS : OW_FIELD_IMAGES; field <= OW_FIELD_AUDIOS; field++)
        if (!ow_is_empty(fields->values[field]))
            return ow_refuse(error,
                             "the record has \"%s\", which a language model would not be shown here; use records of "
                             "text alone, or if the text needs no %s, give --columns %s=",
                             fields->names[field], ow_field_name(field), ow_field_name(field));
    return OW_OK;
}

static ow_status heed_weight(ow_fields *fields, ow_error *error) {
    const double weight = ow_number_of(fields->values[OW_FIELD_WEIGHT]);
    fields->is_excluded |= weight == 0;
    fields->keeps_empty_answer = weight == 1;
    if (isnan(weight) || weight == 0 || weight == 1)
        return OW_OK;
    return ow_refuse(error,
                     "its \"%s\" is %g, but a record can only weigh 0 or 1; to weigh all alike, give --columns weight=",
                     fields->names[OW_FIELD_WEIGHT], weight);
}

static bool may_mean_bad(const json_t *label) {
    static const char *const words[] = {"no", "bad", "undesirable", "rejected", "incorrect", "wrong"};
    bool found = ow_number_of(label) <= 0;
    for (size_t i = 0; i < OW_COUNT(words); i++)
        found |= ow_slice_spells(ow_slice_trim(ow_slice_of_json(label)), words[i]);
    return found;
}

// Beside an answer, a label says whether that is a good one, as in KTO's data. Beside bare text it is a class.
static ow_status heed_label(ow_fields *fields, ow_error *error) {
    json_t *const *values = fields->values;
    const ow_column_map *columns = fields->columns;
    const json_t *label = values[OW_FIELD_LABEL];
    const char *name = fields->names[OW_FIELD_LABEL];
    if (!label || (json_is_string(label) && ow_is_empty(label)))
        return OW_OK;
    const bool is_verdict = columns->given[OW_FIELD_LABEL] || ow_slice_spells(ow_slice_of_string(name), "kto_tag");
    if (!is_verdict && values[OW_FIELD_TEXT] && columns->given[OW_FIELD_TEXT])
        return OW_OK;
    if (!is_verdict && (values[OW_FIELD_TEXT] || (values[OW_FIELD_INPUT_IDS] && !values[OW_FIELD_LABELS])))
        return ow_refuse(
            error, "\"%s\" would not be learnt; %s%s%s train on the text alone, give --columns label=", name,
            values[OW_FIELD_TEXT] ? "to train it as the answer to the text, give --columns prompt=text,completion="
                                  : "",
            values[OW_FIELD_TEXT] ? name : "", values[OW_FIELD_TEXT] ? ", or to" : "to");
    if (!may_mean_bad(label) || (columns->use == OW_PROMPTS && !values[OW_FIELD_ANSWER]))
        return OW_OK;
    fields->is_excluded = true;
    if (is_verdict || (ow_truth_of(label) == 0 && columns->use != OW_PAIRS))
        return OW_OK;
    return ow_refuse(error,
                     "its \"%s\" may mark a bad record, or name a class; to leave out such records, give --columns "
                     "label=%s, or to train on all of them, --columns label=",
                     name, name);
}

ow_status ow_heed_qualifiers(ow_fields *fields, ow_error *error) {
    OW_TRY(heed_label(fields, error));
    OW_TRY(heed_weight(fields, error));
    return fields->is_excluded ? OW_OK : refuse_media(fields, error);
}
