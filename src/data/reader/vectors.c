#include "data/reader/vectors.h"

#include "base/base64.h"
#include "base/decimal.h"
#include "format/image.h"
#include "format/json.h"

#include <math.h>
#include <string.h>

enum { DEEPEST = 64 };

struct ow_vector {
    duckdb_type type;
    bool is_json;     // its strings are JSON already
    const char *name; // inside a struct
    const void *data;
    const uint64_t *valid; // a bit for each row, or NULL if all are
    ow_vector *children;
    uint64_t child_count;
};

static ow_status open_vector(const ow_duckdb *duckdb, void *handle, int depth, ow_arena *arena, ow_vector *vector,
                             ow_error *error);

static ow_status open_children(const ow_duckdb *duckdb, void *handle, void *type, int depth, ow_arena *arena,
                               ow_vector *vector, ow_error *error) {
    vector->child_count = vector->type == DUCKDB_LIST ? 1 : duckdb->struct_type_child_count(type);
    vector->children = ow_arena_alloc(arena, (size_t)vector->child_count, sizeof *vector->children);
    if (!vector->children)
        return ow_out_of_memory(error);
    if (vector->type == DUCKDB_LIST)
        return open_vector(duckdb, duckdb->list_vector_get_child(handle), depth + 1, arena, vector->children, error);
    for (uint64_t i = 0; i < vector->child_count; i++) {
        char *name = duckdb->struct_type_child_name(type, i);
        vector->children[i].name = name ? ow_arena_strndup(arena, name, strlen(name)) : NULL;
        duckdb->free(name);
        if (!vector->children[i].name)
            return ow_out_of_memory(error);
        OW_TRY(open_vector(duckdb, duckdb->struct_vector_get_child(handle, i), depth + 1, arena, &vector->children[i],
                           error));
    }
    return OW_OK;
}

static ow_status open_vector(const ow_duckdb *duckdb, void *handle, int depth, ow_arena *arena, ow_vector *vector,
                             ow_error *error) {
    if (depth > DEEPEST)
        return ow_refuse(error, "a column is nested more than %d deep", DEEPEST);
    void *type = duckdb->vector_get_column_type(handle);
    char *alias = duckdb->logical_type_get_alias(type);
    vector->type = duckdb->get_type_id(type);
    vector->is_json = alias && strcmp(alias, "JSON") == 0;
    vector->data = duckdb->vector_get_data(handle);
    vector->valid = duckdb->vector_get_validity(handle);
    duckdb->free(alias);
    ow_status status = OW_OK;
    if (vector->type == DUCKDB_LIST || vector->type == DUCKDB_STRUCT)
        status = open_children(duckdb, handle, type, depth, arena, vector, error);
    else if ((vector->type < DUCKDB_BOOLEAN || vector->type > DUCKDB_DOUBLE) && vector->type != DUCKDB_VARCHAR &&
             vector->type != DUCKDB_BLOB && vector->type != DUCKDB_NULL)
        status = ow_refuse(error, "a column has a type that is not read (DuckDB's number %d)", (int)vector->type);
    duckdb->destroy_logical_type(&type);
    return status;
}

ow_status ow_vector_open(const ow_duckdb *duckdb, void *handle, ow_arena *arena, const ow_vector **vector,
                         ow_error *error) {
    ow_vector *root = ow_arena_alloc(arena, 1, sizeof *root);
    *vector = root;
    return root ? open_vector(duckdb, handle, 0, arena, root, error) : ow_out_of_memory(error);
}

// The fewest digits that give the number back. NaN is how pandas writes a missing value.
static void append_real(double value, bool is_float, ow_text *text) {
    const ow_label number =
        isfinite(value) ? ow_shortest_decimal(value, is_float ? 6 : 15, is_float) : (ow_label){"null"};
    ow_text_add(text, number.text);
    ow_text_add(text, strpbrk(number.text, ".en") ? "" : ".0");
}

static long long integer_at(const ow_vector *vector, uint64_t row) {
    switch (vector->type) {
    case DUCKDB_INT8:
        return ((const int8_t *)vector->data)[row];
    case DUCKDB_INT16:
        return ((const int16_t *)vector->data)[row];
    case DUCKDB_INT32:
        return ((const int32_t *)vector->data)[row];
    case DUCKDB_UINT16:
        return ((const uint16_t *)vector->data)[row];
    case DUCKDB_UINT32:
        return ((const uint32_t *)vector->data)[row];
    case DUCKDB_INT64:
        return ((const int64_t *)vector->data)[row];
    default:
        return ((const uint8_t *)vector->data)[row];
    }
}

// Text may start as an image does, as "BMW" does, but it has no zeros.
static bool is_image(const char *bytes, size_t length) {
    bool is_readable;
    return ow_image_format(bytes, length, &is_readable) && memchr(bytes, 0, length);
}

static void append_string(const ow_vector *vector, uint64_t row, size_t limit, ow_text *text) {
    const duckdb_string *string = (const duckdb_string *)vector->data + row;
    const char *bytes = string->length <= DUCKDB_INLINE_BYTES ? (const char *)string + offsetof(duckdb_string, prefix)
                                                              : string->pointer;
    const size_t length = string->length <= limit ? string->length : limit + 1;
    if (vector->is_json) {
        ow_text_append(text, bytes, length);
    } else if (vector->type == DUCKDB_BLOB && is_image(bytes, length)) {
        ow_text_add(text, "\"data:;base64,");
        ow_add_base64(text, bytes, length);
        ow_text_add(text, "\"");
    } else { // some writers leave text unmarked
        ow_json_append_string(text, bytes, length);
    }
}

static void append_list(const ow_vector *vector, uint64_t row, size_t limit, ow_text *text) {
    const duckdb_list_entry list = ((const duckdb_list_entry *)vector->data)[row];
    ow_text_add(text, "[");
    for (uint64_t i = 0; i < list.length && text->length <= limit; i++) {
        ow_text_add(text, i > 0 ? "," : "");
        ow_vector_append(vector->children, list.offset + i, limit, text);
    }
    ow_text_add(text, "]");
}

static void append_struct(const ow_vector *vector, uint64_t row, size_t limit, ow_text *text) {
    ow_text_add(text, "{");
    for (uint64_t i = 0; i < vector->child_count && text->length <= limit; i++) {
        const ow_vector *child = &vector->children[i];
        ow_text_add(text, i > 0 ? "," : "");
        ow_json_append_string(text, child->name, strlen(child->name));
        ow_text_add(text, ":");
        ow_vector_append(child, row, limit, text);
    }
    ow_text_add(text, "}");
}

void ow_vector_append(const ow_vector *vector, uint64_t row, size_t limit, ow_text *text) {
    const bool is_null = vector->valid && !(vector->valid[row / 64] >> row % 64 & 1U);
    switch (is_null ? DUCKDB_NULL : vector->type) {
    case DUCKDB_NULL:
        ow_text_add(text, "null");
        break;
    case DUCKDB_BOOLEAN:
        ow_text_add(text, integer_at(vector, row) ? "true" : "false");
        break;
    case DUCKDB_UINT64:
        ow_text_addf(text, "%llu", (unsigned long long)((const uint64_t *)vector->data)[row]);
        break;
    case DUCKDB_FLOAT:
        append_real(((const float *)vector->data)[row], true, text);
        break;
    case DUCKDB_DOUBLE:
        append_real(((const double *)vector->data)[row], false, text);
        break;
    case DUCKDB_VARCHAR:
    case DUCKDB_BLOB:
        append_string(vector, row, limit, text);
        break;
    case DUCKDB_LIST:
        append_list(vector, row, limit, text);
        break;
    case DUCKDB_STRUCT:
        append_struct(vector, row, limit, text);
        break;
    default:
        ow_text_addf(text, "%lld", integer_at(vector, row));
    }
}

void ow_append_sql_name(ow_text *query, const char *name) {
    ow_text_add(query, "\"");
    for (; *name; name++)
        ow_text_addf(query, *name == '"' ? "\"\"" : "%c", *name);
    ow_text_add(query, "\"");
}

static void append_size(const ow_vector *vector, const char *value, int depth, ow_text *query) {
    ow_text inner = {0};
    if (vector->type == DUCKDB_VARCHAR) {
        ow_text_addf(query, "%zu + coalesce(strlen(%s::VARCHAR), 0)", sizeof(duckdb_string), value);
    } else if (vector->type == DUCKDB_BLOB) {
        ow_text_addf(query, "%zu + coalesce(octet_length(%s), 0)", sizeof(duckdb_string), value);
    } else if (vector->type == DUCKDB_LIST) {
        ow_text_addf(&inner, "item%d", depth);
        ow_text_addf(query, "%zu + coalesce(list_sum(list_transform(%s, lambda item%d: ", sizeof(duckdb_list_entry),
                     value, depth);
        append_size(vector->children, inner.failed ? "" : inner.data, depth + 1, query);
        ow_text_add(query, "))::BIGINT, 0)");
    } else {
        ow_text_add(query, "8");
    }
    for (uint64_t i = 0; vector->type == DUCKDB_STRUCT && i < vector->child_count; i++) {
        ow_text_truncate(&inner, 0);
        ow_text_addf(&inner, "(%s).", value);
        ow_append_sql_name(&inner, vector->children[i].name);
        ow_text_add(query, " + ");
        append_size(&vector->children[i], inner.failed ? "" : inner.data, depth + 1, query);
    }
    query->failed |= inner.failed;
    ow_text_free(&inner);
}

void ow_vector_append_size(const ow_vector *vector, const char *value, ow_text *query) {
    append_size(vector, value, 0, query);
}
