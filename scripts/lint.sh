#!/usr/bin/env bash
# usage: lint.sh check|format BUILD_FOLDER JOBS
# `check` runs every check, and fails at the end if any did. It needs a configured build folder.
set -euo pipefail
cd "$(dirname "$0")/.."
action=$1 folder=$2 jobs=$3
venv=$folder/lint-venv

# Versions differ in what they ask for, so the one that the settings were written for comes first.
clang_format=$(command -v clang-format-14 || command -v clang-format)
clang_tidy=$(command -v clang-tidy-14 || command -v clang-tidy)

sources() {
    find . \( -path './build*' -o -path "./$folder" -o -path ./out -o -path './.*' \) -prune -o -name "$1" -print | sort
}

c_and_its_kin() {
    for pattern in '*.[ch]' '*.cu' '*.cuh' '*.cpp'; do
        sources "$pattern"
    done
}

install_python_tools() {
    cmp -s scripts/lint-requirements.txt "$venv/installed.txt" && return
    echo "Installing ruff and mypy in $venv" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r scripts/lint-requirements.txt
    cp scripts/lint-requirements.txt "$venv/installed.txt"
}

check_c_format() {
    c_and_its_kin | xargs "$clang_format" --dry-run --Werror
}

check_includes() {
    bash tests/scripts/test_check_includes.sh && bash scripts/check-includes.sh
}

check_shell() {
    sources '*.sh' | xargs shellcheck --external-sources .ci/run
}

check_python() {
    sources '*.py' | xargs "$venv/bin/ruff" check && sources '*.py' | xargs "$venv/bin/ruff" format --check
}

# A folder at a time, because scripts in different folders may have the same name.
check_python_types() {
    local script_folder status=0
    for script_folder in $(sources '*.py' | grep -v '^./tests/' | xargs -n 1 dirname | sort -u); do
        "$venv/bin/mypy" "$script_folder"/*.py || status=1
    done
    return $status
}

check_c() {
    python3 scripts/one_command_per_file.py "$folder" "$folder/tidy" |
        xargs -n 1 -P "$jobs" "$clang_tidy" --quiet -p "$folder/tidy" 2>&1 | sed '/^[0-9]* warnings* generated\.$/d'
}

install_python_tools
if [[ $action == format ]]; then
    c_and_its_kin | xargs "$clang_format" -i
    sources '*.py' | xargs "$venv/bin/ruff" format
    exit
fi

failed=()
for check in c_format includes shell python python_types c; do
    echo "== lint: $check"
    "check_$check" || failed+=("$check")
done
if [[ ${#failed[@]} != 0 ]]; then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
