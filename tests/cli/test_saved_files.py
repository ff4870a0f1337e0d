"""A model's settings, as people's editors and tools save them, give the same result as clean ones."""

import json
import os
import subprocess

import pytest
import tiny_folder
from program import PROGRAM, failure, output, succeed

HOST = PROGRAM.parent / "tests" / "host_with_locale"
TEMPLATE = "{{ bos_token }}\n{% for m in messages %}\n  {{ m.content }}zz{{ eos_token }}\n{% endfor %}\n"
NULLS = {
    "config.json": ["hidden_act", "quantization_config", "text_config", "rope_parameters", "sliding_window"],
    "generation_config.json": ["bos_token_id", "pad_token_id"],
    "tokenizer_config.json": ["chat_template", "pad_token", "unk_token", "added_tokens_decoder"],
    "tokenizer.json": ["normalizer", "decoder", "truncation", "padding"],
    "model.safetensors.index.json": ["metadata"],
}


@pytest.fixture(scope="module")
def files():
    return tiny_folder.files() | {"chat_template.jinja": TEMPLATE}


def result(folder):
    """A conversion holds every setting, the tokenizer and the weights. A reply shows what the template prints."""
    converted = folder / "out.gguf"
    succeed("quantize", folder, converted, "--quant", "f16")
    reply = succeed("run", folder, "-p", "é", "-n", 16, "--temp", 0).stdout
    return converted.read_bytes(), reply


@pytest.fixture(scope="module")
def clean(files, tmp_path_factory):
    return result(tiny_folder.write(tmp_path_factory.mktemp("clean"), files))


def reverse_keys(value):
    if isinstance(value, dict):
        return {key: reverse_keys(value[key]) for key in reversed(value)}
    return [reverse_keys(item) for item in value] if isinstance(value, list) else value


def add_nulls(name, value):
    if name == "tokenizer.json":
        value = value | {"model": value["model"] | dict.fromkeys(["dropout", "unk_token", "end_of_word_suffix"])}
    return value | dict.fromkeys(NULLS[name])


FORMS = {
    "byte-order mark": lambda name, value: "\ufeff" + json.dumps(value),
    "CRLF and tabs": lambda name, value: json.dumps(value, indent="\t").replace("\n", "\r\n") + "\r\n",
    "one line": lambda name, value: json.dumps(value, separators=(",", ":"), ensure_ascii=False),
    "sorted keys": lambda name, value: json.dumps(value, sort_keys=True),
    "reversed keys": lambda name, value: reverse_keys(value),
    "nulls": add_nulls,
}


@pytest.mark.parametrize("form", FORMS)
def test_json_files(form, files, clean, tmp_path):
    saved = {name: FORMS[form](name, files[name]) for name in NULLS}
    assert result(tiny_folder.write(tmp_path, files | saved)) == clean


def test_a_template_from_notepad(files, clean, tmp_path):
    template = "\ufeff" + TEMPLATE.replace("\n", "\r\n")
    assert result(tiny_folder.write(tmp_path, files | {"chat_template.jinja": template}))[1] == clean[1]


def test_a_folder_with_spaces_and_accents(files, clean, tmp_path):
    assert result(tiny_folder.write(tmp_path / "Mes modèles (100%s)" / "e\u0301 模型", files)) == clean


@pytest.mark.parametrize("name", [*NULLS, "chat_template.jinja"])
def test_utf16_is_named(name, files, tmp_path):
    """It is what `>` writes in Windows PowerShell."""
    saved = tiny_folder.as_bytes(files[name]).decode().encode("utf-16")
    line = failure("run", tiny_folder.write(tmp_path, files | {name: saved}), "-p", "a")
    assert f"{name} is text in UTF-16; save it as UTF-8" in line


@pytest.mark.skipif(not HOST.exists(), reason="the build has no tests/host_with_locale")
@pytest.mark.skipif(not os.path.exists("/usr/share/i18n/locales/de_DE"), reason="there is no source of a German locale")
def test_a_host_with_decimal_commas(files, tmp_path):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE"], check=True)
    template = "{{ messages[0].n | tojson }} {{ 0.25 + '1.5' | float }} {{ strftime_now('%A') | last }}"
    folder = tiny_folder.write(tmp_path / "model", files | {"chat_template.jinja": template})

    def lines(locale):
        environment = os.environ | {"LOCPATH": str(tmp_path), "LC_ALL": locale}
        return output(folder, '[{"role": "user", "n": [2.5, 1.5e-7]}]', program=HOST, env=environment).splitlines()

    half, fingerprint, text = lines("C")
    assert (half, text) == ("0.5", "[2.5, 1.5e-07] 1.75 y")  # in English, every day's name ends alike
    assert lines("de_DE") == ["0,5", fingerprint, text]


def test_an_adapter_is_refused(tmp_path, files):
    folder = tiny_folder.write(tmp_path, files | {"adapter_config.json": {"peft_type": "LORA"}})
    assert "adapter_config.json" in failure("logits", folder, "--ids", "1,2")


@pytest.mark.parametrize(("key", "value"), [("use_rope", False), ("apply_rope", 0), ("use_rms_norm", False)])
def test_a_key_that_turns_off_part_of_the_model_is_refused(tmp_path, files, key, value):
    folder = tiny_folder.write(tmp_path, files | {"config.json": tiny_folder.config() | {key: value}})
    assert key in failure("logits", folder, "--ids", "1,2")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("config.json", "num_beams", 4),
        ("generation_config.json", "no_repeat_ngram_size", 3),
        ("generation_config.json", "forced_bos_token_id", 0),
        ("generation_config.json", "bad_words_ids", [[1, 2]]),
    ],
)
def test_a_way_of_sampling_that_is_lacking_stops_only_generation(tmp_path, files, name, key, value):
    others = {file: content for file, content in files.items() if file != "generation_config.json"}
    folder = tiny_folder.write(tmp_path / "model", others | {name: others.get(name, {}) | {key: value}})
    assert key in failure("run", folder, "-p", "a")
    (tmp_path / "text").write_text("Once upon a time")
    succeed("tokenize", folder, "-p", "a")
    succeed("perplexity", folder, "-f", tmp_path / "text")
    succeed("quantize", folder, tmp_path / "copy.gguf", "--quant", "q8_0")
