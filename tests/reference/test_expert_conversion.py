"""Mixtures of experts that we convert: llama.cpp runs them, and every way to store one gives the same tensors."""

import shutil

import pytest
import torch

from expert_models import (
    EXPERT_MODELS,
    change_config,
    read_weights,
    save_expert_model,
    scoring_flags,
    usual_difference,
    with_mxfp4_experts,
    write_weights,
)
from gguf_contents import Contents
from saved_models import LogitsFile

# llama.cpp rounds the bounds of gpt-oss's YaRN, and ranks DeepSeek V2's groups of experts as it does V3's.
# On this Gemma 4 it is off by 0.15, with its own converter's file too.
UNLIKE_TRANSFORMERS = ["gpt_oss-yarn", "deepseek_v2", "gemma4_moe"]
# The packaged release is older than its sparse attention.
UNLIKE_TRANSFORMERS += ["deepseek_v32", "deepseek_v4", "glm_moe_dsa"]


@pytest.fixture
def restored(tmp_path):
    """restored(folder, weights, **settings) is a copy of the folder with those."""

    def copy(folder, weights, **settings):
        changed = shutil.copytree(folder, tmp_path / f"copy{len(list(tmp_path.iterdir()))}")
        write_weights(changed, weights)
        change_config(changed, **settings)
        return changed

    return copy


@pytest.mark.parametrize("name", [name for name in EXPERT_MODELS if name not in UNLIKE_TRANSFORMERS])
def test_llama_cpp_gives_transformers_log_probabilities(
    convert, llama_cpp, expert_model, tmp_path, name, record_property
):
    folder, model = expert_model(name)
    flags = ["-b", 100, "-fa", "off", "--no-warmup", *scoring_flags(tmp_path)]
    flags += ["--yarn-beta-fast", 1] if name == "kimi_k2" else []  # it does not read the file's
    llama_cpp("llama-perplexity", "-m", convert(folder), *flags)
    difference = usual_difference(LogitsFile(tmp_path / "logits"), model)
    record_property("usual_difference", difference)
    assert difference < 0.02  # it rounds queries and attention weights to F16 as well


@pytest.mark.parametrize("file_type", ["Q4_0", "Q4_K_M"])
@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "deepseek_v3"])
def test_each_tensor_gets_llama_cpps_type(convert, llama_cpp, tmp_path, name, file_type):
    sizes = {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 2}
    save_expert_model(tmp_path / name, EXPERT_MODELS[name] | sizes)
    source = convert(tmp_path / name)
    llama_cpp("llama-quantize", source, tmp_path / "theirs.gguf", file_type, 1)
    ours = Contents(convert(tmp_path / name, file_type))
    assert ours.types == Contents(tmp_path / "theirs.gguf").types
    assert ours.stored() == Contents(convert(source, file_type)).stored()


@pytest.mark.parametrize("name", ["mixtral", "granitemoe", "minimax_m2", "deepseek_v3"])
def test_experts_stacked_as_transformers_holds_them(convert, restored, expert_model, name):
    folder, model = expert_model(name)
    stacked = {key: weight for key, weight in model.state_dict().items() if ".layers." in key}
    assert stacked.keys() - read_weights(folder).keys()
    stacked |= {key: weight for key, weight in read_weights(folder).items() if ".layers." not in key}
    assert Contents(convert(restored(folder, stacked))).stored() == Contents(convert(folder)).stored()


@pytest.mark.parametrize("name", ["glm4_moe", "deepseek_v3"])
def test_an_incomplete_multi_token_prediction_layer_is_left_out(run, convert, restored, expert_model, tmp_path, name):
    folder, _ = expert_model(name)
    weights = read_weights(folder) | {"model.layers.3.eh_proj.weight": torch.ones(128, 256)}
    assert Contents(convert(restored(folder, weights))).stored() == Contents(convert(folder)).stored()
    beyond = restored(folder, weights | {"model.layers.4.eh_proj.weight": torch.ones(128, 256)})
    assert "holds tensor model.layers.4." in run("convert", beyond, tmp_path / "out.gguf", status=1).stderr


@pytest.mark.parametrize("name", ["deepseek_v3", "minimax_m2"])
def test_fp8_in_blocks_converts_as_its_values_do(run, convert, restored, expert_model, tmp_path, name):
    """The blocks divide neither the matrices nor the heads, and every code but the two NaNs occurs."""
    folder, _ = expert_model(name)
    floats, coded, (height, width) = read_weights(folder), read_weights(folder), (56, 24)
    torch.manual_seed(0)
    for key in [key for key, weight in floats.items() if weight.ndim == 2 and ("proj" in key or ".experts." in key)]:
        rows, columns = floats[key].shape
        codes = torch.randint(0, 127, (rows, columns)) + 128 * torch.randint(0, 2, (rows, columns))
        coded[key] = codes.to(torch.uint8).view(torch.float8_e4m3fn)
        scales = coded[f"{key}_scale_inv"] = torch.rand(-(-rows // height), -(-columns // width))
        floats[key] = coded[key].float() * torch.kron(scales, torch.ones(height, width))[:rows, :columns]
    fp8 = restored(folder, coded, quantization_config={"quant_method": "fp8", "weight_block_size": [height, width]})
    assert Contents(convert(fp8)).stored() == Contents(convert(restored(folder, floats))).stored()

    change_config(fp8, quantization_config={"quant_method": "fp8", "weight_block_size": [width, height]})
    assert "_scale_inv of" in run("convert", fp8, tmp_path / "out.gguf", status=1).stderr


def test_mxfp4_experts_keep_their_values(convert, restored, expert_model):
    folder, _ = expert_model("gpt_oss")
    coded, floats = with_mxfp4_experts(read_weights(folder))
    mxfp4 = restored(folder, coded, quantization_config={"quant_method": "mxfp4"})
    expected = Contents(convert(restored(folder, floats)))
    for file_type, kept_as in {"Q8_0": "MXFP4", "Q4_K_M": "MXFP4", "F16": "MXFP4", "F32": "F32"}.items():
        result = Contents(convert(mxfp4, file_type))
        for name in [f"blk.2.ffn_{role}_exps.weight" for role in ("gate", "up", "down")]:
            assert result.types[name] == kept_as
            assert (result.values(name) == expected.values(name)).all()
