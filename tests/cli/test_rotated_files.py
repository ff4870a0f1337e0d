"""PrismML's keys for rotated weights: whatever cannot be followed is refused by name."""

import pytest
import tiny_gguf
from program import failure, output

UP, EMBEDDING = "blk.0.ffn_up.weight", "token_embd.weight"
SIGNS = [1] * tiny_gguf.WIDTH


def write(folder, changes):
    keys = tiny_gguf.rotation_keys(tiny_gguf.WIDTH, [UP]) | {
        f"prism.hadamard.{key}": new for key, new in changes.items()
    }
    keys = {key: value for key, value in keys.items() if value is not None}
    return tiny_gguf.write(folder / "model.gguf", tiny_gguf.metadata() | keys, tiny_gguf.random_tensors())


def test_each_setting_changes_the_logits(tmp_path):
    changes = [{}, {"sign_mode": "identity"}, {"block_size": 64}, {"inverse_weight_names": [EMBEDDING]}]
    assert len({output("logits", write(tmp_path, each), "--ids", "1,2,3") for each in changes}) == len(changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": None}, "has the key prism.hadamard."),
        ({"version": 3}, "version is 3"),
        ({"version": 2, "tied_output": True}, "tied_output must say"),
        ({"transform": "dct"}, "transform is dct"),
        ({"axis": "output"}, "axis is output"),
        ({"block_size": 48}, "block_size is 48"),
        ({"block_size": 2048}, "block_size is 2048"),
        ({"block_size": 128}, f"{UP} is not whole blocks"),
        ({"sign_mode": "seeded"}, "sign_mode is seeded"),
        ({"sign_values": SIGNS[1:]}, "sign_values must hold"),
        ({"sign_values": [0, *SIGNS[1:]]}, "sign_values must hold"),
        ({"sign_widths": [32, 32]}, "sign_values must hold"),
        ({"sign_widths": [32], "sign_values": SIGNS[:32]}, f"{UP} has a width with no signs"),
        ({"weight_names": None}, "weight_names is missing"),
        ({"weight_names": ["blk.1.ffn_up.weight"]}, "is no tensor of the file"),
        ({"weight_names": [UP, UP]}, f"{UP} is out of place"),
        ({"weight_names": [EMBEDDING]}, f"{EMBEDDING} is out of place"),
        ({"weight_names": ["output_norm.weight"]}, "output_norm.weight is rotated"),
        ({"inverse_weight_names": ["output.weight"]}, "output.weight is out of place"),
        ({"permutation": [2, 1]}, "prism.hadamard.permutation"),
    ],
)
def test_refusals(changes, words, tmp_path):
    assert words in failure("logits", write(tmp_path, changes), "--ids", "1")
