"""A model's projector is fetched, listed and removed with it."""

import pytest

from hub_files import DATA, NAME, model_bytes, projectors, titled
from mock_hub import REPO, asks_for_a_header

PROJECTOR = "mmproj-F16.gguf"


@pytest.mark.parametrize(
    ("model", "best", "others"),
    [
        (NAME, PROJECTOR, ["mmproj-BF16.gguf", "mmproj-F32.gguf"]),
        (NAME, "mmproj-BF16.gguf", ["mmproj-Q8_0.gguf"]),
        (NAME, "tiny.mmproj-Q8_0.gguf", ["tiny.mmproj-f32.gguf"]),
        ("tiny-Q8_0.gguf", "mmproj-tiny-f16.gguf", ["mmproj-tiny-Q8_0.gguf"]),
        (NAME, "mmproj-tiny-F32.gguf", ["mmproj-other-F16.gguf"]),
        (NAME, "mmproj-model-f16-4B.gguf", []),
        (f"Q4_K_M/{NAME}", PROJECTOR, ["Q8_0/mmproj-tiny-F16.gguf"]),
    ],
)
def test_the_best_projector_comes_with_the_model(pull, mock, cache, cached, model, best, others):
    mock.files = {model: DATA} | projectors(best, *others)
    assert pull() == cache / "snapshots" / mock.commit / model
    assert cached() == {model, best}
    requests = len(mock.cdn.requests)
    assert pull() == pull("--offline") and len(mock.cdn.requests) == requests


def test_another_models_projector_is_not_fetched(pull, mock, cached):
    mock.files = titled([NAME, "larger-Q8_0.gguf"]) | projectors("mmproj-larger-F16.gguf")
    pull()
    assert cached() == {NAME}


def test_one_of_another_type_in_the_cache_will_do(pull, mock, cached):
    mock.files = {NAME: DATA} | projectors(PROJECTOR, "mmproj-Q8_0.gguf")
    pull("-hff", "mmproj-Q8_0.gguf")
    pull()
    assert cached() == {NAME, "mmproj-Q8_0.gguf"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"clip.projector_type": "resampler"}, "the image encoder resampler is not supported"),
        ({"clip.projector_type": "ultravox", "clip.has_vision_encoder": False}, "its projector is only for audio"),
    ],
)
def test_an_encoder_that_cannot_run_is_not_fetched(attempt, mock, cached, keys, cause):
    mock.files = {NAME: DATA, PROJECTOR: model_bytes(architecture="clip", metadata=keys)}
    assert f"Going on without the model's image encoder: {cause}." in attempt().stderr
    assert cached() == {NAME}


def test_only_a_command_that_may_be_given_images_fetches_it(command, answer, pull, mock, cached, tiny_model):
    mock.files = {NAME: DATA} | projectors(PROJECTOR)
    command("tokenize", "-hf", REPO, "-p", "Hi")
    pull("--no-mmproj")
    answer("-hf", REPO, "--no-mmproj")
    answer("-hf", REPO, "--offline")
    answer("-hf", REPO, "--mmproj", "absent.gguf", status=1)
    answer("-m", tiny_model, "-hfd", REPO)
    assert cached() == {NAME}
    assert PROJECTOR in answer("-hf", REPO).stderr  # the loader finds it, and says that it cannot use it
    assert cached() == {NAME, PROJECTOR}


def test_a_projector_that_fails_to_download_is_a_note(answer, pull, mock, cached):
    def refuse_the_projector(request):
        if PROJECTOR in request.path and not asks_for_a_header(request):
            return request.reply(404)
        return mock.answer_cdn(request)

    mock.files = {NAME: DATA} | projectors(PROJECTOR)
    mock.cdn.answer = refuse_the_projector
    assert "Going on without the model's image encoder" in answer("-hf", REPO).stderr
    assert cached() == {NAME}
    mock.cdn.answer = mock.answer_cdn
    pull()
    assert cached() == {NAME, PROJECTOR}


def test_it_is_not_listed_and_goes_with_the_last_model_that_uses_it(command, pull, mock, cache, cached):
    other = "tiny-Q8_0.gguf"
    mock.files = titled([NAME, other]) | projectors(PROJECTOR)
    pull()
    pull("-hff", other)
    listed = [line.split()[0] for line in command("list").stdout.splitlines()[1:]]
    assert listed == [f"{REPO}/{NAME}", f"{REPO}/{other}"]
    command("rm", listed[0])
    assert cached() == {other, PROJECTOR}
    command("rm", listed[1])
    assert list((cache / "blobs").iterdir()) == []
