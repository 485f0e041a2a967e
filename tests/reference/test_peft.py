"""Adapters that PEFT saved give PEFT's log-probabilities: loaded, merged, and after others have converted them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers

from saved_models import MODELS, LogitsFile, save_model
from served import Server

TEXT = "".join(chr(32 + n * n % 95) for n in range(500))


def save_adapter(model, folder, **settings):
    torch.manual_seed(0)
    config = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "init_lora_weights": False} | settings
    adapted = peft.get_peft_model(model, peft.LoraConfig(**config)).eval()
    adapted.save_pretrained(folder)
    return adapted


@pytest.fixture
def difference(run, tmp_path):
    def largest(adapted, model, *flags, text=TEXT):
        (tmp_path / "text").write_text(text)
        logits = tmp_path / "logits"
        run(
            "perplexity",
            "-m",
            model,
            "-f",
            tmp_path / "text",
            "-c",
            128,
            "--chunks",
            2,
            "--kl-divergence-base",
            logits,
            *flags,
        )
        return LogitsFile(logits).differences(adapted).max()

    return largest


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:The following rank_pattern")
@pytest.mark.parametrize("name", ["llama", "qwen3", "phi3-window", "gemma3", "granite", "gpt2", "qwen3_5", "lfm2"])
def test_tiny_model(run, convert, difference, tmp_path, name):
    model = save_model(tmp_path / name, MODELS[name])
    adapted = save_adapter(model, tmp_path / "adapter", use_rslora=name == "qwen3", rank_pattern={"v_proj": 7})
    base = convert(tmp_path / name)
    assert difference(adapted, base) > 0.3
    assert difference(adapted, base, "--lora", tmp_path / "adapter") < 0.01
    for source in (base, tmp_path / name):
        run("convert", source, tmp_path / "merged.gguf", "--type", "F32", "--lora", tmp_path / "adapter")
        assert difference(adapted, tmp_path / "merged.gguf") < 0.01


@pytest.mark.parametrize("name", ["llama", "phi3-window"])
def test_llama_cpps_conversion(convert, difference, llama_cpp_source, tmp_path, name):
    adapted = save_adapter(save_model(tmp_path / name, MODELS[name]), tmp_path / "adapter")
    command = [
        sys.executable,
        llama_cpp_source / "convert_lora_to_gguf.py",
        tmp_path / "adapter",
        "--base",
        tmp_path / name,
    ]
    subprocess.run([*command, "--outfile", tmp_path / "a.gguf"], check=True, capture_output=True)
    assert difference(adapted, convert(tmp_path / name), "--lora", tmp_path / "a.gguf") < 0.01


def test_ollamas_adapter_layer(convert, ollama, tmp_path):
    save_adapter(
        save_model(tmp_path / "llama", MODELS["llama"]), tmp_path / "adapter", target_modules=["v_proj", "up_proj"]
    )
    base = convert(tmp_path / "llama")
    renamed = shutil.copytree(tmp_path / "adapter", tmp_path / "renamed")  # Ollama looks only for model*.safetensors
    (renamed / "adapter_model.safetensors").rename(renamed / "model.safetensors")
    ollama.create("adapted", f"FROM {base}\nADAPTER {renamed}\n")

    def scores(model, *flags):
        with Server(model, *flags, env={"OLLAMA_MODELS": str(ollama.models)}) as server:
            reply = server.post("/v1/completions", prompt=TEXT[:100], echo=True, logprobs=0, max_tokens=0)
        return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1:])

    layered = scores("adapted")
    assert (
        np.abs(layered - scores(base, "--lora", tmp_path / "adapter")).max()
        < 0.01
        < 0.3
        < np.abs(layered - scores(base)).max()
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"alpha_pattern": {"v_proj": 1}}, "alpha_pattern"),
        ({"init_lora_weights": "olora"}, "init_lora_weights"),
        ({"modules_to_save": ["norm"]}, "norm.weight"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_would_compute_something_else_is_refused(run, convert, tmp_path, settings, words):
    save_adapter(save_model(tmp_path / "llama", MODELS["llama"]), tmp_path / "adapter", **settings)
    assert words in run("-m", convert(tmp_path / "llama"), "--lora", tmp_path / "adapter", "-p", "a", status=1).stderr


def test_an_adapter_that_was_trained(run, convert, difference, starter_folder, tmp_path, record_property):
    text = " ".join(json.dumps({"ticket": n * 37 % 101, "owner": ["Ada", "Bo", "Cy"][n % 3]}) for n in range(40))
    model = transformers.AutoModelForCausalLM.from_pretrained(starter_folder, dtype=torch.float32)
    tokens = transformers.AutoTokenizer.from_pretrained(starter_folder)(text, return_tensors="pt").input_ids[:, :96]
    adapted = save_adapter(model, tmp_path / "adapter", r=16, lora_alpha=32, init_lora_weights=True).train()
    optimizer = torch.optim.AdamW([each for each in adapted.parameters() if each.requires_grad], 5e-4)
    for _ in range(5):
        adapted(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.eval().save_pretrained(tmp_path / "adapter")

    base = convert(starter_folder)
    run("convert", starter_folder, tmp_path / "merged.gguf", "--type", "F32", "--lora", tmp_path / "adapter")
    found = {
        "base": difference(adapted, base, text=text),
        "loaded": difference(adapted, base, "--lora", tmp_path / "adapter", text=text),
        "merged": difference(adapted, tmp_path / "merged.gguf", text=text),
    }
    record_property("largest_differences", found)
    assert found["base"] > 3 and max(found["loaded"], found["merged"]) < 0.1
