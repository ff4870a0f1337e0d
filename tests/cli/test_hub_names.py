"""The ways in which people name a hub's model, and which file each means."""

from pathlib import Path

import pytest
from hub_user import MODEL, UPDATED, WHOLE
from mock_hub import REPO

PAGE = f"https://huggingface.co/{REPO}"
USUAL, Q8, SPLIT = "tiny-Q4_K_M.gguf", "tiny.q8_0.gguf", "BF16/tiny-BF16-00001-of-00002.gguf"
OTHERS = ["tiny-Q4_0_8_8.gguf", "tiny-IQ4_K_M.gguf", "mmproj-F16.gguf", "mmproj-Q8_0.gguf", "tiny-Q8_0.imatrix.gguf"]
FILES = dict.fromkeys([*OTHERS, USUAL, Q8, SPLIT, SPLIT.replace("1-of", "2-of"), "a b.gguf", "README.md"], b"unread")


@pytest.fixture
def commits(hub):
    return {revision: hub.publish(FILES, revision) for revision in ("main", "v1", "refs/pr/7", "fix/eos")}


@pytest.mark.parametrize(
    ("name", "revision", "file"),
    [
        (REPO, "main", USUAL),
        (f"{REPO}:latest", "main", USUAL),
        (f"{REPO}:Q8_0", "main", Q8),
        (f"{REPO}:bf16", "main", SPLIT),
        (f"{REPO}:{Q8}", "main", Q8),
        (f"{REPO}/{Q8}", "main", Q8),
        (f"{REPO}/mmproj-F16.gguf", "main", "mmproj-F16.gguf"),
        (f"{REPO}@v1", "v1", USUAL),
        (f"{REPO}@fix/eos", "fix/eos", USUAL),
        (f"{MODEL}:Q8_0@v1", "v1", Q8),
        (f"{MODEL}@refs/pr/7:Q8_0", "refs/pr/7", Q8),
        (f"{MODEL}/{Q8}@fix/eos", "fix/eos", Q8),
        (f"hf://{REPO}@v1/{SPLIT}", "v1", SPLIT),
        (f"hf.co/{REPO}:Q8_0", "main", Q8),
        (f"hf:hf.co/{REPO}", "main", USUAL),
        (f"huggingface.co/{REPO}/{Q8}", "main", Q8),
        (f"{PAGE}/", "main", USUAL),
        (f"{PAGE}#usage", "main", USUAL),
        (f"{PAGE}?show_file_info={Q8}&library=x", "main", Q8),
        (f"{PAGE}/tree/v1", "v1", USUAL),
        (f"{PAGE}/tree/main/BF16", "main", SPLIT),
        (f"{PAGE}/blob/v1/README.md", "v1", USUAL),
        (f"{PAGE}/blob/fix%2Feos/a%20b.gguf", "fix/eos", "a b.gguf"),
        (f"{PAGE}/resolve/refs/pr/7/{Q8}?download=true", "refs/pr/7", Q8),
        (f"MIRROR/{REPO}/blob/v1/{Q8}", "v1", Q8),
    ],
)
def test_what_a_name_means(hub, user, commits, name, revision, file):
    path = user.output("pull", name.replace("MIRROR", hub.url())).rstrip("\n")
    assert Path(path) == user.folder / commits[revision] / file


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (f"{REPO}:Q4_0", "no file for Q4_0; it has, for example: tiny-Q4_0_8_8.gguf"),
        (f"{REPO}:F16", "no file for F16"),
        (f"{REPO}:tiny", "5 GGUF files for tiny; name one"),
        (f"{REPO}@v2", "with the revision 'v2'"),
        (f"{MODEL}@", "is not a hub name"),
        (f"{MODEL}@..", "is not a hub name"),
        (f"{MODEL}@v1@v2", "is not a hub name"),
        (f"{MODEL}/{Q8}:Q8_0", "is not a hub name"),
        (f"{PAGE}/blob/main/%2E%2E/x.gguf", "is not a hub name"),
        (f"{PAGE}/blob/main/onnx/model.onnx", "is not a hub name"),
        (f"https://huggingface.co.invalid/{REPO}", "is not on the Hugging Face hub"),
    ],
)
def test_a_name_that_means_no_one_model(user, commits, name, cause):
    assert cause in user.fails("info", name)
    assert not user.cached(commits["main"])


def test_a_quantization_of_a_safetensors_model_leads_to_quant(user):
    assert "--quant" in user.fails("info", f"{REPO}:Q8_0")


@pytest.mark.parametrize("name", ["tiny.gguf", "tiny-Q4_0-imatrix.gguf"])
def test_a_projector_is_no_model_to_choose_from(hub, user, gguf, name):
    hub.publish({"mmproj-model-f16.gguf": b"unread", name: gguf})
    user.succeeds("info", REPO)
    assert user.cached() == {name: gguf}


def test_a_local_path_is_never_sent_to_the_hub(hub, user):
    for path in ("models/tiny.gguf", "runs/7/last", "my models/tiny", "./tiny"):
        assert "does not exist; check the path" in user.fails("info", path)
    (user.home / "acme").mkdir()
    assert "does not exist; check the path" in user.fails("info", REPO)
    (user.home / REPO).mkdir()
    for name, data in WHOLE.items():
        (user.home / REPO / name).write_bytes(data)
    user.succeeds("info", REPO)
    assert not hub.requests
    user.succeeds("info", "-hf", REPO)
    assert user.cached() == WHOLE


def test_revisions_are_cached_apart(hub, user):
    old, new = hub.head, hub.publish(UPDATED, "v2")

    def digests():
        return [user.output("logits", name, "--ids", "1,2") for name in (f"{REPO}@v2", REPO, f"{REPO}@{new}")]

    first = digests()
    assert first[0] == first[2] != first[1]
    assert (user.cached(old), user.cached(new)) == (WHOLE, UPDATED)
    hub.requests.clear()
    assert digests() == first and not hub.requests


def test_the_tokenizer_is_of_the_same_commit_as_the_weights(hub, user):
    user.succeeds("tokenize", REPO, "-p", "a")
    hub.publish(UPDATED | {"chat_template.jinja": b"{{ messages[0].content }}"})
    assert "no chat template" not in user.succeeds("run", REPO, "-p", "a", "-n", "1")
