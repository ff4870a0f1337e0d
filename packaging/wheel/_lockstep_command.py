"""The `lockstep` command of a wheel. It stands outside the package, whose import would load NumPy first."""

import os
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "lockstep", "bin", "lockstep")
    if not os.path.exists(program):
        sys.exit(
            "lockstep: the program was left out, as libraries that it needs were missing; install them (on Debian: apt "
            "install pkg-config libjansson-dev libpcre2-dev libutf8proc-dev libxxhash-dev libcurl4-openssl-dev "
            "nettle-dev libmicrohttpd-dev libedit-dev), and then lockstep again"
        )
    os.execv(program, [program, *sys.argv[1:]])
