"""The form of the results and their arithmetic. No test depends on a speed."""

import json
import re

import pytest
from program import TINY, bad_usage, describe, output

QUICK = ("-p", 8, "-n", 4, "--repeat", 3)


def bench(*options, model=TINY):
    return json.loads(output("bench", model, "--json", *options))


def test_json():
    got = bench(*QUICK, "--sequences", 3, "--depth", 5, "--threads", 2, "--device", "cpu:portable")
    about = describe(TINY)
    assert (got["device"], got["threads"], got["sequences"], got["depth"]) == ("cpu:portable", 2, 3, 5)
    for half in ("prefill", "decode"):
        assert 0 < got[f"{half}_tok_s_min"] <= got[f"{half}_tok_s"] <= got[f"{half}_tok_s_max"]
    assert got["bytes_per_token"] == int(about["bytes_per_token"])
    operations = 2 * int(about["layer_parameters"]) * got["prefill_tok_s"]
    assert got["prefill_gop_s"] == pytest.approx(operations / 1e9, rel=1e-4)
    assert got["decode_gb_s"] == pytest.approx(got["bytes_per_token"] * got["decode_tok_s"] / 3 / 1e9, rel=1e-4)


@pytest.mark.parametrize(("prefill", "decode"), [(0, 2), (2, 0)])
def test_zero_skips_a_half(prefill, decode):
    got = bench("-p", prefill, "-n", decode)
    assert (got["prefill_tok_s"] is None, got["decode_tok_s"] is None) == (prefill == 0, decode == 0)


def test_rounds_do_not_pile_up_in_the_context():
    assert bench(*QUICK, "--depth", 2, "--context", 10)["repeat"] == 3


def test_json_escapes_the_path(model, tmp_path):
    link = tmp_path / 'a "b" \\ \n é.gguf'
    link.symlink_to(model)
    assert bench(*QUICK, model=link)["model"] == str(link)


def test_table():
    _, prefill, decode = output("bench", TINY, *QUICK).splitlines()
    speed = r" tokens +[\d.]+ tok/s \([\d.]+ to [\d.]+\), [\d.]+ "
    assert re.fullmatch(f"prefill +8{speed}Gop/s", prefill)
    assert re.fullmatch(f"decode +4{speed}GB/s", decode)


@pytest.mark.parametrize("columns", [7, 70000])
def test_every_kernel_is_timed_against_a_copy(columns):
    got = bench("--type", "f16", "--elements", 1 << 16, "--columns", columns, "--repeat", 1, model="--kernels")
    kernels = {kernel["name"]: kernel for kernel in got["kernels"]}
    assert {"add_layer_norm_c4", "sample", "rope", "matmul_tq2_0", "attention", "quantize_blocks"} < set(kernels)
    softmax = kernels["softmax"]
    assert softmax["columns"] == columns
    assert softmax["gb_s"] == pytest.approx(4 * softmax["rows"] * columns / softmax["us"] / 1000, rel=1e-4)
    assert softmax["share"] == pytest.approx(softmax["gb_s"] / got["copy_gb_s"], rel=1e-3)


def test_kernels_or_a_model():
    table = output("bench", "--kernels", "--only", "gelu", "--elements", 1 << 16, "--repeat", 1).splitlines()
    assert len(table) == 3 and table[2].startswith("gelu")
    assert "not both" in bad_usage("bench", TINY, "--kernels")
    assert "need --kernels" in bad_usage("bench", TINY, "--only", "gelu")
    assert "abacus" in bad_usage("bench", "--kernels", "--only", "abacus")
