"""A draft head that is a file of its own is fetched, listed and removed with its model."""

import pytest

from hub_files import NAME, model_bytes, titled
from mock_hub import REPO, asks_for_a_header
from tiny_gguf import write_with_head

HEAD = "mtp-tiny-Q8_0.gguf"
WITH_ITS_HEAD = model_bytes(write_with_head)
DATA = model_bytes(write_with_head, head=False)


def trunks(*names):
    return {name: model_bytes(write_with_head, head=False, title=name) for name in names}


def heads(*names):
    return {name: model_bytes(write_with_head, trunk=False, title=name) for name in names}


def assistants(*names, architecture="gemma4-assistant"):
    return {name: model_bytes(architecture=architecture, metadata={"general.name": name}) for name in names}


@pytest.mark.parametrize(
    ("model", "best", "others"),
    [
        (NAME, "mtp-tiny-Q4_0.gguf", [HEAD, "mtp-tiny-BF16.gguf"]),
        (NAME, "mtp-tiny-Q4_K_M.gguf", ["mtp-tiny-Q4_0.gguf"]),
        (NAME, "mtp-tiny.gguf", ["MTP/tiny-Q4_0-MTP.gguf"]),
        (NAME, "MTP/tiny-Q8_0-MTP.gguf", ["MTP/tiny-F16-MTP.gguf", "other/mtp-tiny-Q4_0.gguf"]),
        (NAME, "mtp-base.gguf", []),
        (NAME, HEAD, ["mtp-base-Q4_K_M.gguf"]),
        (NAME, "Tiny.assistant.Q8_0.gguf", []),
        (f"Q4_K_M/{NAME}", HEAD, []),
        (f"Q4_K_M/{NAME}", "Q4_K_M/mtp-tiny-F16.gguf", [HEAD]),
    ],
)
def test_the_best_head_comes_with_the_model(pull, mock, cache, cached, model, best, others):
    mock.files = {model: DATA} | heads(best, *others)
    assert pull() == cache / "snapshots" / mock.commit / model
    assert cached() == {model, best}
    requests = len(mock.cdn.requests)
    assert pull() == pull("--offline") and len(mock.cdn.requests) == requests


@pytest.mark.parametrize(
    "files",
    [
        {NAME: WITH_ITS_HEAD} | heads(HEAD),
        {NAME: DATA, "tiny-MTP-Q8_0.gguf": WITH_ITS_HEAD},
        titled([NAME]) | heads(HEAD),
        {NAME: DATA} | assistants("tiny-assistant-Q8_0.gguf"),
    ],
    ids=["has its own", "a whole model", "another architecture", "another architecture's assistant"],
)
def test_a_head_that_is_of_no_use_is_not_fetched(pull, mock, cached, files):
    mock.files = files
    pull()
    assert cached() == {NAME}


def test_only_a_command_that_may_draft_fetches_it(command, answer, mock, cached, tiny_model):
    mock.files = {NAME: DATA} | heads(HEAD)
    command("tokenize", "-hf", REPO, "-p", "Hi")
    for flags in (["--no-speculate"], ["--draft-max", 0], ["-md", tiny_model], ["--offline"]):
        answer("-hf", REPO, *flags)
    answer("-m", tiny_model, "-hfd", REPO)
    assert cached() == {NAME}
    answer("-hf", REPO)
    assert cached() == {NAME, HEAD}


def test_a_head_that_fails_to_download_is_a_note(attempt, pull, mock, cached):
    def refuse_the_head(request):
        if HEAD in request.path and not asks_for_a_header(request):
            return request.reply(404)
        return mock.answer_cdn(request)

    mock.files = {NAME: DATA} | heads(HEAD)
    mock.cdn.answer = refuse_the_head
    result = attempt()
    assert "Going on without the model's draft head" in result.stderr
    assert result.stdout == f"{pull('--offline')}\n" and cached() == {NAME}
    mock.cdn.answer = mock.answer_cdn
    pull()
    assert cached() == {NAME, HEAD}


@pytest.mark.parametrize("assistant", ["tiny-assistant-Q4_K_M.gguf", "gemma-4-assistant-Q4_K_M.gguf"])
def test_an_assistant_is_not_the_model(pull, mock, assistant):
    mock.files = {"tiny-F16.gguf": DATA} | assistants(assistant)
    assert pull().name == "tiny-F16.gguf"
    assert pull("-hff", assistant).name == assistant


def test_a_model_may_be_called_an_assistant(pull, command, mock, cached):
    mock.files = titled(["law-assistant-Q4_K_M.gguf", "law-assistant-Q8_0.gguf", "model-F16.gguf"])
    pull()
    assert cached() == {"law-assistant-Q4_K_M.gguf"}
    pull(repo=REPO + ":F16")
    command("rm", f"{REPO}/model-F16.gguf")
    assert cached() == {"law-assistant-Q4_K_M.gguf"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (assistants("g-assistant-Q8_0.gguf", "g-assistant-F16.gguf"), "is a draft head, not a model"),
        (assistants("g-assistant-Q5_0.gguf", "g-assistant-F16.gguf"), "has no Q4_K_M or Q8_0 file"),
        (assistants("g-assistant-Q8_0.gguf", architecture="gemma4_mtp"), "is a draft head, not a model"),
        (heads("tiny-Q8_0-MTP.gguf"), "is a draft head, not a model"),
        (heads("mtp-tiny-Q4_0.gguf", "mtp-tiny-F16.gguf"), "neither a GGUF model nor"),
    ],
    ids=["assistants", "no usual quantization", "ik_llama.cpp's spelling", "word", "prefix"],
)
def test_a_repository_of_heads_is_only_for_hfd(refusal, command, answer, mock, cached, tiny_model, files, message):
    mock.files, chosen = files, next(iter(files))
    assert message in refusal() and mock.downloads == []
    answer("-m", tiny_model, "-hfd", REPO, status=None)  # which fetches it, and finds that it does not fit this model
    assert cached() == {chosen}
    refusal()
    refusal("--offline")
    assert f"{REPO}/{chosen}" in command("list").stdout
    command("rm", REPO)
    assert cached() == set()


@pytest.mark.parametrize("head", [HEAD, "tiny-assistant-Q8_0.gguf"])
def test_a_head_goes_with_the_last_model_that_uses_it(pull, command, mock, cache, cached, head):
    mock.files = trunks(NAME, "tiny-Q8_0.gguf") | heads(head)
    pull()
    pull(repo=REPO + ":Q8_0")
    listed = command("list").stdout
    assert listed.count(REPO) == 2 and head not in listed
    command("rm", f"{REPO}/{NAME}")
    assert cached() == {"tiny-Q8_0.gguf", head}
    command("rm", REPO)
    assert cached() == set() and list((cache / "blobs").iterdir()) == []


def test_each_model_takes_its_own_head_along(pull, command, mock, cached):
    mock.files = trunks(NAME, "tiny-Q8_0.gguf") | heads(HEAD, "mtp-tiny-Q4_0.gguf")
    pull()
    pull(repo=REPO + ":Q8_0")
    command("rm", f"{REPO}/{NAME}")
    assert cached() == {"tiny-Q8_0.gguf", HEAD}
