#!/usr/bin/env bash
# Makes a Debian package of a finished build, for the release of Debian or Ubuntu that this runs on. It needs no root.
# Usage: build.sh BUILD OUTPUT_FOLDER
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd) build=$1 output=$2
# The project has no mailbox, and the field must have an address: .invalid is reserved for that.
maintainer="${DEBFULLNAME:-The Lockstep authors} <${DEBEMAIL:-authors@lockstep.invalid}>"
architecture=$(dpkg --print-architecture)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$here" log -1 --format=%ct 2>/dev/null || date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/lockstep # where dpkg-shlibdeps looks
docs=$root/usr/share/doc/lockstep
DESTDIR=$root cmake --install "$build" --prefix /usr --component lockstep >/dev/null
version=$(sed -n 's/^Version: //p' "$root"/usr/lib/pkgconfig/lockstep.pc)
libraries=("$root"/usr/lib/*.so."$version")
binaries=("$root/usr/bin/lockstep" "${libraries[@]}")

# fill TEMPLATE [SED_OPTION...]
fill() {
    sed -e "s|@VERSION@|$version|; s|@ARCHITECTURE@|$architecture|; s|@MAINTAINER@|$maintainer|" "${@:2}" "$here/$1"
}

apply_policy() {
    strip --strip-unneeded --remove-section=.comment --remove-section=.note "${binaries[@]}"
    strip --strip-debug --remove-section=.comment --remove-section=.note "$root"/usr/lib/*.a
    mv "$docs/LICENSE" "$docs/copyright"
    if grep -q cudart "$root/usr/lib/pkgconfig/lockstep.pc"; then cat "$here/copyright-cuda" >>"$docs/copyright"; fi
    fill changelog.in -e "s|@DATE@|$(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")|" >"$docs/changelog"
    gzip -9 --no-name "$docs/changelog" "$root/usr/share/man/man1/lockstep.1"
    mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
    install -D --mode 644 "$here/lintian-overrides" "$root/usr/share/lintian/overrides/lockstep"
}

write_control_files() {
    local size depends library
    size=$(du --summarize --apparent-size --block-size 1K "$root" | cut -f 1)
    mkdir "$root/DEBIAN"
    touch "$work/debian/control"
    depends=$(cd "$work" && dpkg-shlibdeps -O "${binaries[@]}")
    fill control.in -e "s/@SIZE@/$size/; s/@DEPENDS@/${depends#*=}/" >"$root/DEBIAN/control"
    for library in "${libraries[@]}"; do
        objdump -p "$library" | sed -n "s/^ *SONAME *\(.*\)\.so\.\(.*\)/\1 \2 lockstep (>= $version)/p"
    done >"$root/DEBIAN/shlibs"
    echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
    (cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
}

apply_policy
write_control_files
mkdir -p "$output"
dpkg-deb --root-owner-group --build "$root" "$output/lockstep_${version}_$architecture.deb"
