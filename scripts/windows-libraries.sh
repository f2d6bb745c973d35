#!/usr/bin/env bash
# usage: windows-libraries.sh FOLDER [all]
# Fills FOLDER/Library with the libraries that oneway.exe needs, and FOLDER/licenses with their licences. Most come ready
# from conda-forge. Five small ones that it lacks are compiled from Debian's sources.
# `all` adds libzip, which is loaded only to read a workbook, so that building oneway.exe need not wait for it.
set -euo pipefail
script=$(realpath "$0")
mkdir -p "$1" && cd "$1"
cmp -s "$script" made-by.sh && [[ ${2:-} != all || -f Library/bin/zip.dll ]] && exit
prefix=$PWD/Library
echo "Fetching the libraries for Windows into $PWD" >&2
rm -rf Library licenses conda sources
mkdir -p licenses sources/{lists/partial,cache,none}

take_from_conda() {
    CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$PWD/conda" --platform win-64 --override-channels \
        --channel conda-forge pcre2 yaml zlib zstd libiconv libjpeg-turbo libpng libwebp-base lcms2 libcurl libexpat
    cp -al conda/Library Library
    local record name
    for record in conda/conda-meta/*.json; do
        name=$(basename "$record" .json)
        record=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$record")
        if [[ -d $record/info/licenses ]]; then cp -r "$record/info/licenses" "licenses/${name%-*}"; fi
    done
}

# With lists of its own, so that it needs no root and leaves the system's settings alone.
fetch_sources() {
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
        grep -E " $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) (main|universe)$" | sort -u >sources/sources.list
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources/sources.list" -o "Dir::Etc::SourceParts=$PWD/sources/none"
        -o "Dir::State::Lists=$PWD/sources/lists" -o "Dir::Cache=$PWD/sources/cache" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    (cd sources && "${apt[@]}" source "$@" >/dev/null)
}

# library PACKAGE NAME HEADERS ARGUMENTS...: compiles NAME.dll in the package's folder.
library() (
    cd sources/"$1"-*/
    x86_64-w64-mingw32-gcc -specs="$prefix/ucrt.specs" -shared -O2 -w -s "${@:4}" -o "$prefix/bin/$2.dll" \
        -Wl,--out-implib,"$prefix/lib/lib$2.dll.a"
    # shellcheck disable=SC2086
    cp $3 "$prefix/include"
    mkdir "../../licenses/${PWD##*/}"
    find . -maxdepth 1 \( -name 'LICENSE*' -o -name 'COPYING*' \) -exec cp {} "../../licenses/${PWD##*/}" \;
)

# describe MODULE LIBRARY: for pkg-config. conda-forge's own files name the machine that built them.
describe() {
    printf 'Name: %s\nDescription: %s\nVersion: 99\nLibs: -L%s/lib -l%s\n' "$1" "$1" "$prefix" "$2" >"pkgconfig/$1.pc"
}

take_from_conda
fetch_sources jansson utf8proc libcsv nettle cmocka

# The compiler links the old msvcrt by default. Everything here uses the C library that is part of Windows 10.
x86_64-w64-mingw32-gcc -dumpspecs | sed -e 's/-lmsvcrt/-lucrt/g' -e '/^\*cpp:$/{n;s/^/-D_UCRT /}' >Library/ucrt.specs

jansson=$(echo "$PWD"/sources/jansson-*/src)
sed 's/@json_inline@/inline/; s/@json_have_localeconv@/0/; s/@[a-z_]*@/1/' "$jansson/jansson_config.h.in" \
    >"$jansson/jansson_config.h"
printf '#define %s 1\n' HAVE_STDINT_H HAVE_UNISTD_H HAVE_ATOMIC_BUILTINS USE_WINDOWS_CRYPTOAPI >"$jansson/jansson_private_config.h"
echo '#define INITIAL_HASHTABLE_ORDER 3' >>"$jansson/jansson_private_config.h"
library jansson jansson 'src/jansson.h src/jansson_config.h' -Isrc -DHAVE_CONFIG_H "$jansson"/*.c
library utf8proc utf8proc utf8proc.h -DUTF8PROC_EXPORTS utf8proc.c
library libcsv csv csv.h libcsv.c
nettle=$(echo "$PWD"/sources/nettle-*/)
sed "s/@MAJOR_VERSION@/$(basename "$nettle" | cut -d - -f 2 | cut -d . -f 1)/; s/@[A-Z_]*@/0/" "$nettle/version.h.in" >"$nettle/version.h"
library nettle nettle 'sha2.h base16.h base64.h nettle-types.h version.h' "$nettle"/{sha256,sha256-compress*,write-be32}.c \
    "$nettle"/{base16-encode,base64-encode,base64-decode}.c
mkdir "$prefix/include/nettle" && mv "$prefix"/include/{sha2,base16,base64,nettle-types,version}.h "$prefix/include/nettle"
library cmocka cmocka include/cmocka.h -O0 -Iinclude -DHAVE_SIGNAL_H -DHAVE_INTTYPES_H -DHAVE_MALLOC_H -DHAVE_IO_H \
    -DHAVE_STRINGS_H -DCMOCKA_STATIC -Wl,--export-all-symbols src/cmocka.c

if [[ ${2:-} == all ]]; then
    fetch_sources libzip
    libzip=$(echo "$PWD"/sources/libzip-*/)
    cmake -S "$libzip" -B sources/built --log-level=ERROR -Wno-deprecated --no-warn-unused-cli -DCMAKE_SYSTEM_NAME=Windows \
        -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc -DCMAKE_C_FLAGS="-specs=$prefix/ucrt.specs -O2 -w -s" \
        -DZLIB_INCLUDE_DIR="$prefix/include" -DZLIB_LIBRARY="$prefix/lib/zlib.lib" \
        -DENABLE_{COMMONCRYPTO,GNUTLS,MBEDTLS,OPENSSL,WINDOWS_CRYPTO,BZIP2,LZMA,ZSTD}=OFF -DBUILD_{TOOLS,REGRESS,EXAMPLES,DOC}=OFF
    cmake --build sources/built --target zip >/dev/null
    cp sources/built/lib/libzip.dll "$prefix/bin/zip.dll"
    install -D -m 644 "$libzip/LICENSE" "licenses/$(basename "$libzip")/LICENSE"
fi

mkdir -p pkgconfig
for module in jansson:jansson libutf8proc:utf8proc cmocka:cmocka libpcre2-8:pcre2-8 yaml-0.1:yaml zlib:zlib libzstd:zstd \
    libjpeg:jpeg libpng:libpng16 libwebp:libwebp libwebpdemux:libwebpdemux lcms2:lcms2 libcurl:libcurl; do
    describe "${module%:*}" "${module#*:}"
done
cp "$(x86_64-w64-mingw32-gcc -print-file-name=libwinpthread-1.dll)" Library/bin
cp -L /usr/share/doc/mingw-w64-common/copyright licenses/mingw-w64.txt
rm -rf conda sources licenses/{cmocka,ucrt,vcomp14,ca-certificates}-*
cp "$script" made-by.sh
