#include "data/reader/inputs.h"

#include "base/numbers.h"
#include "base/slice.h"
#include "data/images/list.h"
#include "data/reader/choice.h"
#include "data/reader/gitignore.h"
#include "data/reader/reader.h"
#include "data/reader/source_code.h"
#include "format/hub.h"
#include "os/path.h"

#include <ctype.h>
#include <string.h>

static const struct {
    const char *word;
    ow_split split;
} split_words[] = {
    {"train", OW_SPLIT_TRAIN},      {"training", OW_SPLIT_TRAIN}, {"validation", OW_SPLIT_VALIDATION},
    {"valid", OW_SPLIT_VALIDATION}, {"val", OW_SPLIT_VALIDATION}, {"dev", OW_SPLIT_VALIDATION},
    {"test", OW_SPLIT_TEST},        {"testing", OW_SPLIT_TEST},   {"eval", OW_SPLIT_TEST},
    {"evaluation", OW_SPLIT_TEST},
};

// What lies beside data, under a data file's extension.
static const char *const not_data[] = {"readme.",        "license.",         "licence.",
                                       "changelog.",     "requirements.txt", "dataset_info.",
                                       "dataset_infos.", "dataset_dict.",    "state.json"};

// ---- What a name says ----

static bool is_lock_file(const char *name) { // Office's
    return ow_starts_with(ow_path_name(name), "~$");
}

static bool is_data_file(const char *name) {
    const ow_slice base = ow_slice_of_string(ow_path_name(name));
    for (size_t i = 0; i < OW_COUNT(not_data); i++)
        if (ow_slice_spells(ow_slice_part(base, 0, strlen(not_data[i])), not_data[i]))
            return false;
    const ow_named_format format = ow_format_by_name(name);
    return format != OW_NAMED_OTHER && format != OW_NAMED_WORKBOOK && format != OW_NAMED_SOURCE_CODE &&
           !is_lock_file(name);
}

static bool is_workbook(const char *name) {
    return ow_format_by_name(name) == OW_NAMED_WORKBOOK && !is_lock_file(name);
}

static bool has_records(const char *name) {
    return is_data_file(name) && ow_format_by_name(name) != OW_NAMED_TEXT && !ow_is_project_clutter(name);
}

static bool is_own_code(const char *name) {
    return ow_format_by_name(name) == OW_NAMED_SOURCE_CODE && !ow_is_project_clutter(name);
}

// Beside source code a README is a document like any other.
static bool is_code_or_document(const char *name) {
    const ow_slice start = ow_slice_part(ow_slice_of_string(ow_path_name(name)), 0, strlen("license."));
    return is_own_code(name) ||
           (ow_format_by_name(name) == OW_NAMED_TEXT && !ow_is_project_clutter(name) && !is_lock_file(name) &&
            !ow_slice_spells(start, "license.") && !ow_slice_spells(start, "licence."));
}

ow_split ow_split_in(const char *name) {
    ow_split found = OW_SPLIT_UNNAMED;
    for (size_t length; *name; name += OW_MAX(length, 1)) {
        for (length = 0; isalpha((unsigned char)name[length]);)
            length++;
        for (size_t i = 0; i < OW_COUNT(split_words); i++)
            found = ow_slice_spells((ow_slice){name, length}, split_words[i].word) ? split_words[i].split : found;
    }
    return found;
}

// A document's name is about its subject, as "blood-test.md" is.
static ow_split split_of(const char *file) {
    return ow_format_by_name(file) == OW_NAMED_TEXT ? OW_SPLIT_UNNAMED : ow_split_in(file);
}

// Whether the name holds `words` with one of `edges`, or its own end, on each side.
static bool holds(const char *name, ow_slice words, const char *edges) {
    const ow_slice text = ow_slice_of_string(name);
    for (size_t at = 0; (at = ow_slice_find(text, at, words)) != OW_NOT_FOUND; at++)
        if ((at == 0 || strchr(edges, name[at - 1])) && strchr(edges, name[at + words.length]))
            return true;
    return false;
}

// Files form one set if they are parts of one whole, or else share a folder and a format.
static size_t set_length(const char *name) {
    const char *mark = ow_hub_shard_mark(name);
    return (size_t)((mark ? mark : ow_path_name(name)) - name);
}

static bool are_one_set(const char *first, const char *second) {
    return set_length(first) == set_length(second) && strncmp(first, second, set_length(first)) == 0 &&
           ow_format_by_name(first) == ow_format_by_name(second);
}

// ---- Narrowing a list ----

static size_t count_of(const ow_names *files, bool (*suits)(const char *)) {
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++)
        count += suits(files->items[i]);
    return count;
}

static void keep_only(ow_names *files, bool (*suits)(const char *)) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (suits(files->items[i]))
            files->items[kept++] = files->items[i];
    files->count = kept;
}

// Leaves the list as it is, and returns false, if no name holds the words.
static bool keep_holding(ow_names *files, ow_slice words, const char *edges) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (holds(files->items[i], words, edges))
            files->items[kept++] = files->items[i];
    files->count = kept > 0 ? kept : files->count;
    return kept > 0;
}

ow_split ow_wanted_split(const bool present[OW_SPLIT_COUNT], bool held_out) {
    if (!held_out)
        return present[OW_SPLIT_TRAIN] ? OW_SPLIT_TRAIN : OW_SPLIT_UNNAMED;
    return present[OW_SPLIT_VALIDATION] ? OW_SPLIT_VALIDATION
           : present[OW_SPLIT_TEST]     ? OW_SPLIT_TEST
                                        : OW_SPLIT_UNNAMED;
}

static ow_split wanted_split(const ow_names *files, bool held_out) {
    bool present[OW_SPLIT_COUNT] = {0};
    for (size_t i = 0; i < files->count; i++)
        present[split_of(files->items[i])] = true;
    return ow_wanted_split(present, held_out);
}

static void keep_split(ow_names *files, ow_split wanted, bool with_unnamed) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        const ow_split own = split_of(files->items[i]);
        if (own == wanted || (own == OW_SPLIT_UNNAMED && with_unnamed))
            files->items[kept++] = files->items[i];
    }
    files->count = kept > 0 ? kept : files->count;
}

// ---- A hub data set ----

static ow_status refuse_choice(const ow_input_request *self, const char *problem, const ow_names *files,
                               ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names sets = {0};
    for (size_t i = 0; i < files->count; i++)
        if (i == 0 || set_length(files->items[i]) == 0 || !are_one_set(files->items[i - 1], files->items[i]))
            OW_TRY(ow_names_add(&sets, files->items[i]) ? OW_OK : ow_out_of_memory(error));
    return ow_refuse(error, "%s %s: %s; choose as in %.*s:WORD or :WORD/WORD, by words from: %s", self->option,
                     self->given, problem, (int)strcspn(self->given, ":@"), self->given, ow_names_listed(&sets).text);
}

static ow_status keep_by_words(const ow_input_request *self, const char *part, ow_names *files, ow_error *error) {
    for (const char *rest = part; *rest; rest += *rest == '/') {
        const ow_slice words = {rest, strcspn(rest, "/")};
        if (!keep_holding(files, words, "/") && !keep_holding(files, words, "/-.") &&
            !keep_holding(files, words, "/-._"))
            return refuse_choice(self, "no file has that in its name", files, error);
        rest += words.length;
    }
    return OW_OK;
}

// As "test.txt" is, which the hub takes for a split.
static bool is_named_only_for_a_split(const char *file) {
    const ow_slice stem = {ow_path_name(file), strcspn(ow_path_name(file), ".")};
    bool found = false;
    for (size_t i = 0; i < OW_COUNT(split_words); i++)
        found |= ow_slice_spells(stem, split_words[i].word);
    return found;
}

static ow_status choose_by_names(const ow_input_request *self, const char *part, ow_names *files, ow_error *error) {
    OW_TRY(keep_by_words(self, part, files, error));
    const ow_split wanted = wanted_split(files, self->held_out);
    keep_split(files, wanted, false);
    if (wanted == OW_SPLIT_UNNAMED && ow_split_in(part) == OW_SPLIT_UNNAMED &&
        split_of(files->items[0]) != OW_SPLIT_UNNAMED)
        return refuse_choice(self, self->held_out ? "it has no validation or test split" : "it has no train split",
                             files, error);
    for (size_t i = 1; i < files->count; i++) {
        if (!are_one_set(files->items[0], files->items[i]))
            return refuse_choice(self, "it has several subsets", files, error);
        if (ow_format_by_name(files->items[i]) == OW_NAMED_TEXT &&
            (is_named_only_for_a_split(files->items[i]) || is_named_only_for_a_split(files->items[0])))
            return refuse_choice(self, "its documents may be splits", files, error);
    }
    return OW_OK;
}

static ow_status choose_from_hub(void *user, const char *part, ow_names *files, ow_error *error) {
    const ow_input_request *self = user;
    keep_only(files, is_data_file);
    if (files->count == 0)
        return ow_refuse(error, "%s %s has no JSON, CSV, text or Parquet files", self->option, self->given);
    bool chosen;
    part = part ? part : "";
    OW_TRY(ow_choose_by_card(self, &part, files, &chosen, error));
    return chosen ? OW_OK : choose_by_names(self, part, files, error);
}

// ---- A folder ----

void ow_drop_runs(ow_names *files) {
    for (size_t at = 0; at < files->count;) {
        const char *manifest = files->items[at++];
        const size_t length = (size_t)(ow_path_name(manifest) - manifest);
        if (length == 0 || strcmp(manifest + length, OW_RUN_MANIFEST) != 0)
            continue;
        size_t end = at;
        while (end < files->count && strncmp(files->items[end], manifest, length) == 0)
            end++;
        while (at > 0 && strncmp(files->items[at - 1], manifest, length) == 0)
            at--;
        memmove(files->items + at, files->items + end, (files->count - end) * sizeof *files->items);
        files->count -= end - at;
    }
}

static void leave_out(ow_names *files, size_t first, const ow_names *sorted) {
    size_t kept = first;
    for (size_t i = first; i < files->count; i++)
        if (!ow_names_find(sorted, files->items[i]))
            files->items[kept++] = files->items[i];
    files->count = kept;
}

static ow_status warn_of_others(const char *folder, const ow_names *chosen, const ow_callbacks *report,
                                ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names others = {0};
    OW_TRY(ow_folder_tree(folder, &others, error));
    leave_out(&others, 0, chosen);
    if (others.count > 0)
        ow_warn(report, "not read from %s, as no data or another split: %s", folder, ow_names_listed(&others).text);
    if (count_of(&others, is_own_code) > 0 && count_of(chosen, is_code_or_document) < chosen->count)
        ow_note(report, "to read the source code and the documents in %s, and not its records, give --data-format text",
                folder);
    return OW_OK;
}

// Scripts beside records made those, and a workbook beside other data is usually where that came from.
static bool is_read_as_documents(ow_folder_rule rule, const ow_names *files) {
    if (rule != OW_FOLDER_BY_CONTENTS)
        return rule == OW_FOLDER_OF_DOCUMENTS && count_of(files, is_code_or_document) > 0;
    return count_of(files, is_own_code) > 0 && count_of(files, has_records) == 0 &&
           (count_of(files, is_data_file) > 0 || count_of(files, is_workbook) == 0);
}

// Whoever names a folder that is ignored whole means it.
static ow_status leave_out_ignored(const char *folder, const ow_callbacks *report, ow_names *files, ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names ignored = {0};
    OW_TRY(ow_find_ignored(folder, files, &ignored, error));
    if (ignored.count == files->count) {
        ow_warn(report, "a .gitignore names every file in %s, so it is not heeded", folder);
    } else if (ignored.count > 0) {
        ow_warn(report, "not read from %s, as a .gitignore names them: %s; to read one, give it a --data of its own",
                folder, ow_names_listed(&ignored).text);
        leave_out(files, 0, &ignored);
    }
    return OW_OK;
}

// Empty files, such as __init__.py, are usual among source code.
static ow_status choose_documents(const char *folder, const ow_callbacks *report, ow_names *files, ow_error *error) {
    keep_only(files, is_code_or_document);
    OW_TRY(warn_of_others(folder, files, report, error));
    OW_TRY(leave_out_ignored(folder, report, files, error));
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        OW_SCOPED(ow_free_at) char *path = ow_format("%s/%s", folder, files->items[i]);
        if (!path)
            return ow_out_of_memory(error);
        if (ow_path_size(path) > 0)
            files->items[kept++] = files->items[i];
    }
    files->count = kept > 0 ? kept : files->count;
    ow_note(report, "%s is read as documents, and %zu of the %zu are source code", folder, count_of(files, is_own_code),
            files->count);
    return OW_OK;
}

static ow_status choose_from_folder(ow_input_request *self, const ow_callbacks *report, ow_names *files,
                                    ow_error *error) {
    OW_TRY(ow_folder_tree(self->given, files, error));
    ow_drop_runs(files);
    if (is_read_as_documents(self->rule, files))
        return choose_documents(self->given, report, files, error);
    keep_only(files, count_of(files, is_data_file) > 0 ? is_data_file : is_workbook);
    if (files->count == 0)
        return ow_refuse(
            error,
            "%s %s: the folder has no .jsonl, .json, .csv, .tsv, .xlsx, .txt, .md or .parquet file, and no source code",
            self->option, self->given);
    const char *card = ow_arena_format(&files->arena, "%s/README.md", self->given), *part = "";
    if (!card)
        return ow_out_of_memory(error);
    bool chosen;
    self->card = ow_path_size(card) > 0 ? card : NULL;
    OW_TRY(ow_choose_by_card(self, &part, files, &chosen, error));
    const ow_split wanted = chosen ? OW_SPLIT_UNNAMED : wanted_split(files, self->held_out);
    if (wanted != OW_SPLIT_UNNAMED)
        keep_split(files, wanted, !self->held_out);
    return warn_of_others(self->given, files, report, error);
}

// ---- Any ----

// A file that is missing is not looked for on the hub.
static bool is_hub_name(const char *given) {
    const size_t length = strcspn(given, ":@");
    const char *slash = memchr(given, '/', length);
    const ow_named_format format = ow_format_by_name(given);
    return !ow_path_exists(given) && slash && !strchr("./~", given[0]) &&
           !memchr(slash + 1, '/', length - (size_t)(slash + 1 - given)) &&
           (given[length] || format == OW_NAMED_OTHER || format == OW_NAMED_SOURCE_CODE); // as in "owner/three.js"
}

ow_status ow_find_inputs(const char *given, bool held_out, ow_folder_rule rule, const ow_callbacks *report,
                         ow_names *files, ow_error *error) {
    ow_input_request self = {given, held_out ? "--eval-data" : "--data", held_out, rule};
    if (!ow_path_is_folder(given) && !is_hub_name(given))
        return ow_names_add(files, given) ? OW_OK : ow_out_of_memory(error);
    OW_SCOPED(ow_names_free) ow_names chosen = {0};
    OW_SCOPED(ow_free_at) char *snapshot = NULL;
    if (ow_path_is_folder(given))
        OW_TRY(choose_from_folder(&self, report, &chosen, error));
    else
        OW_TRY(ow_hub_fetch_data(&(ow_hub_data_request){self.option, given, choose_from_hub, &self, &self.card}, report,
                                 &snapshot, &chosen, error));
    ow_note(report, "reading from %s: %s", given, ow_names_listed(&chosen).text);
    const char *folder = snapshot ? snapshot : given;
    for (size_t i = 0; i < chosen.count; i++) {
        OW_SCOPED(ow_free_at)
        char *path = ow_format("%s%s%s", folder, ow_ends_with(folder, "/") ? "" : "/", chosen.items[i]);
        if (!path || !ow_names_add(files, path))
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

// The names are sorted, so those that start as a file's does, up to its ending, lie around it.
static bool has_image_of_its_name(const ow_names *files, size_t index) {
    const char *name = files->items[index];
    const size_t stem = (size_t)(strrchr(name, '.') - name);
    while (index > 0 && strncmp(files->items[index - 1], name, stem) == 0)
        index--;
    for (; index < files->count && strncmp(files->items[index], name, stem) == 0; index++)
        if (ow_has_image_ending(files->items[index]) &&
            (!files->items[index][stem] || files->items[index][stem] == '.'))
            return true;
    return false;
}

ow_status ow_holds_captioned_images(const char *given, bool *holds, ow_error *error) {
    OW_SCOPED(ow_names_free) ow_names files = {0};
    if (ow_path_is_folder(given))
        OW_TRY(ow_folder_tree(given, &files, error));
    ow_drop_runs(&files);
    size_t captions = 0, documents = 0, tables = 0;
    for (size_t i = 0; i < files.count; i++) {
        const char *name = files.items[i];
        if (ow_starts_with(ow_path_name(name), "metadata."))
            continue;
        if (has_records(name) || is_workbook(name))
            tables++;
        else if (is_data_file(name) && has_image_of_its_name(&files, i))
            captions++;
        else
            documents += is_data_file(name) || is_own_code(name);
    }
    *holds = count_of(&files, ow_has_image_ending) > 0 && tables == 0 && (documents == 0 || captions > documents);
    return OW_OK;
}

ow_status ow_leave_out_held_out(const char *held_out, ow_folder_rule rule, size_t first, const ow_callbacks *report,
                                ow_names *files, ow_error *error) {
    if (!ow_path_exists(held_out))
        return OW_OK;
    OW_SCOPED(ow_names_free) ow_names held = {0}, common = {0};
    OW_TRY(ow_find_inputs(held_out, true, rule, &(ow_callbacks){0}, &held, error));
    for (size_t i = first; i < files->count; i++)
        for (size_t j = 0; j < held.count; j++)
            if (strcmp(ow_path_name(files->items[i]), ow_path_name(held.items[j])) == 0 &&
                ow_path_same(files->items[i], held.items[j])) {
                OW_TRY(ow_names_add(&common, files->items[i]) ? OW_OK : ow_out_of_memory(error));
                break;
            }
    if (common.count > 0 && common.count < files->count - first) {
        ow_names_sort(&common);
        leave_out(files, first, &common);
        ow_note(report, "not trained on, since --eval-data reads it: %s", ow_names_listed(&common).text);
    }
    return OW_OK;
}
