#!/usr/bin/env bash
# Meets the last commit as a new user would, in a minimal Debian with no CUDA and no GPU. Each way of installing must
# give the same answer from a real model. Run it as root on Debian: the packages are built here, for the same release.
# Usage: test_fresh.sh MIRROR
set -euo pipefail

mirror=${1:?usage: test_fresh.sh MIRROR, the URL of a Debian archive}
model=hf:HuggingFaceTB/SmolLM2-135M-Instruct question='What is the capital of France?'
cd "$(dirname "$0")/.."
scripts/packages.sh install bootstrap

work=$(mktemp -d)
trap 'echo "Failed; the system is left in $work" >&2' EXIT
root=$work/root

stage() { printf '\n=== %s (at %d s)\n' "$1" "$SECONDS"; }

# Only the settings that say how to reach the network go in.
environment=(HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive)
for name in http_proxy https_proxy no_proxy HF_ENDPOINT HF_HUB_DOWNLOAD_TIMEOUT PIP_INDEX_URL PIP_DEFAULT_TIMEOUT; do
    if [[ ${!name-} ]]; then environment+=("$name=${!name}"); fi
done

# inside SCRIPT [ARGUMENT...]. The mounts end with the command, so nothing is left to undo.
inside() {
    env -i "${environment[@]}" unshare --mount --root "$root" --wd /root \
        sh -ec "mount -t proc proc /proc; mount -t devpts devpts /dev/pts; $1" sh "${@:2}"
}

apt_install() { inside 'apt-get install -y -qq --no-install-recommends "$@" >/dev/null' "$@"; }

# answers SCRIPT: runs it with the model and the question as its arguments, and compares the last line that it prints.
answers() {
    local got
    got=$(inside "$1" "$model" "$question" | tail -n 1)
    echo "$got"
    [[ $got == *Paris* && $got == "${first_answer:=$got}" ]]
}

stage 'A minimal Debian'
debootstrap --variant=minbase "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$root" "$mirror" >/dev/null
git clone --quiet --bare . "$root/srv/lockstep.git"
cp /etc/hosts "$root/etc/hosts"
# A network that needs certificates of its own needs them there too.
if [[ ${SSL_CERT_FILE-} ]]; then
    cp "$SSL_CERT_FILE" "$root/srv/trusted.pem"
    environment+=(SSL_CERT_FILE=/srv/trusted.pem PIP_CERT=/srv/trusted.pem)
fi
cat >"$root/srv/ask.py" <<'PYTHON'
import lockstep, sys
print(*lockstep.Model(sys.argv[1], quant="q8_0").chat([{"role": "user", "content": sys.argv[2]}]), sep="")
PYTHON
inside 'apt-get update -qq'

stage 'Building the packages'
git clone --quiet "$root/srv/lockstep.git" "$work/source"
make -C "$work/source" deb wheel CMAKE_FLAGS=-DLOCKSTEP_CUDA=OFF >/dev/null
cp "$work"/source/dist/* "$root/srv"

# shellcheck disable=SC2016 # the shell inside expands these
{
    stage 'The Debian package'
    apt_install "/srv/$(basename "$root"/srv/*.deb)"
    answers 'lockstep run "$1" --quant q8_0 -p "$2"'

    stage 'The wheel'
    apt_install python3-venv
    inside 'if command -v cc || command -v make; then exit 1; fi'
    inside 'python3 -m venv from-wheel; from-wheel/bin/pip install --quiet /srv/*.whl'
    answers 'from-wheel/bin/python /srv/ask.py "$@"'
    answers 'from-wheel/bin/lockstep run "$1" --quant q8_0 "$2"'
    inside 'apt-get purge -y -qq --autoremove lockstep python3-venv >/dev/null; rm -r .cache'

    stage 'make run'
    apt_install git make
    inside 'git clone --quiet file:///srv/lockstep.git'
    answers 'cd lockstep; make run'

    stage 'make test'
    inside 'cd lockstep; make test'

    stage 'make install'
    inside 'cd lockstep; make install >/dev/null; cd; rm -r lockstep'
    answers 'lockstep run "$1" --quant q8_0 -p "$2"'

    stage 'pip, from a git URL'
    apt_install python3-venv python3-dev
    inside 'python3 -m venv from-git; from-git/bin/pip install --quiet git+file:///srv/lockstep.git'
    answers 'from-git/bin/python /srv/ask.py "$@"'
}
trap - EXIT
rm -rf --one-file-system "$work"
stage Passed
