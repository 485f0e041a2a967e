"""Images in every dialect, through the official clients."""

import base64
import json
import socket

import anthropic
import ollama
import openai
import pytest

from served import Server, own_home
from tiny_gguf import write_model
from tiny_projector import IMAGE_TOKENS, damaged_picture, data_url, encoded, image_part, picture, write_seeing_model

CAT, DOG = picture(1), picture(2, "JPEG")
CHAT = "/v1/chat/completions"
TEXT = {"type": "text", "text": "What?"}
RAW = "<|im_start|>user\n{}What?<|im_end|>\n<|im_start|>assistant\n"
CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}


@pytest.fixture(scope="module")
def server(seeing_model):
    with Server(seeing_model, "--temp", 0, "-n", 8) as running:
        yield running


@pytest.fixture(scope="module")
def clients(server):
    return (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0),
        anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0),
        ollama.Client(server.url),
    )


def user(content, **more):
    return {"role": "user", "content": content, **more}


def block(file):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(file)}}


def logprobs(server, *messages):
    choice = server.post(CHAT, messages=messages, logprobs=True)["choices"][0]
    return [entry["logprob"] for entry in choice["logprobs"]["content"]]


def rendered(server, *messages):
    return server.post("/apply-template", messages=messages)["prompt"]


def test_each_picture_and_each_order_has_its_own_answer(server):
    cat, dog, webp = map(image_part, [CAT, DOG, picture(3, "WEBP")])
    contents = [[TEXT], [cat, TEXT], [dog, TEXT], [webp, TEXT], [TEXT, cat], [cat, dog, TEXT], [dog, cat, TEXT]]
    assert len({logprobs(server, user(content))[0] for content in contents}) == len(contents)


def test_all_dialects_see_the_same(server, clients):
    gpt, claude, llama = clients
    chat = gpt.chat.completions.create(model="m", messages=[user([image_part(CAT), TEXT])], logprobs=True)
    expected = [entry.logprob for entry in chat.choices[0].logprobs.content]
    assert len(expected) > 1
    assert logprobs(server, user([{"type": "image_url", "image_url": data_url(CAT)}, TEXT])) == expected

    parts = [{"type": "input_image", "image_url": data_url(CAT)}, {"type": "input_text", "text": "What?"}]
    response = gpt.responses.create(model="m", input=[user(parts)], include=["message.output_text.logprobs"])
    assert [entry.logprob for entry in response.output[0].content[0].logprobs] == expected

    for reply in [
        llama.chat("m", [user("What?", images=[CAT])], logprobs=True),
        llama.generate("m", "What?", images=[CAT], logprobs=True),
        llama.generate("m", RAW.format("[img-0]"), images=[CAT], raw=True, logprobs=True),
    ]:
        assert [entry.logprob for entry in reply.logprobs] == expected

    marker = server.http.get("/props").json()["media_marker"]
    assert rendered(server, user([image_part(CAT), TEXT])) == RAW.format(marker)
    prompt = {"prompt_string": RAW.format(marker), "multimodal_data": [encoded(CAT)]}
    reply = server.post("/completion", prompt=prompt, n_probs=1)
    assert [entry["logprob"] for entry in reply["completion_probabilities"]] == expected
    assert "(image-" not in json.dumps(reply)

    # Messages has no log-probabilities, but only the same picture finds its tokens in the cache.
    document = {"type": "document", "source": {"type": "content", "content": [block(CAT)]}}
    for first in (block(CAT), document):
        message = claude.messages.create(model="m", max_tokens=8, messages=[user([first, TEXT])])
        assert message.content[0].text == chat.choices[0].message.content
        assert message.usage.cache_read_input_tokens == chat.usage.prompt_tokens - 1

    counts = [
        claude.messages.count_tokens(model="m", messages=[user([block(CAT), TEXT])]).input_tokens,
        server.post("/v1/responses/input_tokens", input=[user(parts)])["input_tokens"],
        server.post(f"{CHAT}/input_tokens", messages=[user([TEXT])])["input_tokens"] + IMAGE_TOKENS,
    ]
    assert counts == [chat.usage.prompt_tokens] * 3


def test_several_raw_prompts_keep_their_own_images(server):
    prompts = [{"prompt_string": "a<__media__>b", "multimodal_data": [encoded(file)]} for file in (CAT, DOG)]
    prompts.insert(1, "text")
    alone = [server.post("/completion", prompt=prompt, n_probs=1) for prompt in prompts]
    together = server.post("/completion", prompt=prompts, n_probs=1)
    assert [each["completion_probabilities"] for each in together] == [a["completion_probabilities"] for a in alone]
    wrong = prompts[0] | {"prompt_string": "<__media__><__media__>"}
    assert "one <__media__> for each" in server.post("/completion", 400, prompt=wrong)["error"]["message"]
    assert "echo" in server.post("/v1/completions", 400, prompt=prompts[0], echo=True)["error"]["message"]


def test_tool_results_show_their_images(server, clients):
    gpt, claude, llama = clients

    def through_responses(file):
        call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
        output = [{"type": "input_image", "image_url": data_url(file)}]
        return [user("Look"), call, {"type": "function_call_output", "call_id": "1", "output": output}]

    def through_computer(file):
        call = {"type": "computer_call", "call_id": "1", "action": {"type": "screenshot"}}
        output = {"type": "computer_screenshot", "image_url": data_url(file)}
        return [user("Look"), call, {"type": "computer_call_output", "call_id": "1", "output": output}]

    def first_logprob(items):
        response = gpt.responses.create(model="m", input=items, include=["message.output_text.logprobs"])
        return response.output[0].content[0].logprobs[0].logprob

    expected = logprobs(server, user("Look"), CALL, {"role": "tool", "tool_call_id": "1", "content": [image_part(CAT)]})
    assert first_logprob(through_responses(CAT)) == expected[0] != first_logprob(through_responses(DOG))
    assert first_logprob(through_computer(CAT)) != first_logprob(through_computer(DOG))

    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
    reply = llama.chat("m", [user("Look"), call, {"role": "tool", "images": [CAT]}], logprobs=True)
    assert reply.logprobs[0].logprob == expected[0]

    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}]}
    result = user([{"type": "tool_result", "tool_use_id": "1", "content": [block(CAT)]}])
    assert claude.messages.create(model="m", max_tokens=1, messages=[user("Look"), use, result]).usage.input_tokens == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a", "##a"),
        ("a [img] b", "#a # b"),
        ("a [img-2] b [img-1]", "a # b #"),
        ("[img-1][img-1][img-0][img-9][img-", "##[img-1][img-0][img-9][img-"),
    ],
)
def test_ollamas_tags_place_images(server, text, expected):
    earlier = [user("x", images=[encoded(CAT)]), {"role": "assistant", "content": "y"}]
    prompt = rendered(server, *earlier, user(text, images=[encoded(CAT), encoded(DOG)]))
    assert f"user\n{expected}<|im_end|>" in prompt.replace("<__media__>", "#")


def test_ollamas_context_can_be_sent_back(clients):
    llama = clients[2]
    first = llama.generate("m", "What?", images=[CAT])
    assert min(first.context) >= 0
    assert llama.generate("m", "And this?", images=[DOG], context=first.context).eval_count > 0


def test_base64_as_clients_write_it(server):
    file = picture(4, size=(150, 101))
    file += b"\0" * (1 - len(file) % 3 + 3)  # so that it has padding
    spellings = [
        data_url(file).rstrip("="),
        "DATA:image/jpeg;charset=utf-8;BASE64," + base64.encodebytes(file).decode().replace("\n", "\r\n"),
        "data:;base64," + base64.urlsafe_b64encode(file).decode(),
        f" {encoded(file)}\n",
    ]
    expected = logprobs(server, user([image_part(file)]))
    for url in spellings:
        assert logprobs(server, user([{"type": "image_url", "image_url": {"url": url}}])) == expected


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("data:image/png,abc", "without Base64"),
        ("data:image/png;base64,AA*A", "not valid Base64"),
        ("data:image/png;base64,AA==AAAA", "not valid Base64"),
        ("data:image/png;base64,", "is empty"),
        (data_url(picture(0, "GIF")), "GIF format"),
        (data_url(damaged_picture()), "cannot be read as PNG"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_the_requests_fault(server, url, words):
    message = server.post(CHAT, 400, messages=[user([TEXT, {"type": "image_url", "image_url": url}])])["error"]
    assert message["message"].startswith("messages[0].content[1].image_url ") and words in message["message"]
    server.wait_until_idle()


def test_damage_that_shows_late_ends_a_stream_with_an_error(server):
    error = server.stream(CHAT, messages=[user([image_part(damaged_picture())])])[-1]["error"]
    assert error["type"] == "invalid_request_error" and "cannot be read" in error["message"]


def test_nothing_is_fetched_or_opened(server, tmp_path):
    path = tmp_path / "cat.png"
    path.write_bytes(CAT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/cat", path.as_uri(), str(path)):
            errors = [
                server.post(CHAT, 400, messages=[user([{"type": "image_url", "image_url": {"url": url}}])]),
                server.post("/v1/messages", 400, messages=[user([{"type": "image", "source": {"url": url}}])]),
                server.post("/api/generate", 400, prompt="a", images=[url]),
                server.post("/completion", 400, prompt={"prompt_string": "a", "multimodal_data": [url]}),
            ]
            assert all("never fetched or opened" in str(error) for error in errors)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    stored = server.post("/v1/responses", 400, input=[user([{"type": "input_image", "file_id": "file-1"}])])
    assert stored["error"]["param"] == "input[0].content[0].file_id"


def test_a_tools_unreadable_image_is_explained_to_the_model(server):
    result = {"role": "tool", "tool_call_id": "1", "content": [image_part(picture(0, "GIF"))]}
    assert "convert it to JPEG" in rendered(server, user("Look"), CALL, result)


def test_an_image_is_encoded_once(server):
    file, before = picture(5), server.metric("encoded_images_total")
    for question in ("One?", "Two?"):
        reply = server.post(CHAT, messages=[user([image_part(file), {"type": "text", "text": question}])])
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > IMAGE_TOKENS
    server.wait_until_idle()
    assert server.metric("encoded_images_total") == before + 1


def test_a_photo_of_ten_megabytes_fits(seeing_model):
    photo = picture(6, size=(2000, 1750))
    assert len(photo) > 10 << 20
    with Server(seeing_model, "--ram", "2G", "-n", 1) as small:
        assert small.post(CHAT, messages=[user([image_part(photo)])])["usage"]["prompt_tokens"] < 50
        assert small.post("/v1/messages/count_tokens", messages=[user([block(photo)])])["input_tokens"] < 50
        assert small.post("/api/generate", prompt="a", images=[encoded(photo)], stream=False)["done"]
        # The same bytes under the same key, but as text, cost what text does.
        document = {"type": "document", "source": {"type": "text", "data": encoded(photo)}}
        small.post("/v1/messages/count_tokens", 413, messages=[user([document])])


def test_too_many_images(server):
    tiny = image_part(picture(0, size=(1, 1)))
    assert server.post(CHAT, 400, messages=[user([tiny] * 1000)])["error"]["code"] == "context_length_exceeded"
    assert "more than 1024 images" in server.post(CHAT, 400, messages=[user([tiny] * 1025)])["error"]["message"]


def test_clients_are_told_which_models_see(server, tmp_path):
    assert server.http.get("/props").json()["modalities"]["vision"]
    (tmp_path / "models").mkdir()
    write_seeing_model(tmp_path / "models" / "seeing.gguf")
    write_model(tmp_path / "models" / "plain.gguf")
    with Server(None, "--models-dir", tmp_path / "models", env=own_home(tmp_path)) as many:
        for _ in ("unloaded", "loaded"):
            listed = many.http.get("/v1/models").json()
            inputs = {model["id"]: model["architecture"]["input_modalities"] for model in listed["data"]}
            assert inputs == {"plain": ["text"], "seeing": ["text", "image"]}
            assert [model["name"] for model in listed["models"] if "multimodal" in model["capabilities"]] == ["seeing"]
            assert [name for name in inputs if "vision" in ollama.Client(many.url).show(name).capabilities] == [
                "seeing"
            ]
            for name, status in (("plain", 400), ("seeing", 200)):
                many.post(CHAT, status, model=name, messages=[user([image_part(CAT)])], max_tokens=1)
