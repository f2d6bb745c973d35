// Requests for a repository's files, and for their list: redirects, retries, and what the hub's answers mean.
#include "format/hub/repo.h"

#include "base/numbers.h"
#include "base/system.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_REDIRECTS = 10, MOST_RETRIES = 5, LONGEST_PAUSE = 300, MOST_SIZE_DIGITS = 15 };

#define UNKNOWN_SIZE UINT64_MAX
#define LONGEST_LISTING (4 * OW_MIB)

// One question to the hub, over all of its attempts and redirects.
typedef struct {
    ow_hub_repo *repo;
    ow_hub_file file; // being learned in a look-up, and known in a download
    char commit[OW_HUB_COMMIT_DIGITS + 1];
    ow_hub_sink *sink; // NULL in a look-up
    void *user;
    uint64_t offset;  // of the next byte
    bool body_begun;  // in this attempt
    ow_status halted; // not OW_OK if the sink or the caller has ended it, with a message in `error`
    ow_error *error;
} exchange;

ow_status ow_hub_pause(const ow_hub_repo *repo, double seconds, ow_error *error) {
    double end = ow_seconds() + seconds;
    while (ow_seconds() < end) {
        OW_TRY(ow_check_stop(repo->report, error));
        ow_sleep(0.02);
    }
    return OW_OK;
}

// The message holds the cause.
static ow_status cannot_reach(ow_hub_repo *repo, ow_error *error) {
    repo->withheld = true;
    ow_error_prefix(error, "cannot reach %s for %s: ", repo->settings.shown, repo->name);
    return OW_REFUSED;
}

// The number that `text` starts with, which `end` must follow.
static uint64_t read_count(const char *text, char end) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > MOST_SIZE_DIGITS || text[digits] != end)
        return UNKNOWN_SIZE;
    return strtoull(text, NULL, 10);
}

// From W/"abc" or "abc". One that could not be a file's name is left out.
static void read_etag(const char *header, char etag[OW_HUB_LONGEST_ETAG + 1]) {
    header += ow_starts_with(header, "W/") ? 2 : 0;
    header += *header == '"';
    size_t length = strcspn(header, "\"");
    snprintf(etag, OW_HUB_LONGEST_ETAG + 1, "%.*s", (int)length, header);
    if (length > OW_HUB_LONGEST_ETAG || !ow_hub_is_plain_name(etag) || strchr(etag, '.'))
        etag[0] = '\0';
}

// The hub describes a large file as it redirects to the storage, whose own ETag means something else. So the first
// answer to give a fact wins.
static void learn_from_answer(exchange *ask) {
    const ow_http *http = ask->repo->http;
    bool final = ow_http_code(http) == 200;
    const char *commit = ow_http_header(http, "x-repo-commit");
    const char *etag = ow_http_header(http, "x-linked-etag"), *size = ow_http_header(http, "x-linked-size");
    if (!etag && final)
        etag = ow_http_header(http, "etag");
    if (!size && final)
        size = ow_http_header(http, "content-length");
    if (!ask->commit[0] && commit && ow_hub_is_hex(commit, OW_HUB_COMMIT_DIGITS))
        memcpy(ask->commit, commit, sizeof ask->commit);
    if (!ask->file.etag[0] && etag)
        read_etag(etag, ask->file.etag);
    if (ask->file.size == UNKNOWN_SIZE)
        ask->file.size = read_count(size, '\0');
}

static bool is_described(const exchange *ask) {
    return ask->commit[0] && ask->file.etag[0] && ask->file.size != UNKNOWN_SIZE;
}

static ow_status take_bytes(exchange *ask, const char *data, size_t bytes) {
    const ow_http *http = ask->repo->http;
    if (!ask->body_begun && ow_http_code(http) == 200) {
        ask->offset = 0; // the server does not do ranges
    } else if (!ask->body_begun) {
        const char *range = ow_http_header(http, "content-range");
        if (!range || !ow_starts_with(range, "bytes ") || read_count(range + strlen("bytes "), '-') != ask->offset)
            return ow_fail(ask->error, "%s sent the wrong part of %s", ask->repo->settings.shown, ask->file.name);
    }
    ask->body_begun = true;
    if (bytes > ask->file.size - ask->offset)
        return ow_fail(ask->error, "%s sent more of %s than its stated size of %s", ask->repo->settings.shown,
                       ask->file.name, ow_size_label(ask->file.size).text);
    OW_TRY(ask->sink(ask->user, ask->offset, data, bytes, ask->error));
    ask->offset += bytes;
    return OW_OK;
}

static bool on_bytes(void *user, const char *data, size_t bytes) {
    exchange *ask = user;
    if (ask->halted == OW_OK)
        ask->halted = take_bytes(ask, data, bytes);
    return ask->halted == OW_OK;
}

static bool on_poll(void *user) {
    exchange *ask = user;
    if (ask->halted == OW_OK)
        ask->halted = ow_check_stop(ask->repo->report, ask->error);
    return ask->halted != OW_OK;
}

// Compared as text, so that no difference between two parsers of URLs can make another host pass for the endpoint.
static bool is_at_endpoint(const char *endpoint, const char *url) {
    size_t scheme = strcspn(endpoint, ":") + strlen("://"), origin = scheme + strcspn(endpoint + scheme, "/");
    return strncmp(url, endpoint, origin) == 0 && url[origin] == '/';
}

// Follows redirects to the last answer, or to one that tells a look-up all that it needs. A failure leaves its bare
// cause in `cause`.
static ow_status attempt(exchange *ask, const char *url, ow_error *cause) {
    ow_hub_repo *repo = ask->repo;
    const ow_hub_settings *settings = &repo->settings;
    ask->body_begun = false;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        ow_http_request request = {
            .url = url,
            .token = is_at_endpoint(settings->endpoint, url) ? settings->token : NULL,
            .offset = ask->offset,
            .patience = ask->sink ? settings->download_patience : settings->lookup_patience,
            .user = ask,
            .receive = ask->sink ? on_bytes : NULL,
            .should_stop = on_poll,
        };
        OW_TRY(ow_http_send(repo->http, &request, cause));
        repo->answered = true;
        int code = ow_http_code(repo->http);
        if (!ask->sink && code < 400)
            learn_from_answer(ask);
        const char *next = code / 100 == 3 ? ow_http_redirect(repo->http) : NULL;
        if (!next || (!ask->sink && is_described(ask)))
            return OW_OK;
        if (!ow_starts_with(next, "https://") && !(ow_starts_with(next, "http://") && ow_starts_with(url, "http://")))
            return ow_fail(cause, "it redirects to an address that is not https");
        url = ow_arena_format(&repo->arena, "%s", next);
        if (!url)
            return ow_out_of_memory(cause);
    }
    return ow_fail(cause, "it redirects more than %d times", MOST_REDIRECTS);
}

// Whether an attempt that was answered should be made again, and why.
static bool is_setback(const exchange *ask, ow_error *cause) {
    int code = ow_http_code(ask->repo->http);
    if (code == 408 || code == 429 || code >= 500) {
        ow_error_set(cause, "HTTP %d%s", code, code == 429 ? ", too many requests" : "");
        return true;
    }
    if (ask->sink && code / 100 == 2 && ask->file.size != UNKNOWN_SIZE && ask->offset < ask->file.size) {
        ow_error_set(cause, "%s ended early", ask->file.name);
        return true;
    }
    return false;
}

// A download that is getting somewhere goes on at once. Else the server may say how long to wait, or the wait doubles.
static double pause_before_retry(const ow_hub_repo *repo, int failures) {
    uint64_t asked = read_count(ow_http_header(repo->http, "retry-after"), '\0');
    const char *quota = ow_http_header(repo->http, "ratelimit"); // "resolvers";r=0;t=55: none left for 55 seconds
    const char *reset = quota && ow_http_code(repo->http) == 429 ? strstr(quota, ";t=") : NULL;
    if (asked == UNKNOWN_SIZE && reset)
        asked = read_count(reset + strlen(";t="), '\0');
    if (asked != UNKNOWN_SIZE)
        return (double)OW_MIN(asked, LONGEST_PAUSE);
    return failures > 0 ? 0.5 * (1 << failures) : 0;
}

static void add_escaped(ow_text *url, const char *text, bool keep_slashes) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        const bool plain = (*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) || (*at == '/' && keep_slashes);
        ow_text_addf(url, plain ? "%c" : "%%%02X", *at);
    }
}

// Of a file, or if `name` is NULL of the list of files. NULL if memory ran out.
static const char *url_of(ow_hub_repo *repo, const char *name) {
    const char *kind = repo->is_data ? "datasets/" : name ? "" : "models/";
    ow_text url = {0};
    ow_text_addf(&url, name ? "%s/%s%s/resolve/" : "%s/api/%s%s/revision/", repo->settings.endpoint, kind, repo->name);
    add_escaped(&url, repo->commit[0] ? repo->commit : repo->revision, false);
    ow_text_add(&url, name ? "/" : "");
    add_escaped(&url, name ? name : "", true);
    const char *kept = url.failed ? NULL : ow_arena_strndup(&repo->arena, url.data, url.length);
    ow_text_free(&url);
    return kept;
}

// Makes attempts until one gets an answer that another would not change.
static ow_status persist(exchange *ask, const char *url, ow_error *error) {
    ow_hub_repo *repo = ask->repo;
    if (!repo->http && ow_http_new(repo->settings.ca_file, repo->settings.ca_folder, &repo->http, error) != OW_OK)
        return cannot_reach(repo, error);
    if (!url)
        return ow_out_of_memory(error);
    uint64_t furthest = ask->offset;
    for (int failures = 0;;) {
        ow_error cause;
        if (ask->file.size == UNKNOWN_SIZE) // a list cannot be resumed
            ask->offset = 0;
        ow_status status = attempt(ask, url, &cause);
        OW_TRY(ask->halted);
        bool complete = ask->body_begun && ask->offset == ask->file.size;
        if (complete || (status == OW_OK && !is_setback(ask, &cause)))
            return OW_OK;
        failures = ask->offset > furthest && ask->file.size != UNKNOWN_SIZE ? 0 : failures + 1;
        furthest = OW_MAX(furthest, ask->offset);
        // A hub that has never answered is taken to be out of reach, which the user should learn at once.
        if (failures > MOST_RETRIES || !repo->answered || repo->impatient) {
            *error = cause;
            return cannot_reach(repo, error);
        }
        double pause = pause_before_retry(repo, failures);
        ow_note(repo->report, "%s: %s; trying again in %s", ask->file.name, cause.message,
                ow_duration_label(pause).text);
        OW_TRY(ow_hub_pause(repo, pause, error));
    }
}

static bool error_code_is(const ow_hub_repo *repo, const char *expected) {
    const char *code = ow_http_header(repo->http, "x-error-code");
    return code && strcmp(code, expected) == 0;
}

// The hub gives one answer for a private model and for one that does not exist.
static ow_status explain_refusal(ow_hub_repo *repo, const char *name, ow_error *error) {
    const char *hub = repo->settings.shown;
    const char *advice = repo->settings.token ? "check that your token (HF_TOKEN) is valid and may read it"
                                              : "set HF_TOKEN to a token that may read it";
    int code = ow_http_code(repo->http);
    repo->withheld = true;
    if (error_code_is(repo, "GatedRepo"))
        return ow_refuse(error, "%s is gated: accept its terms at %s/%s%s, and %s", repo->name, hub,
                         repo->is_data ? "datasets/" : "", repo->name, advice);
    if (error_code_is(repo, "RevisionNotFound"))
        return ow_refuse(error, "%s has no branch, tag or commit '%s' at %s", repo->name, repo->revision, hub);
    if (!repo->commit[0] && (code == 401 || code == 403 || code == 404))
        return ow_refuse(error,
                         "found no %s %s@%s at %s (HTTP %d), and no folder of that name; check the spelling, or if "
                         "it is private or gated, %s",
                         repo->is_data ? "data set" : "model", repo->name, repo->revision, hub, code, advice);
    if (code == 401 || code == 403)
        return ow_refuse(error, "%s withholds %s of %s (HTTP %d); %s", hub, name, repo->name, code, advice);
    return ow_refuse(error, "%s answered HTTP %d for %s of %s", hub, code, name, repo->name);
}

ow_status ow_hub_look_up(ow_hub_repo *repo, const char *name, ow_hub_file *file, ow_error *error) {
    exchange ask = {repo, {name, .size = UNKNOWN_SIZE}, .error = error};
    memcpy(ask.commit, repo->commit, sizeof ask.commit);
    OW_TRY(persist(&ask, url_of(repo, name), error));
    int code = ow_http_code(repo->http);
    bool absent = error_code_is(repo, "EntryNotFound");
    if (code == 404 && (absent || (repo->commit[0] && !ow_http_header(repo->http, "x-error-code")))) {
        *file = (ow_hub_file){name, .surely_absent = absent};
        return OW_OK;
    }
    if (code >= 400)
        return explain_refusal(repo, name, error);
    if (!is_described(&ask)) {
        ow_error_set(error, "the answer for %s lacks a valid commit, ETag or size, so it is not a hub's", name);
        return cannot_reach(repo, error);
    }
    memcpy(repo->commit, ask.commit, sizeof ask.commit);
    *file = ask.file;
    file->exists = true;
    return OW_OK;
}

ow_status ow_hub_receive(ow_hub_repo *repo, const ow_hub_file *file, uint64_t offset, ow_hub_sink *sink, void *user,
                         ow_error *error) {
    exchange ask = {repo, *file, .sink = sink, .user = user, .offset = offset, .error = error};
    OW_TRY(persist(&ask, url_of(repo, file->name), error));
    return ask.offset == file->size ? OW_OK : explain_refusal(repo, file->name, error);
}

static ow_status keep_listing(void *user, uint64_t offset, const char *data, size_t bytes, ow_error *error) {
    ow_text *body = user;
    if (offset + bytes > LONGEST_LISTING)
        return ow_refuse(error,
                         "the repository's list of files is over %s; download those that you need, and name them",
                         ow_size_label(LONGEST_LISTING).text);
    ow_text_truncate(body, (size_t)offset);
    ow_text_append(body, data, bytes);
    return body->failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_hub_receive_listing(ow_hub_repo *repo, ow_text *body, ow_error *error) {
    exchange ask = {
        repo, {"the list of files", .size = UNKNOWN_SIZE}, .sink = keep_listing, .user = body, .error = error};
    OW_TRY(persist(&ask, url_of(repo, NULL), error));
    return ow_http_code(repo->http) == 200 ? OW_OK : explain_refusal(repo, ask.file.name, error);
}
