"""Rerankers give CrossEncoder's scores, and multilingual encoders sentence-transformers' tokens and vectors."""

import json
import random

import cohere
import gguf
import httpx
import huggingface_hub
import numpy as np
import pytest
import sentence_transformers
import sentencepiece
import tokenizers
import torch
import transformers

from saved_models import save_model
from served import ROOT, Server
from test_embeddings import ENCODER, expected_vectors, served_vectors, write_wordpiece
from test_tokenizers import TEXT
from tiny_folder import write_files

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SCRIPTS = [
    "The train to Zürich leaves at half past nine, doesn't it?",
    "Поезд отправляется завтра рано утром.",
    "Το τρένο φεύγει αύριο το πρωί.",
    "يغادر القطار غدًا في الصباح الباكر.",
    "הרכבת יוצאת מחר מוקדם בבוקר.",
    "ट्रेन कल सुबह जल्दी रवाना होगी।",
    "รถไฟจะออกเดินทางพรุ่งนี้เช้า",
    "火车明天一早出发，请不要迟到。",
    "電車は明日の朝早くﾄｳｷｮｳを出発します。",
    "기차는 내일 아침 일찍 출발합니다.",
    "მატარებელი ხვალ დილით გადის.",
    "ரயில் நாளை அதிகாலை புறப்படும்.",
]
QUERY = "how much memory does a model need"
DOCUMENTS = ["a model needs 4 gb", "", "the cat sat on the mat " * 3, "memory 12"]


def scores_of(server, query, documents, **fields):
    results = server.post("/v1/rerank", query=query, documents=documents, **fields)["results"]
    scores = [result["relevance_score"] for result in results]
    assert scores == sorted(scores, reverse=True)
    return np.array([result["relevance_score"] for result in sorted(results, key=lambda result: result["index"])])


@pytest.fixture(scope="module")
def save_xlm_roberta(hub_folder):
    def save(folder, kind, **settings):
        sizes = {
            "model_type": "xlm-roberta",
            "vocab_size": 250002,
            "hidden_size": 32,
            "type_vocab_size": 1,
            "pad_token_id": 1,
        }
        save_model(folder, ENCODER | sizes | {"max_position_embeddings": 66} | settings, kind)
        published = hub_folder("FacebookAI/xlm-roberta-base", weights=False)
        write_files(
            folder, {name: (published / name).read_bytes() for name in ("tokenizer.json", "tokenizer_config.json")}
        )
        return folder

    return save


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_tiny_cross_encoder(convert, save_xlm_roberta, tmp_path, family):
    kind = transformers.AutoModelForSequenceClassification
    if family == "bert":
        save_model(tmp_path, ENCODER | {"model_type": "bert", "num_labels": 1, "max_position_embeddings": 64}, kind)
        write_wordpiece(tmp_path)
    else:
        save_xlm_roberta(tmp_path, kind, num_labels=1)
    theirs = sentence_transformers.CrossEncoder(str(tmp_path), device="cpu", max_length=64)
    long = "word after word " * 50
    with Server(convert(tmp_path)) as server:
        for query, documents in [(QUERY, [*DOCUMENTS, long]), (long, ["a cat", long[:40], long + long])]:
            expected = theirs.predict([(query, each) for each in documents], activation_fn=torch.nn.Identity())
            assert np.abs(scores_of(server, query, documents, truncate=True, raw_scores=True) - expected).max() < 3e-3
        assert (
            np.abs(scores_of(server, "a", DOCUMENTS) - theirs.predict([("a", each) for each in DOCUMENTS])).max() < 1e-3
        )
        assert server.post("/v1/rerank", 400, query="a", documents=["a", long])["error"]["param"] == "documents[1]"
        assert server.post("/v1/rerank", 400, query=long, documents=["a"])["error"]["param"] == "query"
        assert "is a reranker" in server.post("/v1/embeddings", 400, input="a")["error"]["message"]


def test_their_conversions_of_cross_encoders(run, their_converter, save_xlm_roberta, convert, tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    folder = save_xlm_roberta(tmp_path / "xlm", kind, num_labels=1)
    model = huggingface_hub.hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    (folder / "sentencepiece.bpe.model").symlink_to(model)
    expected = sentence_transformers.CrossEncoder(str(folder), device="cpu").predict(
        [(QUERY, each) for each in SCRIPTS]
    )
    with Server(their_converter(folder, tmp_path / "xlm.gguf")) as server:
        assert np.abs(scores_of(server, QUERY, SCRIPTS) - expected).max() < 1e-3
    save_model(tmp_path / "bert", ENCODER | {"model_type": "bert", "num_labels": 1}, kind)
    write_wordpiece(tmp_path / "bert")
    their_converter(tmp_path / "bert", tmp_path / "bert.gguf", vocabulary=convert(tmp_path / "bert"))
    assert "lacks BERT's pooler" in run("--serve", "--port", 0, "-m", tmp_path / "bert.gguf", status=1).stderr


def test_tiny_qwen3_reranker(convert, their_converter, starter_folder, tmp_path):
    """The reference is the recipe of Qwen3-Reranker's model card, with the prompt that llama.cpp's converter stores."""
    folder = tmp_path / "Qwen3-Reranker-tiny"
    settings = {"model_type": "qwen3", "head_dim": 64, "vocab_size": 49152, "max_position_embeddings": 200}
    model = save_model(folder, settings)
    write_files(
        folder, {name: (starter_folder / name).read_bytes() for name in ("tokenizer.json", "tokenizer_config.json")}
    )
    ours = convert(folder)
    theirs = their_converter(folder, tmp_path / "theirs.gguf", vocabulary=ours)
    form = gguf.GGUFReader(theirs).fields["tokenizer.chat_template.rerank"].contents()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = []
    for document in DOCUMENTS:
        with torch.no_grad():
            logits = model(**tokenizer(form.format(query=QUERY, document=document), return_tensors="pt")).logits[0, -1]
        expected.append(logits[tokenizer.convert_tokens_to_ids(["no", "yes"])].softmax(0)[1].item())
    for file in (ours, theirs):
        with Server(file) as server:
            assert np.abs(scores_of(server, QUERY, DOCUMENTS) - expected).max() < 2e-3
            long = ["cat " * 300, "cat " * 900]
            assert len(set(scores_of(server, QUERY, long, truncate=True))) == 1
            assert server.post("/v1/rerank", 400, query=QUERY, documents=long)["error"]["param"] == "documents[0]"


@pytest.fixture(scope="module")
def ms_marco(hub_folder):
    return hub_folder("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def reranker(run, ms_marco, tmp_path_factory):
    path = tmp_path_factory.mktemp("reranker") / "model.gguf"
    run("convert", ms_marco, path)
    with Server(path, "-t", 2) as server:
        yield server


def test_trained_ms_marco(ms_marco, reranker, record_property):
    paragraphs = [each[:600] for each in (ROOT / "ARCHITECTURE.md").read_text().split("\n\n") if len(each) > 100][:40]
    theirs = sentence_transformers.CrossEncoder(str(ms_marco), device="cpu")
    for query in ("When is a job admitted?", "what is a panel", QUERY):
        largest = np.abs(
            scores_of(reranker, query, paragraphs) - theirs.predict([(query, each) for each in paragraphs])
        ).max()
        record_property("largest_difference", largest)
        assert largest < 0.1


def test_the_shapes_of_cohere_jina_and_tei(reranker):
    query, documents = (
        "What is the capital of France?",
        ["Cats purr.", "Paris is the capital of France.", "France is big."],
    )
    for kind in (cohere.ClientV2, cohere.Client):
        client = kind("none", base_url=reranker.url, httpx_client=httpx.Client(trust_env=False))
        reply = client.rerank(model="any", query=query, documents=documents, top_n=2)
        assert [result.index for result in reply.results] == [1, 2]
    objects = [{"text": each} for each in documents]
    best = reranker.post("/rerank", query=query, documents=objects, return_documents=True)["results"][0]
    assert best["document"] == objects[1]
    assert reranker.post("/rerank", query=query, texts=documents)[0] == {"index": 1, "score": best["relevance_score"]}
    assert 0.99 < scores_of(reranker, query, documents, raw_scores=False)[1] < 1
    assert reranker.post("/v1/rerank", query=query, documents=[])["results"] == []


def test_unigram_equals_sentencepiece_and_the_tokenizers_package(convert, save_xlm_roberta, tmp_path):
    folder = save_xlm_roberta(tmp_path, transformers.AutoModel)
    fast = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    original = sentencepiece.SentencePieceProcessor(
        huggingface_hub.hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    )
    rng = random.Random(0)
    letters = "".join([*SCRIPTS, "   \t\n①ﬁ㍿e\u0301\u200b\U000e0041\U0001f9ff\U00013000▁"])
    mixed = ["".join(rng.choices(letters, k=rng.randrange(60))) for _ in range(300)]
    with Server(convert(folder)) as server:
        for text in [*SCRIPTS, "", "  a  b ", "a\x85b", "a <mask> b</s>"]:
            assert server.post("/tokenize", content=text, add_special=True)["tokens"] == fast.encode(text).ids
        for text in [TEXT.replace("\x85", ""), *mixed]:  # which is a space only to the package
            expected = [3 if token == 0 else token + 1 for token in original.encode(text)]  # fairseq's order of ids
            assert server.post("/tokenize", content=text, parse_special=False)["tokens"] == expected, json.dumps(text)


def test_tiny_xlm_roberta_embeds(convert, save_xlm_roberta, tmp_path):
    folder = save_xlm_roberta(tmp_path, transformers.AutoModelForMaskedLM)
    assert np.abs(served_vectors(convert(folder), SCRIPTS) - expected_vectors(folder, SCRIPTS)).max() < 3e-4


def test_trained_multilingual_minilm(convert, hub_folder, record_property):
    folder = hub_folder(MULTILINGUAL)
    cosines = (served_vectors(convert(folder, "Q8_0"), SCRIPTS) * expected_vectors(folder, SCRIPTS)).sum(1)
    record_property("least_cosine", cosines.min())
    assert cosines.min() > 0.999
