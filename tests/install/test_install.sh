#!/usr/bin/env bash
# usage: test_install.sh BUILD_FOLDER
# Installs, moves the tree, and uses each part of it.
set -eEuo pipefail
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

check_exports() {
    diff <(nm --dynamic --defined-only "$libraries/liboneway.so" | awk '{ print $3 }' | sort) \
        <(sed 's|//.*||' "$prefix/include/oneway.h" | grep -o 'ow_[a-z0-9_]*(' | tr -d '(' | sort)
}

# Prints what bash would offer for the last of the words.
offers() {
    COMP_WORDS=(oneway "$@") COMP_CWORD=$#
    _oneway oneway "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
    echo "${COMPREPLY[*]}"
}

check_completion() {
    # shellcheck source=/dev/null
    . "$prefix/share/bash-completion/completions/oneway"
    [[ $(offers tr) == train && $(offers help doc) == doctor ]]
    [[ $(offers train --batch) == "--batch-size --batch-tokens" && $(offers doctor --batch) == "" ]]
    [[ $(offers train --offload s) == simplex && $(offers train --offload = d) == duplex ]]
    [[ $(offers train --resume --ran) == --rank && $(offers train --model "") == "" ]]
}

check_manual() {
    local command
    grep -q 'batch\\-size' "$prefix/share/man/man1/oneway.1"
    diff <(sed -n 's/\\-/-/g; s/^\\fB\(--[a-z0-9-]*\).*/\1/p' "$prefix/share/man/man1/oneway.1" | sort) \
        <(for command in $(offers help ""); do "$prefix/bin/oneway" "$command" --help; done |
            sed -n 's/^  \(--[a-z0-9-]*\).*/\1/p' | sort -u)
}

check_embedding() {
    local program
    # shellcheck disable=SC2046
    "${CC:-cc}" -std=c99 -Wall -Wextra -pedantic -Werror "$prefix/share/doc/oneway/examples/embed.c" -o by_pkg_config \
        $(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs oneway) -Wl,-rpath,"$libraries"
    cmake -S "$source/tests/install/user" -B user -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
    cmake --build user >/dev/null
    for program in ./by_pkg_config user/on_shared user/on_static; do
        "$program" tiny-model "$program.out" >"$program.txt" 2>log || { cat log >&2 && false; }
        cmp by_pkg_config.out/adapter_model.safetensors "$program.out/adapter_model.safetensors"
    done
    awk 'NR == 1 { first = $NF } END { exit !(NR == 12 && $NF < first) }' by_pkg_config.txt
}

check_uninstalling() {
    mv moved first
    touch first/bin/other
    cmake -DLIST=installed.txt -P "$source/cmake/uninstall.cmake"
    [[ $(find first -name '*oneway*' -o ! -type d) == first/bin/other ]]
}

cmake --install "$build" --prefix "$work/first" >/dev/null
mv "$build/install_manifest.txt" installed.txt
mv first moved
prefix=$work/moved
libraries=$(dirname "$(find "$prefix" -name liboneway.a)")
if grep -rlF "$build" "$prefix"; then
    echo "These name the build folder." >&2
    exit 1
fi
check_program "$prefix/bin/oneway"
check_exports
check_completion
check_manual
check_embedding
check_uninstalling
