"""The interface keeps the promises in record.txt, and the check catches each kind of break."""

import shutil

import program_api
import pytest
import record
from program import PROGRAM

BASE, KERNELS, MODEL, TEXT = (f"include/lockstep/{name}.h" for name in ("base", "kernels", "model", "text"))
PACKAGE, ROWS, REPLY = (f"python/lockstep/{name}.py" for name in ("__init__", "_rows", "_reply"))
PINNED, ROUTES = "app/cli/pinned.c", "app/server"
VERSION = "pinned_numerics_version = "
FIRST_DIGEST = 'tiny-llama:q4_0", LONG, 0x'


@pytest.fixture(scope="module")
def helps():
    return program_api.helps(PROGRAM)


@pytest.fixture(scope="module")
def today(helps):
    return record.read_tree(record.ROOT, helps)


@pytest.fixture
def edited(tmp_path, helps):
    """The interface after replacing text in a copy of a file, of a folder's files, or of a command's help."""
    for folder in ("include", "app", "python"):
        shutil.copytree(record.ROOT / folder, tmp_path / folder)
    texts = dict(helps)

    def edit(place, old, new):
        if place in texts:
            assert old in texts[place]
            texts[place] = texts[place].replace(old, new, 1)
        else:
            paths = (tmp_path / place).rglob("*.c") if (tmp_path / place).is_dir() else [tmp_path / place]
            path = next(path for path in paths if old in path.read_text())
            path.write_text(path.read_text().replace(old, new, 1))
        return record.read_tree(tmp_path, texts)

    return edit


def test_no_promise_is_broken(today):
    found = record.breaks(record.load(record.RECORD), today)
    assert not found, "\n".join(found)


def test_additions_are_recorded(today):
    added = sorted(key for key, _ in today.items() - record.load(record.RECORD).items())
    assert not added, f"run 'make interface', so that these are guarded too: {', '.join(added)}"


@pytest.mark.parametrize(
    ("broken", "place", "old", "new"),
    [
        ("function ls_free", BASE, "void ls_free(", "void ls_release("),
        ("function ls_default_threads", BASE, "uint32_t ls_default_threads(", "size_t ls_default_threads("),
        ("function ls_digest", BASE, "const float *values", "const double *values"),
        ("callback ls_text_fn", MODEL, "bool ls_text_fn(void *user,", "bool ls_text_fn(void *user, int more,"),
        ("struct ls_error", BASE, "char message[", "char message[1 + "),
        ("struct ls_buffer", KERNELS, "} ls_buffer;", "size_t more; } ls_buffer;"),
        ("field ls_view.rows", KERNELS, "size_t rows, columns;\n", "size_t columns, rows;\n"),
        ("field ls_sampling.top_k", KERNELS, "uint32_t top_k;", "float top_k;"),
        ("field ls_sampling.seed", KERNELS, "uint64_t seed;", "uint64_t more, seed;"),
        ("field ls_chat_request.more", TEXT, "bool cue;", "bool cue, more;"),
        ("constant LS_ERR_IO", BASE, "LS_ERR_IO = 3", "LS_ERR_IO = 30"),
        ("constant LS_MAX_TOP_TOKENS", MODEL, "LS_MAX_TOP_TOKENS = ", "LS_MAX_TOP_TOKENS = -1 + "),
        ("macro ls_feed_init", MODEL, "#define ls_feed_init(", "#define ls_feed_start("),
        ("option run --seed", "run", "--seed N", "--salt N"),
        ("option run -p", "run", "-p, --prompt", "    --prompt"),
        ("option run --raw", "run", "--raw  ", "--raw X"),
        ("default serve --port", "serve", "(default: 8080)", "(default: 80)"),
        ("choice quantize --quant tq2_0", "quantize", "|tq2_0", ""),
        ("route GET /health", ROUTES, '{"/health", "GET"', '{"/healthz", "GET"'),
        ("route POST /v1/completions", ROUTES, '{"/v1/completions", "POST"', '{"/v1/completions", "PUT"'),
        ("python softmax", PACKAGE, '    "softmax",\n', ""),
        ("python softmax", ROWS, "def softmax(x", "def softmax(logits"),
        ("python softmax", ROWS, "def softmax(x: Array, *,", "def softmax(x: Array, *, axis,"),
        ("python softmax", ROWS, "def softmax(x: Array,", "def softmax(x: Array, /,"),
        ("python layer_norm", ROWS, "= 1e-5", "= 1e-6"),
        ("python Outcome.finish", REPLY, "    finish: ", "    more: int\n    finish: "),
        ("python Reply.close", REPLY, "def close(", "def stop("),
        ("digest shape:tiny-llama:q4_0", PINNED, FIRST_DIGEST, FIRST_DIGEST + "1"),
        ("numerics version", PINNED, VERSION, f"{VERSION}0; // "),
    ],
)
def test_a_break_is_caught(today, edited, broken, place, old, new):
    assert broken in [line.partition(": ")[0] for line in record.breaks(today, edited(place, old, new))]


@pytest.mark.parametrize(
    ("place", "old", "new"),
    [
        (BASE, "void ls_free(", "void ls_more(void);\nvoid ls_free("),
        (BASE, "LS_OK = 0,", "LS_OK = 0, LS_ERR_MORE = 99,"),
        (KERNELS, "} ls_sampling;", "size_t more; } ls_sampling;"),
        (MODEL, "} ls_model_info;", "size_t more; } ls_model_info;"),
        ("run", "Options:\n", "Options:\n      --more N  more\n"),
        (ROUTES, '{"/health", "GET"', '{"/more", "GET"}, {"/health", "GET"'),
        (ROWS, "def softmax(x: Array, *,", "def softmax(x: Array, axis=-1, *, more=0,"),
        (PINNED, "{NULL, ", '{"shape:more:f16", SHORT, 0x1}, {NULL, '),
    ],
)
def test_an_addition_passes(today, edited, place, old, new):
    changed = edited(place, old, new)
    assert changed != today and record.breaks(today, changed) == []


def test_a_c_parameter_may_be_renamed(today, edited):
    assert edited(BASE, "void *memory", "void *block") == today


def test_digests_may_change_with_the_numerics_version(today, edited):
    edited(PINNED, FIRST_DIGEST, FIRST_DIGEST + "1")
    assert record.breaks(today, edited(PINNED, VERSION, VERSION + "1")) == []


def test_an_unknown_kind_of_declaration_is_not_passed_over(edited):
    with pytest.raises(ValueError, match="extern int ls_more"):
        edited(BASE, "void ls_free(", "extern int ls_more;\nvoid ls_free(")


def test_updating_takes_additions_and_refuses_breaks(today, tmp_path):
    path = shutil.copy(record.RECORD, tmp_path / "record.txt")
    grown = today | {"route GET /more": "served"}
    record.update(path, grown)
    assert record.load(path) == grown
    with pytest.raises(SystemExit, match="route GET /more: was served; is gone"):
        record.update(path, today)
    assert record.load(path) == grown
