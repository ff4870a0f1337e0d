"""`tokenize`, and through it the reading of files that `run` and `logits` share."""

import codecs

import pytest
from program import failure, output
from tiny_gguf import BOS, IM_END, MERGED

TEXT = "a\r\né€\0😀\ufeff\n"


def ids(*arguments, **options):
    return [int(word) for word in output("tokenize", *arguments, **options).split()]


def test_ids_are_on_one_line(model):
    assert output("tokenize", model, "-p", "a zz") == f"{BOS} 97 32 {MERGED}\n"
    assert output("tokenize", model, "-p", "", "--no-bos") == "\n"


def test_control_tokens(model):
    assert ids(model, "--no-bos", "-p", "<|im_end|>") == [IM_END]
    assert ids(model, "--no-bos", "--no-special", "-p", "<|im_end|>") == list(b"<|im_end|>")


def test_vocabulary_only_file(variant):
    assert ids(variant(weights={}), "-p", "a") == [BOS, 97]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize("text", [TEXT, "", "€" * 50_000], ids=["mixed", "empty", "long"])
def test_a_file_gives_its_text(model, tmp_path, mark, encoding, text):
    path = tmp_path / "prompt.txt"
    path.write_bytes(mark + text.encode(encoding))
    assert ids(model, "--no-bos", "-f", path) == list(text.encode())


def test_standard_input(model):
    assert ids(model, "--no-bos", "-f", "-", stdin=TEXT.encode()) == list(TEXT.encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"caf\xe9", "not UTF-8 at byte 3"),
        ("Hello".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        (b"\xff\xfea\0b", "damaged at byte 4"),
        (b"\xff\xfe\x3d\xd8", "damaged at byte 2"),
        (b"\xff\xfe\x3d\xd8a\0", "damaged at byte 2"),
        (b"\xfe\xff\xde\0", "damaged at byte 2"),
        ("a".encode("utf-32"), "UTF-32"),
    ],
)
def test_damaged_text(model, data, cause):
    assert cause in failure("tokenize", model, "-f", "-", stdin=data)


def test_the_file_is_checked_before_the_model(tmp_path):
    assert "absent.txt: No such file" in failure("tokenize", "absent.gguf", "-f", tmp_path / "absent.txt")
    assert "Is a directory" in failure("tokenize", "absent.gguf", "-f", tmp_path)
