#!/usr/bin/env bash
# Builds the fuzzer, and runs each target of tests/fuzz, or those named. What they learn stays in BUILD_FOLDER/corpus,
# for the next run. FUZZ_SEED fixes the mutations. An input that breaks a reader is left in BUILD_FOLDER/found: mend the
# reader, then move the input to tests/fuzz/inputs/TARGET, where `make test` replays it.
#
# usage: fuzz.sh BUILD_FOLDER JOBS SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1 jobs=$2 seconds=$3
targets=("${@:4}")
[[ ${#targets[@]} != 0 ]] || read -r -a targets <<<"$(cd tests/fuzz/inputs && echo *)"

# Prints files as a bundle (tests/fuzz/fuzz.h). Tensors are left out, unless some hold a quantization's settings.
bundle() {
    local file end
    for file in "$@"; do
        [[ -f $file ]] || continue
        printf '\n-- %s --\n' "${file##*/}"
        if [[ $file != *.safetensors ]]; then
            tr -d ' \n' <"$file"
            continue
        fi
        end=$((8 + $(od -An -N4 -tu4 "$file")))
        head -c $end "$file" | tail -c +9
        if grep -qE 'quant_state|qzeros|weight_shape' "$file"; then
            printf '\0'
            tail -c +$((end + 1)) "$file"
        fi
    done
}

# The tests' models are seeds too, alone and with their adapters.
seed_models() {
    local model seed
    for model in tests/golden/*/model tests/model/quantized/*fixtures/*/model; do
        seed=$folder/corpus/safetensors/${model//\//-}
        bundle "$model"/{config.json,*.index.json,*.safetensors} >"$seed"
        bundle "$model"/config.json "$model"/../adapter/adapter_* >"$seed-adapter"
    done
}

# The quoted words of a reader's source are those that it looks for in its input.
dictionary() {
    local sources=()
    case $1 in
    template) sources=(src/format/jinja) ;;
    tokenizer) sources=(src/format/tokenizer) ;;
    safetensors) sources=(src/format/safetensors* src/model/*.c src/model/packed) ;;
    gguf) sources=(src/format/gguf src/model/gguf) ;;
    checkpoint) sources=(src/output/checkpoint/checkpoint.c) ;;
    records) sources=(src/data) ;;
    image) sources=(src/format/image) ;;
    options) sources=(src/options) ;;
    esac
    cat "tests/fuzz/dictionaries/$1"
    grep -rhoE '"[A-Za-z_][A-Za-z0-9_.-]{1,40}"' "${sources[@]}" | sort -u
}

fuzz() {
    local log=$folder/$1.log
    dictionary "$1" >"$folder/$1.dictionary"
    if ! FUZZ_TARGET=$1 UBSAN_OPTIONS=print_stacktrace=1 "$folder/tests/fuzz/fuzzer" -seed="${FUZZ_SEED:-0}" \
        -max_total_time="$seconds" -timeout=60 -dict="$folder/$1.dictionary" -artifact_prefix="$folder/found/$1-" \
        "$folder/corpus/$1" "tests/fuzz/inputs/$1" >"$log" 2>&1; then
        tail -n 100 "$log"
        return 1
    fi
    awk -v target="$1" '$2 == "DONE" { print target ": " substr($1, 2) " inputs reached " $4 " edges" }' "$log"
}

cmake -S . -B "$folder" --log-level=WARNING -DCMAKE_C_COMPILER=clang -DONEWAY_FUZZ=ON -DONEWAY_CUDA=OFF \
    -DONEWAY_SANITIZE=address,undefined
cmake --build "$folder" --parallel "$jobs" --target fuzzer
mkdir -p "$folder"/{found,corpus/{safetensors,image}}
seed_models
cp tests/images/{files,colours}/*.{jpg,png,webp} "$folder/corpus/image"
[[ -w /dev/shm ]] && export TMPDIR=/dev/shm # each input is written as files
for target in "${targets[@]}"; do
    mkdir -p "$folder/corpus/$target"
    fuzz "$target"
done
