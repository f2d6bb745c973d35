#include "base/child.h"

#include "base/memory.h"
#include "base/path.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef __GLIBC__
extern char **environ;
#endif

enum { READ_END, WRITE_END };
enum { POLL_MILLISECONDS = 100 };
static const double grace_seconds = 2;

struct ow_child {
    pid_t id; // of its process group too, so that a terminal's Ctrl-C reaches only us
    // We keep both ends of its input, so that writing never raises SIGPIPE.
    int input[2], output[2];
    bool stuck; // it owes a reply
};

// Cuts `text` into words in place. False if a quote is left open.
static bool split_words(char *text, char **words) {
    char *to = text;
    for (const char *from = text + strspn(text, " \t"); *from; from += strspn(from, " \t")) {
        char quote = 0;
        for (*words++ = to; *from && (quote || !strchr(" \t", *from)); from++) {
            if (*from == quote)
                quote = 0;
            else if (!quote && strchr("'\"", *from))
                quote = *from;
            else
                *to++ = *from;
        }
        if (quote)
            return false;
        from += *from != '\0';
        *to++ = '\0';
    }
    return true;
}

static void close_end(int *end) {
    if (*end >= 0)
        close(*end);
    *end = -1;
}

static bool open_pipe(int ends[2]) {
    return pipe(ends) == 0 && fcntl(ends[READ_END], F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(ends[WRITE_END], F_SETFD, FD_CLOEXEC) == 0;
}

// Returns an errno.
static int spawn(ow_child *child, char **words) {
    if (!open_pipe(child->input) || !open_pipe(child->output) ||
        fcntl(child->input[WRITE_END], F_SETFL, O_NONBLOCK) != 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t ignored_by_us;
    sigemptyset(&ignored_by_us);
    sigaddset(&ignored_by_us, SIGPIPE);
    sigaddset(&ignored_by_us, SIGXFSZ);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_by_us);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    int cause = posix_spawn_file_actions_adddup2(&actions, child->input[READ_END], STDIN_FILENO);
    cause = cause ? cause : posix_spawn_file_actions_adddup2(&actions, child->output[WRITE_END], STDOUT_FILENO);
    pid_t id = 0;
    cause = cause ? cause : posix_spawnp(&id, words[0], &actions, &attributes, words, environ);
    child->id = cause ? 0 : id;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close_end(&child->output[WRITE_END]);
    return cause;
}

static ow_status start(ow_child *child, char *command, char **words, ow_error *error) {
    if (strchr(command, '/') && ow_path_exists(command))
        words[0] = command;
    else if (!split_words(command, words))
        return ow_refuse(error, "a quote is not closed");
    if (!words[0])
        return ow_refuse(error, "it names no program");
    const int cause = spawn(child, words);
    if (cause == 0)
        return OW_OK;
    return ow_refuse(error, "cannot start %.300s: %s%s", words[0], strerror(cause),
                     ow_path_exists(words[0]) ? "; give it a #! line, make it executable and name it by a path, as in "
                                                "./reward.py, or put its interpreter first, as in 'python3 reward.py'"
                                              : "");
}

ow_status ow_child_start(const char *command, ow_child **child, ow_error *error) {
    char *text = ow_strdup(command), **words = (char **)ow_alloc(strlen(command) + 2, sizeof *words);
    *child = ow_alloc(1, sizeof **child);
    if (*child)
        **child = (ow_child){0, {-1, -1}, {-1, -1}};
    const ow_status status = text && words && *child ? start(*child, text, words, error) : ow_out_of_memory(error);
    ow_free(text);
    ow_free((void *)words);
    if (status != OW_OK) {
        ow_child_stop(*child);
        *child = NULL;
    }
    return status;
}

// It is left unreaped, so that its id stays its own until ow_child_stop.
static bool ends_within(const ow_child *child, double seconds, siginfo_t *end) {
    for (const double deadline = ow_seconds() + seconds;; ow_sleep(0.002)) {
        end->si_pid = 0;
        if (waitid(P_PID, (id_t)child->id, end, WEXITED | WNOHANG | WNOWAIT) != 0 || end->si_pid != 0)
            return end->si_pid != 0;
        if (ow_seconds() >= deadline)
            return false;
    }
}

static ow_status explain_end(const ow_child *child, ow_error *error) {
    siginfo_t end;
    if (!ends_within(child, grace_seconds, &end))
        return ow_fail(error, "it closed its stdout without a reply");
    if (end.si_code != CLD_EXITED)
        return ow_fail(error, "it was killed by signal %d (%s)", end.si_status, strsignal(end.si_status));
    return ow_fail(error, "it exited with status %d without a reply%s", end.si_status,
                   end.si_status == 0 ? "; it must go on reading lines until its stdin ends" : "");
}

static ow_status take_output(ow_child *child, const ow_callbacks *report, ow_text *reply, ow_error *error) {
    char piece[1024];
    const ssize_t count = read(child->output[READ_END], piece, sizeof piece);
    if (count < 0 && errno == EINTR)
        return OW_OK;
    if (count <= 0) {
        OW_TRY(ow_check_stop(report, error)); // a scheduler signals every process of a job
        return explain_end(child, error);
    }
    ow_text_append(reply, piece, (size_t)count);
    if (reply->failed)
        return ow_out_of_memory(error);
    return reply->length > OW_LONGEST_REPLY ? ow_fail(error, "its reply is over %d bytes", OW_LONGEST_REPLY) : OW_OK;
}

// Every later reply would be taken for another line's.
static ow_status fail_for_surplus(const ow_text *reply, ow_error *error) {
    return ow_fail(error, "it wrote more than one line for each that it read (\"%.100s\"); print all else to stderr",
                   reply->data);
}

ow_status ow_child_ask(ow_child *child, const ow_text *line, double most_seconds, const ow_callbacks *report,
                       ow_text *reply, ow_error *error) {
    const double deadline = ow_seconds() + most_seconds;
    ow_text_truncate(reply, 0);
    child->stuck = true;
    for (size_t sent = 0; reply->length == 0 || !memchr(reply->data, '\n', reply->length);) {
        struct pollfd ends[] = {{child->output[READ_END], POLLIN}, {child->input[WRITE_END], POLLOUT}};
        OW_TRY(ow_check_stop(report, error));
        const int ready = poll(ends, sent < line->length ? 2 : 1, POLL_MILLISECONDS);
        if (ready == 0 && ow_seconds() > deadline)
            return ow_fail(error, "it gave no reply within %g s; it must flush its stdout after each line",
                           most_seconds);
        if (ready > 0 && ends[0].revents) {
            OW_TRY(take_output(child, report, reply, error));
            if (sent < line->length && reply->length > 0)
                return fail_for_surplus(reply, error);
        } else if (ready > 0) {
            const ssize_t count = write(child->input[WRITE_END], line->data + sent, line->length - sent);
            sent += count > 0 ? (size_t)count : 0;
        }
    }
    if (memchr(reply->data, '\n', reply->length - 1))
        return fail_for_surplus(reply, error);
    ow_text_truncate(reply, reply->length - 1);
    child->stuck = false;
    return OW_OK;
}

void ow_child_stop(ow_child *child) {
    if (!child)
        return;
    close_end(&child->input[WRITE_END]);
    siginfo_t end;
    if (child->id > 0) {
        ends_within(child, child->stuck ? 0 : grace_seconds, &end);
        kill(-child->id, SIGKILL);
        kill(child->id, SIGKILL); // it may have left its group
        while (waitpid(child->id, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    close_end(&child->input[READ_END]);
    close_end(&child->output[READ_END]);
    close_end(&child->output[WRITE_END]);
    ow_free(child);
}
