"""Embedders and rerankers against `tokenizers` and transformers in f32; and against sentence-transformers, if it is
installed. LOCKSTEP_ALL_EMBEDDERS=1 adds the larger published models."""

import functools
import json
import os
import random

import numpy as np
import pytest
import torch
import transformers
from comparison import lockstep
from gguf import GGUFWriter, TokenType
from huggingface_hub import hf_hub_download
from pipelines import mixed_strings
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors

MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ROBERTA = "sentence-transformers/all-distilroberta-v1"
LARGER = ["intfloat/e5-small-v2", MULTILINGUAL, ROBERTA] if os.environ.get("LOCKSTEP_ALL_EMBEDDERS") else []
LEAST_COSINE = 0.9999
QUERY = "How many people live in Berlin?"
TEXTS = [
    QUERY,
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 km².",
    "Berlin is well known for its museums.",
    "In Berlin leben etwa dreieinhalb Millionen Menschen, größtenteils zur Miete.",
    "Où est la gare ? Ça m'intéresse énormément !",
    "В Берлине живёт больше трёх миллионов человек.",
    "Η γάτα κοιμάται στον καναπέ.",
    "柏林大约有三百五十万居民。",
    "東京は日本の首都です。ｶﾀｶﾅもあります。",
    "서울은 한국의 수도입니다.",
    "يعيش في برلين أكثر من ثلاثة ملايين نسمة.",
    "החתול ישן על הספה.",
    "बर्लिन में पैंतीस लाख लोग रहते हैं।",
    "แมวนอนอยู่บนโซฟา",
    "  def f(x):\treturn x ** 2  # 😀 ",
    "",
    "A text that is far too long for any of these models, and so is cut. " * 40,
]


def texts_file(folder):
    (folder / "texts.txt").write_text("".join(f"{text}\n" for text in TEXTS))
    return folder / "texts.txt"


def embed(model, folder, *options):
    lockstep("embed", model, "-f", texts_file(folder), "--out", folder / "out.npy", "--truncate", *options)
    return np.load(folder / "out.npy")


def rerank(model, folder, query):
    printed = lockstep("rerank", model, query, "-f", texts_file(folder), "--truncate")
    rows = [line.split("\t")[:2] for line in printed.split("\n")[:-1]]
    return np.array([float(score) for score, _ in sorted(rows, key=lambda row: int(row[1]))])


def unit(vectors):
    return vectors / np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)


def least_cosine(got, want):
    return (unit(got) * unit(want)).sum(axis=1).min()


def ranking(scores):
    return list(np.argsort(-scores, kind="stable"))


def read_json(name, file):
    with open(hf_hub_download(name, file)) as stream:
        return json.load(stream)


@functools.cache
def tokenizer_text(name):
    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer.to_str()


# ---- Tokenizers ----


def assert_same_tokens(model, reference, folder):
    """A control token makes each string a text of its own. Runs of one character have many spellings that tie."""
    chance = random.Random(1)
    runs = ["".join(chance.choice(".-a=!0h ") * chance.randrange(1, 40) for _ in range(4)) for _ in range(500)]
    control = reference.get_added_tokens_decoder()[0].content
    text = control.join(TEXTS + runs + mixed_strings(1, 3000))
    (folder / "text.txt").write_bytes(text.encode())
    got = [int(token) for token in lockstep("tokenize", model, "-f", folder / "text.txt").split()]
    assert got == reference.encode(text).ids


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL, ROBERTA, "google-bert/bert-base-cased", *LARGER[:1], RERANKER])
def test_published_tokenizers(name, tmp_path):
    assert_same_tokens(f"hf:{name}", Tokenizer.from_str(tokenizer_text(name)), tmp_path)


def test_the_steps_of_later_unigram_models(tmp_path):
    """As BGE's rerankers have them."""
    reference = Tokenizer.from_str(tokenizer_text(MULTILINGUAL))
    later = [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")]
    reference.normalizer = normalizers.Sequence([reference.normalizer, *later])
    reference.pre_tokenizer = pre_tokenizers.Metaspace()
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_tokens(tmp_path, reference, tmp_path)


@pytest.mark.parametrize("name", [MINILM, "google-bert/bert-base-cased"])
def test_wordpiece_as_llama_cpp_stores_it(name, tmp_path):
    reference = Tokenizer.from_str(tokenizer_text(name))
    controls = reference.get_added_tokens_decoder()
    spellings = [reference.id_to_token(index) for index in range(reference.get_vocab_size())]
    marked = [token[2:] if token.startswith("##") else f"▁{token}" for token in spellings]
    writer = GGUFWriter(tmp_path / "vocab.gguf", "bert")
    writer.add_tokenizer_model("bert")
    writer.add_token_list([spellings[i] if i in controls else token for i, token in enumerate(marked)])
    writer.add_token_types([TokenType.CONTROL if i in controls else TokenType.NORMAL for i in range(len(marked))])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert_same_tokens(tmp_path / "vocab.gguf", reference, tmp_path)


# ---- Real weights ----


def hidden_states(model, tokenizer, *texts, limit):
    with torch.no_grad():
        return model.eval()(**tokenizer(*texts, truncation=True, max_length=limit, return_tensors="pt"))[0][0].numpy()


def check_vectors(got, want, label, report):
    report(f"{label}: least cosine {least_cosine(got, want):.7f}")
    assert least_cosine(got, want) >= LEAST_COSINE
    assert np.allclose(np.linalg.norm(got, axis=1), np.linalg.norm(want, axis=1), rtol=2e-3)
    assert ranking(unit(got) @ unit(got)[0]) == ranking(unit(want) @ unit(want)[0])


def check_scores(got, want, label, report):
    report(f"{label}: scores within {np.abs(got - want).max():.4f}, of a range of {np.ptp(want):.1f}")
    assert np.abs(got - want).max() <= 1e-3 * np.ptp(want)
    assert ranking(got) == ranking(want)


@pytest.mark.parametrize("name", [MINILM, *LARGER])
def test_published_embedders(name, tmp_path, report):
    model, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    limit = read_json(name, "sentence_bert_config.json")["max_seq_length"]
    want = np.stack([hidden_states(model, tokenizer, text, limit=limit).mean(axis=0) for text in TEXTS])
    want = unit(want) if len(read_json(name, "modules.json")) == 3 else want
    got = embed(f"hf:{name}", tmp_path)
    check_vectors(got, want, name, report)
    lockstep("quantize", f"hf:{name}", tmp_path / "model.gguf", "--quant", "f32")
    assert embed(tmp_path / "model.gguf", tmp_path).tobytes() == got.tobytes()
    # RoBERTa has a few huge channels, which cost the others their precision in int8.
    for quant, least in ("f16", LEAST_COSINE), ("q8_0", 0.98 if name == ROBERTA else 0.998):
        cosine = least_cosine(embed(f"hf:{name}", tmp_path, "--quant", quant), want)
        report(f"{name} in {quant}: least cosine {cosine:.7f}")
        assert cosine >= least


def test_a_published_reranker(tmp_path, report):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    want = np.concatenate([hidden_states(model, tokenizer, [QUERY], [text], limit=512) for text in TEXTS])
    check_scores(rerank(f"hf:{RERANKER}", tmp_path, QUERY), want, RERANKER, report)


@pytest.mark.parametrize("name", [MINILM, *LARGER, RERANKER])
def test_against_sentence_transformers(name, tmp_path, report):
    package = pytest.importorskip("sentence_transformers")
    label = f"{name} against sentence-transformers"
    if name == RERANKER:
        want = package.CrossEncoder(name).predict([(QUERY, text) for text in TEXTS], batch_size=1)
        check_scores(rerank(f"hf:{name}", tmp_path, QUERY), want, label, report)
    else:
        want = package.SentenceTransformer(name).encode(TEXTS, batch_size=1)
        check_vectors(embed(f"hf:{name}", tmp_path), want, label, report)


# ---- Random weights, for what has no small published model ----

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
PROMPT = "Represent this question: "
LIMIT = 70


def save(folder, model_class, config, reference):
    torch.manual_seed(0)
    model = model_class(config)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(float("norm.weight" in name.lower()), 0.1)
    model.save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=reference, model_max_length=LIMIT)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def add_modules(folder, **pooling):
    kinds = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds]
    (folder / "1_Pooling").mkdir()
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": PROMPT}}))


def check_both_forms(folder, want, report):
    got = embed(folder, folder, "--prompt-name", "query")
    check_vectors(got, unit(np.stack(want)), folder.name, report)
    lockstep("quantize", folder, folder / "model.gguf", "--quant", "f32")
    assert embed(folder / "model.gguf", folder, "--prompt-name", "query").tobytes() == got.tobytes()


def test_qwen3_embedding(tmp_path, report):
    reference = Tokenizer.from_str(tokenizer_text("openai-community/gpt2"))
    reference.post_processor = processors.TemplateProcessing("$A <|endoftext|>", None, [("<|endoftext|>", 50256)])
    config = transformers.Qwen3Config(vocab_size=50257, num_key_value_heads=1, head_dim=64, **SIZES)
    model, tokenizer = save(tmp_path, transformers.Qwen3Model, config, reference)
    add_modules(tmp_path, pooling_mode_lasttoken=True)
    check_both_forms(tmp_path, [hidden_states(model, tokenizer, PROMPT + t, limit=LIMIT)[-1] for t in TEXTS], report)


@pytest.mark.parametrize("mode", ["cls", "mean"])
def test_roberta_pooled_without_its_prompt(tmp_path, mode, report):
    config = transformers.RobertaConfig(type_vocab_size=1, max_position_embeddings=LIMIT + 2, **SIZES)
    model, tokenizer = save(tmp_path, transformers.RobertaModel, config, Tokenizer.from_str(tokenizer_text(ROBERTA)))
    add_modules(tmp_path, pooling_mode=mode, include_prompt=mode == "cls")
    pooled = slice(0, 1) if mode == "cls" else slice(len(tokenizer(PROMPT).input_ids) - 1, None)
    want = [hidden_states(model, tokenizer, PROMPT + text, limit=LIMIT)[pooled].mean(axis=0) for text in TEXTS]
    check_both_forms(tmp_path, want, report)


def test_an_xlm_roberta_reranker(tmp_path, report):
    sizes = SIZES | {"hidden_size": 16, "vocab_size": 250002, "max_position_embeddings": LIMIT + 2}
    config = transformers.XLMRobertaConfig(type_vocab_size=1, num_labels=1, **sizes)
    reference = Tokenizer.from_str(tokenizer_text(MULTILINGUAL))
    model, tokenizer = save(tmp_path, transformers.XLMRobertaForSequenceClassification, config, reference)
    lockstep("quantize", tmp_path, tmp_path / "model.gguf", "--quant", "f32")
    for query in QUERY, TEXTS[1] * 4:  # the second is cut too
        logits = np.concatenate([hidden_states(model, tokenizer, [query], [text], limit=LIMIT) for text in TEXTS])
        got, want = rerank(tmp_path, tmp_path, query), 1 / (1 + np.exp(-logits))
        report(f"XLM-RoBERTa's scores: within {np.abs(got - want).max():.1e}, of a range of {np.ptp(want):.1e}")
        assert np.abs(got - want).max() <= 0.01 * np.ptp(want)
    assert list(rerank(tmp_path / "model.gguf", tmp_path, query)) == list(got)
