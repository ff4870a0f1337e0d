#!/bin/sh
# Creates a virtual environment unless it exists, and brings it to the pinned versions in a requirements file.
# Usage: venv.sh FOLDER REQUIREMENTS
set -eu

venv=$1 requirements=$2

# pip is the last thing that venv installs, so an interrupted attempt is made again.
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
echo "Installing what $venv lacks of $requirements" >&2
"$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check --requirement "$requirements"
