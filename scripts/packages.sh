#!/bin/sh
# Finds the system packages that are missing, and names or installs them. Silent when nothing is missing.
# Usage: packages.sh check|install GROUP...      Groups: build, vulkan, download, test, lavapipe, apple, emulate, venv,
#                                                 python, lint, proxy, browser, cache, fuzz, deb, manylinux, consumers,
#                                                 bootstrap
set -eu

action=$1
shift
groups=$*

has() { command -v "$1" >/dev/null; }

if has apt-get; then
    manager=apt
elif has brew; then
    manager=brew
else
    manager=none
fi

# need APT_NAMES BREW_NAMES PROBE...
# Asking the tool itself, not the package manager, accepts one that was installed in some other way.
need() {
    if [ "$manager" = brew ]; then names=$2; else names=$1; fi
    shift 2
    if ! "$@" >/dev/null 2>&1; then missing="$missing${names:+ $names}"; fi
}

compiles() {
    # shellcheck disable=SC2086 # CC may hold arguments
    printf '#include <%s>\n' "$1" | ${CC:-cc} -fsyntax-only -x c -
}

links_a_fuzzer() {
    echo 'int LLVMFuzzerTestOneInput(const char *data, unsigned long size) { return 0; }' |
        clang -fsanitize=fuzzer -x c - -o /dev/null
}

for_arm() { PKG_CONFIG_LIBDIR=/usr/lib/aarch64-linux-gnu/pkgconfig pkg-config --exists "$@"; }
has_certificates() { [ "$manager" != apt ] || [ -s /etc/ssl/certs/ca-certificates.crt ]; }
has_python_headers() { [ -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]; }
has_vulkan_file() { find /usr/share/vulkan /usr/local/share/vulkan /opt/homebrew/share/vulkan -path "*/$1" | grep -q .; }
has_for_root() { has "$1" || [ -x "/usr/sbin/$1" ]; }
has_clang_tidy() { has clang-tidy || [ -x "$(brew --prefix llvm)/bin/clang-tidy" ]; }

# Homebrew itself requires Apple's compiler and SDK, which bring libcurl.
find_missing() {
    missing=
    for group in $groups; do
        case $group in
        build)
            need 'gcc libc6-dev' '' compiles stdio.h
            need cmake cmake has cmake
            need pkg-config pkgconf has pkg-config
            need libjansson-dev jansson pkg-config --atleast-version 2.14 jansson
            need libpcre2-dev pcre2 pkg-config --exists libpcre2-8
            need libutf8proc-dev utf8proc pkg-config --exists libutf8proc
            need libxxhash-dev xxhash pkg-config --exists libxxhash
            need libcurl4-openssl-dev curl pkg-config --exists libcurl
            need nettle-dev nettle pkg-config --exists nettle
            need libmicrohttpd-dev libmicrohttpd pkg-config --exists libmicrohttpd
            ;;
        vulkan)
            need libvulkan-dev 'vulkan-headers vulkan-loader molten-vk' pkg-config --exists vulkan
            need glslang-tools glslang has glslangValidator
            ;;
        lavapipe)
            need mesa-vulkan-drivers mesa has_vulkan_file 'icd.d/lvp_icd*.json'
            need vulkan-validationlayers vulkan-validationlayers has_vulkan_file '*/VkLayer_khronos_validation.json'
            ;;
        apple)
            need spirv-cross spirv-cross has spirv-cross
            ;;
        proxy)
            need nginx-light nginx has_for_root nginx
            need curl curl has curl
            ;;
        browser)
            need chromium-headless-shell '' has chromium-headless-shell
            need chromium-driver '' has chromedriver
            ;;
        cache)
            need ccache ccache has ccache
            need ninja-build ninja has ninja
            ;;
        download)
            need ca-certificates '' has_certificates
            ;;
        test)
            need libcmocka-dev cmocka pkg-config --exists cmocka
            need python3-pytest pytest pytest --version
            need openssl openssl has openssl
            need locales '' test -f /usr/share/i18n/locales/de_DE
            ;;
        fuzz)
            need 'clang libclang-rt-dev' llvm links_a_fuzzer
            ;;
        deb)
            need dpkg-dev dpkg has dpkg-shlibdeps
            ;;
        manylinux)
            need patchelf '' has patchelf
            ;;
        consumers)
            need zsh '' has zsh
            need fish '' has fish
            need g++ '' has c++
            need groff-base '' has groff
            need lintian '' has lintian
            ;;
        bootstrap)
            need git git has git
            need debootstrap '' has_for_root debootstrap
            ;;
        emulate)
            need 'gcc-aarch64-linux-gnu libc6-dev-arm64-cross' '' has aarch64-linux-gnu-gcc
            need qemu-user '' has qemu-aarch64
            need 'libjansson-dev:arm64 libpcre2-dev:arm64 libutf8proc-dev:arm64' '' for_arm jansson libpcre2-8 libutf8proc
            need 'libcurl4-openssl-dev:arm64 libmicrohttpd-dev:arm64 libcmocka-dev:arm64' '' for_arm libcurl libmicrohttpd cmocka
            need 'nettle-dev:arm64 libxxhash-dev:arm64' '' for_arm nettle libxxhash
            ;;
        venv)
            need python3-venv python python3 -c 'import ensurepip'
            ;;
        python)
            need python3-dev python has_python_headers
            ;;
        lint)
            need git git has git
            need clang-format clang-format has clang-format
            need clang-tidy llvm has_clang_tidy
            need shellcheck shellcheck has shellcheck
            need '' biome has biome
            ;;
        *) stop "packages.sh: there is no group '$group'" ;;
        esac
    done
}

stop() {
    printf '%s\n' "$@" >&2
    exit 1
}

announce() {
    echo "+ $*" >&2
    "$@"
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        announce "$@"
    elif has sudo; then
        announce sudo "$@"
    else
        stop "That needs root, and there is no sudo. As root, run: apt-get update && apt-get install$missing"
    fi
}

# The program builds without libedit, so its absence alone stops nothing. It comes along with any other package.
install_missing() {
    need libedit-dev '' pkg-config --exists libedit
    echo "Installing missing packages:$missing" >&2
    # shellcheck disable=SC2086 # one word a package
    if [ "$manager" = brew ]; then
        announce brew install $missing
    else
        case $missing in *:arm64*) as_root dpkg --add-architecture arm64 ;; esac
        # One unreachable source fails the update, though the packages may well come from another.
        as_root apt-get update -qq || true
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing ||
            stop "Could not install:$missing. Check the network connection, or install them yourself."
    fi
}

find_missing
[ -n "$missing" ] || exit 0

case $manager:$action in
none:*) stop "Missing packages, by their Debian names:$missing" "Install your system's equivalents, then try again." ;;
apt:check) stop "Missing packages:$missing" "'make run' installs them, as does: sudo apt-get install$missing" ;;
brew:check) stop "Missing packages:$missing" "'make run' installs them, as does: brew install$missing" ;;
esac

install_missing
find_missing
[ -z "$missing" ] || stop "Installed, but still not usable:$missing. Check their versions, PATH, PKG_CONFIG_PATH and CC."
