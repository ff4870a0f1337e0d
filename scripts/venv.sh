#!/bin/sh
# Creates a virtual environment unless it exists, and brings it to the pinned versions in some requirements files.
# Usage: venv.sh FOLDER REQUIREMENTS...
set -eu

venv=$1
shift

# pip is the last thing that venv installs, so an interrupted attempt is made again.
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
for requirements; do
    echo "Installing what $venv lacks of $requirements" >&2
    "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --requirement "$requirements"
done
