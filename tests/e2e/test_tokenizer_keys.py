"""Every pre-tokenizer and tokenizer.* key in llama.cpp's source is followed, or listed with a reason."""

import json
import re

import pytest

from tiny_gguf import FIRST_BYTE_TOKEN, Sizes, write_model

REFUSED_PRE_TOKENIZERS = {
    "mmbert": "only ModernBERT has it, which we do not run",
    "soprano": "a speech model's, with no byte tokens",
    "whitespace": "only Jina's BERT has it, which we do not run, together with a tokenizer model of that name",
}

TOKENS = ["<unk>", "<s>", "</s>", "[CLS]", "[SEP]", *"▁abcéeA\u0301", "ab", "bc", "▁a", "▁e", "▁é", "▁word"]
PIECES = {"model": "llama", "tokens": TOKENS, "token_type": [2, 3, 3, 3, 3] + [1] * (len(TOKENS) - 5)}
PIECES |= {"scores": [0.0] * len(TOKENS), "merges": ["a b", "b c"], "bos_token_id": 1, "eos_token_id": 2}
BYTES, BERT = {"model": "gpt2", "pre": "gpt-2"}, {"model": "bert"}
TEXT = "cabc A<s>é e\u0301 ?"

# A value that changes the tokens of TEXT, and the other keys that it needs.
CHANGE_TOKENS = {
    "model": ("bert", {}),
    "pre": ("llama3", BYTES),
    "tokens": ([text.replace("ab", "ba") for text in TOKENS], {}),
    "token_type": ([1] * len(TOKENS), {}),
    "scores": ([float(text == "bc") for text in TOKENS], {}),
    "merges": (["b c", "a b"], BYTES),
    "bos_token_id": (2, {}),
    "eos_token_id": (1, {"add_eos_token": True}),
    "unknown_token_id": (3, {}),
    "seperator_token_id": (2, BERT),
    "add_bos_token": (False, {}),
    "add_eos_token": (True, {}),
    "add_space_prefix": (False, {}),
    "metaspace.prepend_scheme": ("first", {}),
    "normalizer.nfc": (True, {}),
    "normalizer.lowercase": (False, BERT | {"normalizer.strip_accents": True}),
    "normalizer.strip_accents": (False, BERT),
}
END_AN_ANSWER = ["eos_token_id", "eot_token_id", "eom_token_id", "fim_pad_token_id", "fim_rep_token_id"]
END_AN_ANSWER += ["fim_sep_token_id"]
TESTED_ELSEWHERE = {
    "tokenizer.chat_template": "test_chat.py",
    "tokenizer.ggml.suppress_tokens": "serve/test_special_tokens.py",
    "tokenizer.ggml.token_type_count": "the rows of an encoder's token_types.weight: reference/test_embeddings.py",
    "tokenizer.ggml.remove_extra_whitespaces": "reference/test_rerankers.py",
    "tokenizer.ggml.precompiled_charsmap": "reference/test_rerankers.py",
    **{
        f"tokenizer.ggml.{role}_token_id": "serve/test_llama_routes.py"
        for role in "fim_pre fim_suf fim_mid prefix suffix middle".split()
    },
}
# Why llama.cpp's result does not depend on them either, and a value for each.
NO_EFFECT = {
    "it never reads them": {
        "tokenizer.ggml.cls_token_id": 1,
        "tokenizer.huggingface.json": "{}",
        "tokenizer.rwkv.world": "a",
    },
    "only for the tokenizer hybriddna, which is refused": {"tokenizer.ggml.dna_auto_tags": True},
    "only for padding, diffusion and speech, which we do not do, and for pairs of texts, which we always separate": {
        "tokenizer.ggml.padding_token_id": 1,
        "tokenizer.ggml.mask_token_id": 1,
        "tokenizer.ggml.add_sep_token": True,
        "tokenizer.tts_dicts": ["a"],
    },
    "only for llama_detokenize, which no answer goes through": {"tokenizer.ggml.clean_spaces": True},
}
HARMLESS = {key: value for keys in NO_EFFECT.values() for key, value in keys.items()}


@pytest.fixture
def tokenize(run, tmp_path):
    def with_keys(keys, other_keys=None, status=0):
        metadata = {f"tokenizer.ggml.{key}": value for key, value in (PIECES | keys).items()} | (other_keys or {})
        model = write_model(tmp_path / "model.gguf", sizes=Sizes(layers=1), metadata=metadata)
        result = run("tokenize", "-m", model, "-p", TEXT, "--ids", status=status)
        return result.stderr or json.loads(result.stdout)

    return with_keys


@pytest.fixture(scope="module")
def their_vocabulary(llama_cpp_source):
    return (llama_cpp_source / "src" / "llama-vocab.cpp").read_text()


def test_every_pre_tokenizer_is_known_or_listed(tokenize, their_vocabulary):
    names = set(re.findall(r'tokenizer_pre == "([^"]+)"', their_vocabulary))
    assert {"minicpm5", "glm5"} <= names
    results = {name: tokenize(BYTES | {"pre": name}, status=None) for name in names}
    errors = {name: result for name, result in results.items() if isinstance(result, str)}
    assert errors.keys() == REFUSED_PRE_TOKENIZERS.keys()
    assert all(f"pre-tokenizer '{name}' is not supported" in error for name, error in errors.items())


def test_every_other_tokenizer_model_is_refused_by_name(tokenize, their_vocabulary):
    names = set(re.findall(r'tokenizer_model == "([^"]+)"', their_vocabulary)) - {
        "llama",
        "gpt2",
        "bert",
        "gemma4",
        "t5",
    }
    assert {"rwkv", "hybriddna"} <= names
    for name in names:
        assert f"tokenizer '{name}' is not supported" in tokenize({"model": name}, status=1)


def test_every_key_is_accounted_for(llama_cpp_source):
    sources = [path.read_text() for folder in ("src", "common") for path in (llama_cpp_source / folder).rglob("*.cpp")]
    keys = {key for source in sources for key in re.findall(r'"(tokenizer\.[\w.]+)"', source)}
    keys -= {"tokenizer.tts_dict", "tokenizer.tts_dict."}  # the start of the keys that tokenizer.tts_dicts names
    followed = {f"tokenizer.ggml.{key}" for key in [*CHANGE_TOKENS, *END_AN_ANSWER]}
    assert keys == followed | TESTED_ELSEWHERE.keys() | HARMLESS.keys()


@pytest.mark.parametrize("key", CHANGE_TOKENS)
def test_a_key_changes_the_tokens(tokenize, key):
    value, needed = CHANGE_TOKENS[key]
    assert tokenize(needed | {key: value}) != tokenize(needed)


def test_other_keys_stop_nothing(tokenize):
    descriptive = {"tokenizer.ggml.add_padding_token": False, "tokenizer.author": "somebody"}
    assert tokenize({}, HARMLESS | descriptive) == tokenize({})


@pytest.mark.parametrize("keys", [{"metaspace.prepend_scheme": "last"}, BYTES | {"metaspace.prepend_scheme": "first"}])
def test_a_prefix_scheme_that_cannot_be_followed_is_refused(tokenize, keys):
    assert "tokenizer.ggml.metaspace.prepend_scheme" in tokenize(keys, status=1)


@pytest.mark.parametrize("key", END_AN_ANSWER)
def test_a_key_ends_an_answer(run, tmp_path, key):
    def answer(metadata):
        metadata = metadata | {"tokenizer.ggml.suppress_tokens": [n for n in range(Sizes().vocabulary) if n != letter]}
        model = write_model(tmp_path / "model.gguf", metadata=metadata)
        return run("-m", model, "-p", "Hi", "-n", 3, "-t", 1).stdout.strip()

    letter = FIRST_BYTE_TOKEN + ord("a")  # the only token that the model can write
    assert answer({}) == "aaa"
    assert answer({f"tokenizer.ggml.{key}": letter}) == ""
