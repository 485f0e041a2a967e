"""Our tokenizers against llama.cpp and the tokenizers package."""

import base64
import functools
import itertools
import json
import os
import random
import re
import unicodedata
from pathlib import Path

import gguf
import pytest
from gguf.vocab import bytes_to_unicode
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from gguf_contents import Contents
from saved_models import MODELS, save_model
from their_splitter import TheirSplitter
from tiny_folder import write_files, write_folder
from tiny_gguf import write_model

FRAGMENTS = [
    *"the The HTTP camelCase iPhone x I naïve ECOLE Straße ǅ ʰ 's 'S 't 're 'RE 've 'm 'll 'lL 'd 'ſ ’s".split(),
    *"0 42 123 2026 1234567 ٣٤٥ ३ ½ ² Ⅷ ７ Привет мир Ελληνικά Հայերեն ქართული שָׁלוֹם مَرْحَبًا नमस्ते தமிழ் สวัสดี".split(),
    *"你好 世界 龦 㐀 𠮷 々 こんにちは カタカナー 한국어 𝐀𝐛 Ａｂ 🦙 👩‍🚀 ❤️ € © → 。 、 ！ “ ” … — ... // -> ==".split(),
    *"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
    *"\t\r\v\f\x00\x1c\x7f\x85\xa0\xad\u0301\u180e\u2003\u200b\u2028\u3000\ufeff\ue000",
    *[" "] * 25,
    *["  ", "    ", "\n", "\n\n", "\r\n"] * 3,
]
SOURCE = Path(__file__).parents[2] / "runtime/text/tokenizer/pre_tokenizer.h"
TABLE = SOURCE.read_text().split("kPreTokenizers[]")[1]
FAMILIES = [names.replace('"', "").split() for names in re.findall(r'^    \{("[^{]+"), *\s*\{', TABLE, re.MULTILINE)]
# The packaged llama-tokenize is older than the source. It knows these, and they have not changed since.
PACKAGED = "default falcon gpt-2 smollm llama3 dbrx qwen2 qwen35 seed-coder kimi-k2 deepseek-coder deepseek-llm".split()


def mixed_text(fragments, extra=()):
    return "".join(random.Random(0).choices([*FRAGMENTS, *extra], k=fragments))


def unicode_sample():
    """Every 23rd character, between letters and between spaces. Unicode 3.2's are those that all versions know."""
    characters = (chr(code) for code in range(0, 0x30000, 23))
    known = (c for c in characters if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs"))
    return "".join(f"a{c}b {c}{c} " for c in known)


LONG_RUNS = "".join(f"a{' ' * n}b{' ' * n}\n{'7' * (n % 20)}" for n in (3, 7, 20, 70, 531)) + " " * 1100
TEXT = mixed_text(20000, ["IMGIMGABZ", "<sentinel:1>", "\u200c", "ㄅ", "ｶ"]) + LONG_RUNS + unicode_sample()


@functools.cache
def telling_vocabulary():
    """Any two bytes of TEXT merge, so a cut in another place shows; "the" is a token that no merge gives."""
    alphabet, data = bytes_to_unicode(), TEXT.encode()
    pairs = [(alphabet[a], alphabet[b]) for a, b in sorted(set(itertools.pairwise(data)))]
    random.Random(0).shuffle(pairs)
    return [*alphabet.values(), *map("".join, pairs), "the", "<|endoftext|>"], pairs


def write_telling_vocabulary(path, pre_tokenizer):
    tokens, pairs = telling_vocabulary()
    tokenizer = {
        "model": "gpt2",
        "pre": pre_tokenizer,
        "tokens": tokens,
        "token_type": [1] * (len(tokens) - 1) + [3],
        "merges": [" ".join(pair) for pair in pairs],
        "scores": None,
        "bos_token_id": len(tokens) - 1,
    }
    return write_model(path, metadata={f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()})


@pytest.fixture
def ours(run, tmp_path):
    def tokenize(model, text, *flags):
        (tmp_path / "ours.txt").write_bytes(text.encode(errors="surrogateescape"))
        return json.loads(run("tokenize", "-m", model, "-f", tmp_path / "ours.txt", "--ids", *flags).stdout)

    return tokenize


@pytest.fixture
def theirs(llama_cpp, tmp_path):
    def tokenize(model, text, *flags):
        (tmp_path / "theirs.txt").write_bytes(text.encode(errors="surrogateescape"))
        arguments = ["-m", model, "-f", tmp_path / "theirs.txt", "--ids", "--no-escape", "--log-disable", *flags]
        return json.loads(llama_cpp("llama-tokenize", *arguments).stdout)

    return tokenize


@pytest.fixture(scope="module")
def their_splitter(llama_cpp_source, tmp_path_factory):
    return TheirSplitter(llama_cpp_source, tmp_path_factory.mktemp("splitter"))


@pytest.mark.parametrize("name", list(itertools.chain(*FAMILIES)))
def test_pre_tokenizer_equals_llama_cpps_source(ours, their_splitter, tmp_path, name):
    # llama.cpp does this before it splits.
    text = re.sub("(?<=[<[])\u200c", "", TEXT) if name == "nemotron-3.5-embed" else TEXT
    split = their_splitter(name, text)
    assert split.is_byte_level
    tokens, pairs = telling_vocabulary()
    merger = models.BPE({token: n for n, token in enumerate(tokens)}, pairs, ignore_merges=split.ignores_merges)
    expected = [len(tokens) - 1] * split.adds_bos + [
        token.id for word in split.words for token in merger.tokenize(word)
    ]
    found = ours(write_telling_vocabulary(tmp_path / "model.gguf", name), TEXT)
    same = len(os.path.commonprefix([found, expected]))
    assert same == len(found) == len(expected), [[tokens[n] for n in ids[same - 5 :][:10]] for ids in (found, expected)]


@pytest.mark.parametrize("name", PACKAGED)
def test_pre_tokenizer_equals_llama_tokenize(ours, theirs, tmp_path, name):
    model = write_telling_vocabulary(tmp_path / "model.gguf", name)
    assert ours(model, TEXT) == theirs(model, TEXT)


@pytest.mark.parametrize("name", ["gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small"])
def test_a_pre_tokenizer_with_sentencepieces_spelling(ours, their_splitter, tmp_path, name):
    assert not their_splitter(name, "a").is_byte_level
    pieces = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    reference = Tokenizer(models.BPE(byte_fallback=True))
    reference.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    reference.train_from_iterator(TEXT[:5000].splitlines(), trainers.BpeTrainer(vocab_size=900, special_tokens=pieces))
    keys = {
        "model": "gpt2",
        "pre": name,
        "tokens": list(map(reference.id_to_token, range(reference.get_vocab_size()))),
        "token_type": [3] + [6] * 256 + [1] * (reference.get_vocab_size() - 257),
        "merges": list(map(" ".join, json.loads(reference.to_str())["model"]["merges"])),
        "scores": None,
        "bos_token_id": 0,
        "metaspace.prepend_scheme": "first",
    }
    model = write_model(tmp_path / "model.gguf", metadata={f"tokenizer.ggml.{key}": keys[key] for key in keys})
    text = f"x{TEXT[:20000]}<s>x"
    assert ours(model, text) == [0] * name.startswith("g") + reference.encode(text).ids


def test_the_vocabulary_tells_the_pre_tokenizers_apart(ours, tmp_path):
    models = [write_telling_vocabulary(tmp_path / f"{names[0]}.gguf", names[0]) for names in FAMILIES]
    assert len({tuple(ours(model, TEXT)) for model in models}) == len(FAMILIES) >= 30


@pytest.fixture(scope="module")
def vocabularies(llama_cpp_source):
    return llama_cpp_source / "models"


@pytest.fixture(scope="module")
def gpt2_tokenizer(vocabularies):
    fields = gguf.GGUFReader(vocabularies / "ggml-vocab-gpt-2.gguf").fields
    return {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}


@pytest.mark.parametrize("name", PACKAGED)
def test_a_relabelled_real_vocabulary_equals_llama_cpp(ours, theirs, gpt2_tokenizer, vocabularies, tmp_path, name):
    metadata = gpt2_tokenizer | {"tokenizer.ggml.pre": name, "tokenizer.ggml.scores": None}
    model = write_model(tmp_path / "model.gguf", metadata=metadata)
    text = (vocabularies / "ggml-vocab-gpt-2.gguf.inp").read_text() + mixed_text(5000)
    assert ours(model, text) == theirs(model, text)


@pytest.mark.parametrize("flags", [[], ["--no-parse-special"]], ids=str)
@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "gpt-2", "deepseek-coder", "deepseek-llm"])
def test_special_tokens_and_broken_text_equal_llama_cpp(ours, theirs, vocabularies, name, flags):
    model = vocabularies / f"ggml-vocab-{name}.gguf"
    specials = ["<s>", "</s>", "<unk>", "<|end|>", "<|user|>", "<|endoftext|>", "<|EOT|>", "<｜end▁of▁sentence｜>"]
    # With SentencePiece, llama.cpp lets a broken character take the text after it; we keep that text.
    broken = ["\udc80"] if name in ("llama-spm", "phi-3") else ["\udcff", "\udce2\udc82!"]
    text = mixed_text(10000, [*specials, *broken, "ü", "▁"])
    assert ours(model, text, *flags) == theirs(model, text, *flags)


def splits(*patterns):
    return [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]


def cased_words(but=""):
    upper, lower = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]", rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{but}]"
    lead, contraction = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    return f"{lead}{upper}*{lower}+{contraction}|{lead}{upper}+{lower}*{contraction}"


BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
O200K = splits(cased_words() + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + BLANKS)
# As the publishers' tokenizer.json and Kimi's tokenization_kimi.py have them, but for most of DeepSeek's letters.
PUBLISHED = {
    "gpt-4o": O200K,
    "minimax-m2": O200K,
    "minicpm5": splits(
        r"\p{N}{1,3}",
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS,
    ),
    "kimi-k2": splits(
        r"[\p{Han}]+|" + cased_words(r"&&[^\p{Han}]") + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
    ),
    "deepseek-v3": splits(
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
        "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ),
    "deepseek-llm": [
        *splits("[\r\n]", r"\s?[A-Za-zµÀ-ÖØ-öø-ƺ𞤀-𞥃]+", r"\s?[!-/:-~！-／：-～‘-‟　-。]+", r"\s+$", "[一-龥ࠀ-一가-퟿]+"),
        pre_tokenizers.Digits(True),
    ],
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_converted_tokenizer_equals_one_with_the_publishers_pattern(ours, run, tmp_path, name):
    words = "the HTTP camelCase iPhone naïve ECOLE don't I'LL 42 1234567 你好 世界 カタカナ 。 ... // -> ( )".split()
    text = "".join(random.Random(0).choices([*words, *[" "] * 9, "  ", "\n", "\n\n"], k=5000))
    reference = Tokenizer(models.BPE(ignore_merges=name == "gpt-4o"))
    bytes_as_text = pre_tokenizers.ByteLevel(False, use_regex=False)
    reference.pre_tokenizer = pre_tokenizers.Sequence([*PUBLISHED[name], bytes_as_text])
    reference.train_from_iterator(
        [text], trainers.BpeTrainer(vocab_size=600, initial_alphabet=bytes_as_text.alphabet())
    )

    files = {"tokenizer.json": reference.to_str().encode(), "tokenizer_config.json": {}}
    if name == "kimi-k2":
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        tokens = [bytes(map(byte_of.__getitem__, reference.id_to_token(n))) for n in range(reference.get_vocab_size())]
        model = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
        settings = {"tokenizer_class": "TikTokenTokenizer"}
        files = {"tokenizer.json": None, "tiktoken.model": model, "tokenizer_config.json": settings}
    run("convert", write_folder(tmp_path / "model", {"vocab_size": 640}, files=files), tmp_path / "model.gguf")
    assert Contents(tmp_path / "model.gguf").keys["tokenizer.ggml.pre"] == name
    assert ours(tmp_path / "model.gguf", text) == reference.encode(text).ids


def test_gemma_4s_kind_of_bpe_equals_the_tokenizers_package(ours, run, tmp_path):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    pieces = ["<pad>", "<eos>", "<bos>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer.train_from_iterator(TEXT[:20000].split("e"), trainers.BpeTrainer(vocab_size=1500, special_tokens=pieces))
    described = json.loads(tokenizer.to_str())
    del described["added_tokens"][3:]
    save_model(tmp_path / "model", MODELS["gemma4-large"] | {"vocab_size": 1500})
    write_files(tmp_path / "model", {"tokenizer.json": described, "tokenizer_config.json": {"bos_token": "<bos>"}})
    run("convert", tmp_path / "model", tmp_path / "model.gguf")
    assert Contents(tmp_path / "model.gguf").keys["tokenizer.ggml.model"] == "gemma4"
    assert ours(tmp_path / "model.gguf", TEXT) == [2, *Tokenizer.from_str(json.dumps(described)).encode(TEXT).ids]


def test_starter_model_equals_the_tokenizers_package(ours, run, llama_cpp_source, starter_folder, tmp_path):
    model = tmp_path / "model.gguf"
    run("convert", starter_folder, model)
    reference = Tokenizer.from_file(str(starter_folder / "tokenizer.json"))
    prose = (llama_cpp_source / "tools" / "server" / "README.md").read_text()
    for text in [prose, TEXT, mixed_text(5000, ["<|im_start|>", "<|im_end|>", "<repo_name>", "\x04"])]:
        assert ours(model, text) == reference.encode(text).ids
