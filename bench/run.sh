#!/usr/bin/env bash
# Runs the benchmarks: all of them, or the sections named. See bench/main.py for the sections and the settings.
# The peers run in $PYTHON, or else in a virtual environment that is made on first use.
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILD=${BUILD:-build}

make_environment() {
    local venv=$1
    echo "Installing PyTorch and the other peers into $venv" >&2
    python3 -m venv "$venv"
    # On Linux, PyPI's torch brings gigabytes of CUDA libraries, so PyTorch's own CPU build is tried first.
    "$venv/bin/pip" install --quiet --retries 1 --index-url https://download.pytorch.org/whl/cpu torch ||
        "$venv/bin/pip" install --quiet torch
    "$venv/bin/pip" install --quiet 'transformers>=5' 'diffusers>=0.37' peft tokenizers safetensors numpy pillow
    touch "$venv/complete"
}

if [[ -z ${PYTHON:-} ]]; then
    [[ -e $BUILD/bench/venv/complete ]] || make_environment "$BUILD/bench/venv"
    PYTHON=$BUILD/bench/venv/bin/python
fi
exec "$PYTHON" bench/main.py "$@"
