"""What the C headers promise: signatures, layouts and constants. The compiler gives every number."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

# Only warp.cuh needs this one. The pinned digests hold its constants still.
INTERNAL = "scalar.h"
CHANGES_WITH_EACH_RELEASE = "LS_VERSION"


def compile_c(*arguments, source):
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", *arguments, "-x", "c", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def tidy(text):
    return re.sub(r"\*\s+", "*", re.sub(r"\s*\*", " *", " ".join(text.split()))).replace("* *", "**").strip()


def header_texts(include, includes):
    """The preprocessed text of each of our headers, with its macros' definitions."""
    texts, current = {}, None
    for line in compile_c("-E", "-dD", f"-I{include}", source=includes).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            # A system macro such as `bool` is expanded between markers that still name our file.
            current = Path(marker[1]).name if Path(marker[1]).parent == include / "lockstep" else None
        elif current:
            texts[current] = texts.get(current, "") + line.replace("_Bool", "bool") + "\n"
    return texts


def signature(result, parameters):
    """Without the parameters' names, which no caller depends on."""
    types = [re.sub(r"(?<=[ *])\w+$", "", tidy(parameter)).strip() for parameter in parameters.split(",")]
    return f"{tidy(result)} ({', '.join(types)})"


def fields(body):
    """The name and the type of each."""
    for declaration in filter(str.strip, body.split(";")):
        base, declarators = re.fullmatch(r"((?:const )?(?:unsigned |struct )?\w+) (.*)", tidy(declaration)).groups()
        for declarator in declarators.split(","):
            before, name, after = re.fullmatch(r"(.*?)(\w+)((?:\[.*\])?)", declarator.strip()).groups()
            yield name, tidy(f"{base} {before}") + after


def struct_facts(name, body, header_source):
    members = list(fields(body))
    said_to_grow = re.search(rf"may add fields at the end\. \*/\ntypedef struct {{[^}}]*}} {name};", header_source)
    kind = "may grow" if members[0] == ("size", "size_t") or said_to_grow else "fixed"
    yield f"struct {name}", f"%zu bytes, {kind}", f"sizeof({name})"
    for field, type_name in members:
        yield f"field {name}.{field}", f"{type_name} at %zu", f"offsetof({name}, {field})"


def declaration_facts(text, header):
    """Each fact as its name, a printf format for its value, and that format's argument."""
    if found := re.fullmatch(r"typedef struct (\w+) \1", text):
        yield f"handle {found[1]}", "opaque", None
    elif found := re.fullmatch(r"typedef struct \{(.*)\} (\w+)", text):
        yield from struct_facts(found[2], found[1], header.read_text())
    elif found := re.fullmatch(r"(?:typedef )?enum \{(.*)\} ?(\w*)", text):
        if found[2]:
            yield f"enum {found[2]}", "%zu bytes", f"sizeof({found[2]})"
        for name in re.findall(r"(?:^|,) *(\w+)", found[1]):
            yield f"constant {name}", "%lld", f"(long long){name}"
    elif found := re.fullmatch(r"(typedef |static inline |)([\w *]+?)(\w+)\((.*)\)", text):
        kind = {"typedef ": "callback", "static inline ": "inline", "": "function"}[found[1]]
        yield f"{kind} {found[3]}", f"{signature(found[2], found[4])} in {header.name}", None
    else:
        raise ValueError(f"{header.name} has a kind of declaration that {Path(__file__).name} cannot read: {text}")


def declarations(text):
    text = " ".join(re.sub(r"(?m)^\s*#.*", "", text).split())
    without_bodies = re.sub(r"\) \{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}", ");", text)
    return [found.strip() for found in re.findall(r"((?:[^;{]|\{[^}]*\})+);", without_bodies)]


def read(include):
    include = include.resolve()
    headers = sorted(path.name for path in (include / "lockstep").glob("*.h") if path.name != INTERNAL)
    includes = "".join(f"#include <lockstep/{name}>\n" for name in headers)
    facts, printed = {}, []
    for name, text in header_texts(include, includes).items():
        for macro, definition in re.findall(r"(?m)^#define ((?:LS|ls)_\w+)(.*)", text):
            if macro != CHANGES_WITH_EACH_RELEASE:
                facts[f"macro {macro}"] = tidy(definition)
        for declaration in declarations(text):
            printed += declaration_facts(declaration, include / "lockstep" / name)
    calls = "".join(f'printf("{key}: {form}\\n"{f", {value}" if value else ""});\n' for key, form, value in printed)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "facts")
        compile_c(f"-I{include}", "-o", program, source=f"{includes}#include <stdio.h>\nint main(void) {{\n{calls}}}\n")
        lines = subprocess.check_output([program], text=True).splitlines()
    return dict(line.split(": ", 1) for line in lines) | facts


def struct_may_become(old, new):
    return old.endswith("may grow") and new.endswith("may grow") and int(new.split()[0]) >= int(old.split()[0])


def field_may_be_added(field, struct):
    """Padding does not count as room: an old program passes the same size with or without the field."""
    return struct.endswith("may grow") and int(field.split()[-1]) >= int(struct.split()[0])
