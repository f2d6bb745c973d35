#!/usr/bin/env bash
# Installs what is missing of each group named: build, emulators, fuzz, lint, mpi, dist, windows, wine, nvcc, cudnn, parquet.
# With nothing missing it does nothing.
# It installs on Debian and Ubuntu only; elsewhere it prints the command to run, and fails.
# The group nvcc is the compilers of GPU kernels that pyproject.toml names, which pip puts in $BUILD (build).
# The group cudnn is the headers of NVIDIA's cudnn-frontend. Where there is an nvcc, pip puts them there too.
# The group parquet is DuckDB's library, which pip puts there too, unless ONEWAY_DUCKDB names one.
# With --no-root first, it prints apt's command in place of running it. With --check first, it does not run pip either.
set -euo pipefail

missing=() # of names for people
apt=() dnf=() pacman=() brew=()
frontend=${BUILD:-build}/cudnn-frontend wants_frontend=
wheels=${BUILD:-build}/wheels wants_wheels=
duckdb=${BUILD:-build}/duckdb wants_duckdb=

has() { command -v "$1" >/dev/null; }
has_library() { pkg-config --exists "$1" 2>/dev/null; }
has_header() { "${CC:-cc}" -I"${HOMEBREW_PREFIX:-/opt/homebrew}/include" -E -include "$1" -x c /dev/null >/dev/null 2>&1; }
has_pip() { python3 -m pip --version >/dev/null 2>&1; }
has_venv() { python3 -c 'import ensurepip, venv' 2>/dev/null; }
# A compiler is of no use without its C library. Takes the compiler, and the library's file.
has_compiler() { has "$1" && [[ $("$1" -print-file-name="$2") == /* || $(uname) == Darwin ]]; }

# need NAME APT DNF PACMAN BREW CHECK...: each of the four is a list of packages, or "" where there is none.
need() {
    "${@:6}" && return
    missing+=("$1")
    # shellcheck disable=SC2206
    apt+=($2) dnf+=($3) pacman+=($4) brew+=($5)
}

need_build() {
    need "a C compiler" "gcc libc6-dev" gcc gcc llvm has_compiler "${CC:-cc}" crt1.o
    need "a C++ compiler, for nvcc" g++ gcc-c++ gcc llvm has c++
    need make make make make make has make
    need cmake cmake cmake cmake cmake has cmake
    need pkg-config pkg-config pkgconf-pkg-config pkgconf pkgconf has pkg-config
    need jansson libjansson-dev jansson-devel jansson jansson has_library jansson
    need PCRE2 libpcre2-dev pcre2-devel pcre2 pcre2 has_library libpcre2-8
    need utf8proc libutf8proc-dev utf8proc-devel libutf8proc utf8proc has_library libutf8proc
    need libyaml libyaml-dev libyaml-devel libyaml libyaml has_library yaml-0.1
    need zlib zlib1g-dev zlib-devel zlib zlib has_library zlib
    need zstd libzstd-dev libzstd-devel zstd zstd has_library libzstd
    need Nettle nettle-dev nettle-devel nettle nettle has_library nettle
    need libcsv libcsv-dev libcsv-devel libcsv libcsv has_header csv.h
    need libzip libzip-dev libzip-devel libzip libzip has_library libzip # these two are loaded only to read .xlsx
    need Expat libexpat1-dev expat-devel expat expat has_library expat
    need libjpeg-turbo libjpeg-dev libjpeg-turbo-devel libjpeg-turbo jpeg-turbo has_library libjpeg
    need libpng libpng-dev libpng-devel libpng libpng has_library libpng
    need libwebp libwebp-dev libwebp-devel libwebp webp has_library libwebpdemux
    need LittleCMS liblcms2-dev lcms2-devel lcms2 little-cms2 has_library lcms2
    need libheif libheif-dev libheif-devel libheif libheif has_library libheif # loaded only to read HEIC and AVIF
    need cmocka libcmocka-dev libcmocka-devel cmocka cmocka has_library cmocka
    need "libcurl 7.85 or later" "libcurl4-openssl-dev ca-certificates" libcurl-devel curl curl has_library "libcurl >= 7.85"
}

need_emulators() {
    need qemu-user qemu-user qemu-user qemu-user "" has qemu-aarch64
    if [[ $(uname -m) == x86_64 ]]; then
        need "a compiler for Arm" "gcc-aarch64-linux-gnu libc6-dev-arm64-cross" "" aarch64-linux-gnu-gcc "" \
            has_compiler aarch64-linux-gnu-gcc libc.a
    else
        need "a compiler for x86-64" "gcc-x86-64-linux-gnu libc6-dev-amd64-cross" "" "" "" \
            has_compiler x86_64-linux-gnu-gcc libc.a
    fi
}

need_lint() {
    need clang-format clang-format clang-tools-extra clang clang-format has clang-format
    need clang-tidy clang-tidy clang-tools-extra clang llvm has clang-tidy
    need ShellCheck shellcheck ShellCheck shellcheck shellcheck has shellcheck
    need "Python with venv" python3-venv python3 python python has_venv
}

has_libfuzzer() {
    has clang && echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address -x c - -o /dev/null 2>/dev/null
}

need_fuzz() {
    need "clang with libFuzzer" "clang libclang-rt-dev" "clang compiler-rt" "clang compiler-rt" llvm has_libfuzzer
}

# Only the launcher and its library: nothing is built against MPI.
need_mpi() {
    need MPI openmpi-bin openmpi openmpi open-mpi has mpirun
}

need_dist() {
    has dpkg || return 0
    need dpkg-dev dpkg-dev "" "" "" has dpkg-shlibdeps
    need file file "" "" "" has file
}

need_windows() {
    has micromamba || give_up "Install micromamba, which fetches the libraries for Windows, and put it on PATH."
    need MinGW-w64 gcc-mingw-w64-x86-64-win32 "" "" "" has x86_64-w64-mingw32-gcc
    need dpkg-source dpkg-dev "" "" "" has dpkg-source
}

need_wine() {
    need Wine "wine wine64" wine wine "" has wine
}

need_pip() {
    has_pip || need "Python with venv" python3-venv python3 python python has_venv
}

# fetch_wheels FOLDER PACKAGE...: unpacks them there.
fetch_wheels() {
    local python=python3
    if ! has_pip; then
        python3 -m venv "$1.venv"
        python=$1.venv/bin/python
    fi
    PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
        --only-binary :all: --upgrade --target "$@"
    rm -rf "$1.venv"
}

need_nvcc() {
    [[ $(uname) != Linux || -f $wheels/nvidia/cuda_nvcc/bin/ptxas ]] && return
    need_pip
    wants_wheels=1
}

install_nvcc() {
    [[ $wants_wheels ]] || return 0
    echo "Installing NVIDIA's compilers in $wheels" >&2
    # shellcheck disable=SC2046
    fetch_wheels "$wheels" $(grep -o 'nvidia-[a-z0-9-]*==[0-9.]*' "$(dirname "$0")/../pyproject.toml")
}

need_cudnn() {
    has nvcc || [[ -x /usr/local/cuda/bin/nvcc ]] || return 0
    [[ -f $frontend/include/cudnn_frontend.h ]] && return
    need_pip
    wants_frontend=1
}

install_frontend() {
    [[ $wants_frontend ]] || return 0
    echo "Installing the headers of cudnn-frontend in $frontend" >&2
    fetch_wheels "$frontend" nvidia-cudnn-frontend==1.35.1
}

need_parquet() {
    [[ -f $duckdb/libduckdb.so || ${ONEWAY_DUCKDB:-} ]] && return
    [[ $(uname) == Linux ]] || give_up "Run: brew install duckdb, and set ONEWAY_DUCKDB to its libduckdb.dylib"
    need_pip
    wants_duckdb=1
}

# Debian has no DuckDB. Its makers' Python package is the whole library, with the C interface, but it also refers to
# Python's symbols, which that interface never uses. So libduckdb.so defines those as blanks, and depends on the package.
install_duckdb() {
    [[ $wants_duckdb ]] || return 0
    echo "Installing DuckDB, which reads Parquet, in $duckdb" >&2
    fetch_wheels "$duckdb/package" duckdb==1.5.6
    mv "$duckdb"/package/_duckdb*.so "$duckdb/libduckdb_python.so"
    find "$duckdb/package" -path '*.dist-info/*' -name LICENSE -exec cp {} "$duckdb" ';'
    rm -rf "$duckdb/package"
    # shellcheck disable=SC2016
    nm --dynamic --undefined-only "$duckdb/libduckdb_python.so" | awk '$2 ~ /^_?Py/ { print "char " $2 "[512];" }' |
        "${CC:-cc}" -shared -fPIC -x c - -o "$duckdb/libduckdb.so" -L"$duckdb" -Wl,--no-as-needed,-rpath,'$ORIGIN' \
            -lduckdb_python
}

install_with_pip() {
    install_nvcc
    install_frontend
    install_duckdb
}

give_up() {
    echo "$1" >&2
    exit 1
}

install_with_apt() {
    local as_root=() advice="As root, run: apt-get update && apt-get install ${apt[*]}
Without root, use a tarball that \`make dist\` wrote on another machine."
    $may_be_root || give_up "$advice"
    if [[ $(id -u) != 0 ]]; then
        has sudo || give_up "$advice"
        as_root=(sudo)
    fi
    echo "Installing them: ${as_root[*]:+sudo }apt-get install ${apt[*]}" >&2
    # One broken source of another's fails the update, and need not matter here.
    "${as_root[@]}" sh -c 'apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"' sh "${apt[@]}" ||
        give_up "That failed. $advice"
}

may_be_root=true only_checks=false
case ${1:-} in
--check) may_be_root=false only_checks=true && shift ;;
--no-root) may_be_root=false && shift ;;
esac
for group in "${@:-build}"; do
    case $group in
    build | emulators | fuzz | lint | mpi | dist | windows | wine | nvcc | cudnn | parquet) "need_$group" ;;
    *) give_up "usage: $0 [--check|--no-root] [build] [emulators] [fuzz] [lint] [mpi] [dist] [windows] [wine] [nvcc] [cudnn] [parquet]" ;;
    esac
done
if [[ ${#missing[@]} == 0 ]]; then
    $only_checks || install_with_pip
    exit
fi

printf -v names '%s, ' "${missing[@]}"
echo "Missing: ${names%, }." >&2
if has apt-get; then
    install_with_apt
    install_with_pip
elif has dnf && [[ ${#dnf[@]} != 0 ]]; then
    give_up "Run: sudo dnf install ${dnf[*]}"
elif has pacman && [[ ${#pacman[@]} != 0 ]]; then
    give_up "Run: sudo pacman -S --needed ${pacman[*]}"
elif has brew && [[ ${#brew[@]} != 0 ]]; then
    give_up "Run: brew install ${brew[*]}"
else
    give_up "Install them with this system's tools. On Debian the packages are: ${apt[*]}"
fi
