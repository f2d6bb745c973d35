#!/usr/bin/env bash
# Checks oneway on this machine's GPU, then measures it: `make gpu-check`. It installs nothing, needs no network, and
# stops within ten minutes. What it prints is also kept in $BUILD/gpu/report.txt.
#
#   SIMULATED=1          a tiny run on the simulator, which checks only this script, and shows no timing
#   PYTHON               one with torch, transformers and peft, to compare with (python3)
#   ONEWAY_BENCH_MODELS  where the random models go for a while: up to 17 GB on a real disk ($BUILD/gpu)
set -uo pipefail
cd "$(dirname "$0")/.." || exit

simulated=${SIMULATED:-}
python=${PYTHON:-python3}
build=${BUILD:-build}/gpu
limit=580 # seconds
outcomes=()

has() { command -v "$1" >/dev/null; }

refuse() {
    echo "gpu-check: $1" >&2
    exit 2
}

# Sets `architectures` to those of the machine's cards, as 86;90.
find_cards() {
    local found
    has nvidia-smi || refuse "this machine has no NVIDIA driver (nvidia-smi is missing). Without a GPU, make test runs \
the kernels on a simulator."
    found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1) || refuse "no GPU answers: $found"
    architectures=$(tr -d '. ' <<<"$found" | sort -u | paste -s -d ';')
}

# Names all that is missing at once, since a rented machine is paid for by the minute.
find_tools() {
    local complete=true architecture
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    bash scripts/install-deps.sh --check build || complete=false
    for tool in nvcc c++ timeout "$python"; do
        has "$tool" || { echo "Missing: $tool." >&2 && complete=false; }
    done
    $complete || refuse "install what is missing, and run it again"
    for architecture in ${architectures//;/ }; do
        grep -qx "compute_$architecture" <<<"$(nvcc --list-gpu-arch)" || refuse "this nvcc cannot compile for sm_$architecture"
    done
}

# step NAME MOST_SECONDS COMMAND...
step() {
    local name=$1 left=$((limit - SECONDS)) status
    printf '\n== %s\n' "$name"
    timeout --foreground --kill-after=5 $((left < 1 ? 1 : left < $2 ? left : $2)) "${@:3}"
    status=$?
    case $status in
    0) outcomes+=("ok: $name") ;;
    124) outcomes+=("OUT OF TIME: $name") ;;
    *) outcomes+=("FAILED with status $status: $name") ;;
    esac
    return $status
}

# The driver's errors are not the sanitizer's to report: a kernel is looked for in each module in turn.
sanitize() {
    if [[ $simulated ]] || ! has compute-sanitizer; then
        outcomes+=("NOT RUN, for want of ${simulated:+a GPU for }compute-sanitizer: $1 on $2")
        return
    fi
    step "$1 on $2" 40 compute-sanitizer --tool "$1" --report-api-errors no \
        --error-exitcode 1 --print-limit 10 "${@:3}"
}

main() {
    local ops=$build/tests/test_cuda_ops training=$build/tests/test_cuda_training
    [[ $simulated ]] && echo "SIMULATED: no GPU takes part, and nothing here says how one behaves."
    [[ $simulated ]] || nvidia-smi --query-gpu=name,driver_version,memory.total,pcie.link.gen.max,pcie.link.width.max --format=csv
    nvcc --version | grep release
    step configure 60 cmake -S . -B "$build" --log-level=WARNING -DONEWAY_CUDA_ARCHITECTURES="$architectures" \
        --no-warn-unused-cli -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF || return
    [[ -d $build/CMakeFiles/cudnn_graph.dir ]] ||
        echo "Missing, so cudnn attention is left out: cudnn.h, or what scripts/install-deps.sh cudnn fetches."
    step "build for sm_$architectures" 300 cmake --build "$build" --parallel "${JOBS:-4}" --target oneway \
        bench_make_inputs bench_gpu_attention test_cuda_ops test_cuda_training test_cudnn || return
    if [[ $simulated ]]; then
        export LD_LIBRARY_PATH=$build/tests/simulator
        step doctor 60 bash -o pipefail -c "$(printf %q "$build/oneway") doctor | sed '/the bus carries/d'"
    else # a toolkit that was only unpacked is not on the loader's path
        LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$(dirname "$(realpath "$(command -v nvcc)")")/../lib64
        export LD_LIBRARY_PATH
        step doctor 60 "$build/oneway" doctor
    fi
    step "the operation table" 90 "$ops" "${simulated:+rope}*"
    step "cuDNN attention" 60 "$build/tests/test_cudnn"
    sanitize memcheck "attention" "$ops" 'attention*'
    sanitize memcheck "a whole run" "$training" 'an_interrupted*'
    sanitize racecheck "a whole run with flash attention" --kernel-name kns=ow_ "$training" 'flash*'
    step "parity with the goldens, and between schedules" 90 "$training" "${simulated:+an_interrupted}*"
    step speed $limit env BUILD="$build" "$python" bench/gpu_speed.py $((limit - SECONDS - 10)) ${simulated:+simulated}
    printf '\n== Summary%s\n' "${simulated:+ of a SIMULATED run}"
    printf '%s\n' "${outcomes[@]}"
    ! grep -q '^FAILED\|^OUT OF TIME' <<<"$(printf '%s\n' "${outcomes[@]}")"
}

architectures=80
frontend=$(realpath -m "${BUILD:-build}/cudnn-frontend/include")
export CMAKE_INCLUDE_PATH=$frontend${CMAKE_INCLUDE_PATH:+:$CMAKE_INCLUDE_PATH}
[[ $simulated ]] || find_cards
find_tools
mkdir -p "$build" && build=$(realpath "$build") || exit
main 2>&1 | tee "$build/report.txt"
