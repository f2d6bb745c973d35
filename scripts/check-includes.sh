#!/usr/bin/env bash
# Holds the #include lines under src/ to the architecture, and prints each one that breaks it.
#
# usage: check-includes.sh [PROJECT_FOLDER]
set -euo pipefail
cd "${1:-$(dirname "$0")/..}"

# shellcheck disable=SC2016
find src \( -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \) -print0 | sort -z | xargs -0 awk '
# A part may include its own headers, oneway.h, the parts that it uses, and all that those may include.
# "device" is the interface, src/device/*.h. Each folder below it is a back end, and a part of its own.
BEGIN {
    layer("base", "")
    layer("os", "base")
    layer("tensor", "base")
    layer("distributed", "os")
    layer("format", "os tensor")
    layer("op", "tensor")
    layer("device", "op distributed")
    layer("graph", "op os")
    layer("model", "graph format")
    layer("data", "format")
    layer("store", "format device")
    layer("engine", "graph store")
    layer("selftest", "graph device")
    layer("options", "model data")
    layer("session", "options selftest engine")
    layer("vision", "session")
    layer("generate", "session")
    layer("objective", "generate")
    layer("diffusion", "objective vision")
    layer("report", "objective")
    layer("output", "report")
    layer("task", "vision diffusion output")
    layer("train", "task")
    layer("command", "train")
    layer("cli", "")

    # Only os and cli know the OS. The rest have these headers from outside: ISO C, intrinsics and libraries.
    portable = "^(assert|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|stdalign|stdarg|stdatomic|stdbool|" \
               "stddef|stdint|stdio|stdlib|stdnoreturn|string|time|uchar|wchar|wctype|" \
               "[a-z0-9]*intrin|arm_[a-z0-9]*|jansson|pcre2|utf8proc|yaml|zlib|curl/curl|" \
               "nettle/[a-z0-9]*|csv|iconv|zstd|zstd_errors|jpeglib|jerror|png|lcms2|webp/decode|webp/demux)[.]h$"
}

# A part may use only those above it in the table, so there can be no cycle.
function layer(name, used,    names, count, i) {
    count = split(used, names, " ")
    for (i = 1; i <= count; i++)
        if (!(names[i] in uses)) {
            printf "scripts/check-includes.sh: %s uses %s, which must come before it\n", name, names[i]
            failed = 1
            exit
        }
    uses[name] = used
}

function part_of(path,    names, count) {
    count = split(path, names, "/")
    return names[1] == "device" && count > 2 ? "device/" names[2] : names[1]
}

function reaches(from, to,    used, count, i) {
    if (from == to)
        return 1
    count = split(from ~ /^device\// ? "device" : uses[from], used, " ")
    for (i = 1; i <= count; i++)
        if (reaches(used[i], to))
            return 1
    return 0
}

function exists(path,    line, found) {
    found = path == FILENAME || (getline line < path) >= 0
    if (path != FILENAME)
        close(path)
    return found
}

function complain(reason) {
    printf "%s:%d: %s\n", FILENAME, FNR, reason
    failed = 1
}

FNR == 1 {
    part = part_of(substr(FILENAME, length("src/") + 1))
    folder = FILENAME
    sub(/[^\/]*$/, "", folder)
    if (!(part in uses) && part !~ /^device\//)
        complain(part " is not in the table of scripts/check-includes.sh")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    header = $0
    sub(/^[^"<]*["<]/, "", header)
    sub(/[">].*$/, "", header)
    if (header ~ /[.][.]/) {
        complain("name " header " from src/, without ..")
    } else if (header == "oneway.h" || (header !~ /\// && exists(folder header))) {
        next
    } else if (exists("src/" header)) {
        opens_back_end = part == "device" && FILENAME ~ /[.]c$/ && header ~ /^device\//
        if (!opens_back_end && !reaches(part, part_of(header)))
            complain(part " may not include " header)
    } else if (part == "device/cuda" && header ~ /^(cudnn[a-z_]*|simulated_prelude)[.]h$|^[a-z_]+$/) {
        next # NVIDIA libraries, and the C++ that one of them needs
    } else if (part != "os" && part != "cli" && header !~ portable) {
        complain(part " may not include " header ": only src/os knows the OS")
    }
}

END { exit failed }
' >&2
