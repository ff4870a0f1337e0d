"""What the program promises: its commands and options, the server's routes, and the pinned digests."""

import re
import subprocess

NUMERICS = "numerics version"


def ask(program, *arguments):
    return subprocess.check_output([program, *arguments], text=True)


def helps(program):
    """The help of each command, by its name, and first that of the program."""
    overview = ask(program, "--help")
    commands = re.findall(r"(?m)^  (\S+)", overview.partition("Commands:\n")[2].partition("\n\n")[0])
    return {"lockstep": overview} | {command: ask(program, command, "--help") for command in commands}


def option_facts(command, text):
    for alias, name, value, help_text in re.findall(r"(?m)^ +(?:(-\S), )?(--\S+)( \S+)? +(.*)", text):
        yield f"option {command} {name}", "takes a value" if value else "flag"
        if alias:
            yield f"option {command} {alias}", name
        if default := re.search(r"\(default: (\w*\d[\w.]*)\)", help_text):
            yield f"default {command} {name}", default[1]
        if choices := re.search(r"\((\w+(?:\|\w+)+)\)", help_text):
            for choice in choices[1].split("|"):
                yield f"choice {command} {name} {choice}", "taken"


def read_commands(texts):
    return {key: value for command, text in texts.items() for key, value in option_facts(command, text)}


def read_routes(server):
    sources = "".join(path.read_text() for path in sorted(server.rglob("*.c")))
    return {f"route {method} {path}": "served" for path, method in re.findall(r'\{"(/[^"]*)", "([A-Z]+)"', sources)}


def read_digests(pinned):
    """`lockstep verify` checks that this version is the library's, and that these digests are what it computes."""
    text = pinned.read_text()
    rows = re.findall(r'\{"([^"]+)", \w+, (0x[0-9a-f]+)\}', text)
    version = re.search(r"pinned_numerics_version = (\d+);", text)[1]
    return {NUMERICS: version} | {f"digest {model}": digest for model, digest in rows}
