#!/usr/bin/env bash
# usage: gpu_kit.sh BUILD_FOLDER KIT_FOLDER NAME [simulated]
# Puts the built target `gpu_kit` into the kit as the build NAME. The kit's other builds stay.
set -euo pipefail
build=$(realpath "$1") kit=$(realpath -m "$2") name=$3 simulated=${4:-}
cd "$(dirname "$0")/.."
# shellcheck source=packaging/bundle.sh
. packaging/bundle.sh

if [[ ! $name =~ ^[A-Za-z0-9][A-Za-z0-9._-]*$ ]]; then
    echo "NAME=$name: a build's name has only letters, digits, dots, dashes and underscores." >&2
    exit 2
fi
if [[ -d $kit && ! -f $kit/bench/gpu_check.py && -n $(ls -A "$kit") ]]; then
    echo "KIT=$kit holds other files; name a new folder." >&2
    exit 2
fi
own=$kit/builds/$name
rm -rf "$own" "$kit"/{bench,examples,tests,simulator}
mkdir -p "$own"
cp --parents --recursive bench/*.py examples/tiny-model/tokenizer.json tests/golden tests/pipelines/{qwen_image,qwen_image21,krea2} \
    tests/vision/goldens LICENSE "$kit"
cp "$build"/kit/* "$own"
strip "$own"/*
{
    echo "build: $name, from commit $(git describe --always --dirty 2>/dev/null || echo unknown), for $(uname -m)"
    sed -n 's/^ONEWAY_\(CUDA_ARCHITECTURES\|NVCC_FLAGS\):[A-Z]*=\(..*\)/\L\1\E: \2/p' "$build/CMakeCache.txt"
} >"$own/about.txt"
nettle=/usr/share/doc/nettle-dev/copyright # it is linked statically
if [[ -f $nettle ]]; then install -D -m 644 "$nettle" "$kit/licenses/nettle"; fi
bundle_libraries "$build/kit/test_cuda_training" "$kit/lib" "$kit/licenses" oneway_kit
if [[ $simulated ]]; then
    mkdir "$kit/simulator"
    cp --no-dereference "$build"/tests/simulator/lib*.so* "$kit/simulator"
fi

cat >"$kit/check" <<'END'
#!/bin/sh
# Checks and measures this machine's GPU; see --help. PYTHON names one with PyTorch, to compare with.
exec "${PYTHON:-python3}" -B "$(dirname "$0")/bench/gpu_check.py" "$@"
END
chmod +x "$kit/check"
echo "$kit/check is ready, with $(du -s --apparent-size --si "$kit" | cut -f 1)B in its folder."
