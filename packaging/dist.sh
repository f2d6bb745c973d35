#!/usr/bin/env bash
# usage: dist.sh BUILD_FOLDER
# Packs the built target `installable` into BUILD_FOLDER/dist: a tarball, and a .deb where Debian's tools are.
set -euo pipefail
umask 022 # the packages keep the modes of their folders
build=$(cd "$1" && pwd)
dist=$build/dist
name=oneway-$("$build/oneway" --version | cut -d ' ' -f 2)-linux-$(uname -m)
tree=$dist/$name

# The libraries that not every Linux has go where the program looks first, each with its licence.
bundle_libraries() {
    local own soname path package licenses=$tree/share/doc/oneway/licenses
    own=$(dirname "$(find "$tree" -name liboneway.a)")/oneway
    mkdir -p "$own" "$licenses"
    ldd "$build/oneway" | sed -n 's/^\t\(.*\) => \(.*\) (0x.*/\1 \2/p' | while read -r soname path; do
        [[ $soname =~ ^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|zstd)\.so ]] && continue
        cp --dereference "$path" "$own/$soname"
        if package=$(dpkg-query --search "*/$soname" 2>/dev/null); then
            cp "/usr/share/doc/${package%%:*}/copyright" "$licenses/${package%%:*}" && continue
        fi
        echo "Add the licence of $soname before you pass the tarball on." >&2
    done
    # Debian's notices only name a common licence, and leave out its text.
    for path in /usr/share/common-licenses/*-*; do
        if grep -rqwF "${path##*/}" "$licenses"; then cp "$path" "$licenses"; fi
    done
}

# From the tree: left to itself, cpack would first have make build all the tests.
make_deb() {
    if ! command -v dpkg-shlibdeps >/dev/null; then
        echo "No .deb is made, since dpkg-shlibdeps is missing." >&2
        return
    fi
    cpack --config "$build/CPackConfig.cmake" -B "$dist" -D CPACK_INSTALL_CMAKE_PROJECTS= \
        -D "CPACK_INSTALLED_DIRECTORIES=$tree;usr" >/dev/null
    rm -rf "$dist/_CPack_Packages"
}

rm -rf "$dist"
cmake --install "$build" --prefix "$tree" --strip >/dev/null
make_deb
bundle_libraries
tar --create --gzip --owner=0 --group=0 --numeric-owner --file "$tree.tar.gz" --directory "$dist" "$name"
rm -rf "$tree"
ls -1 "$dist"/*
