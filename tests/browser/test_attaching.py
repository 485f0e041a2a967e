"""Pictures and text files on the page, against the real server."""

import json

import pytest
from playwright.sync_api import expect

from served import Server
from tiny_projector import data_url, picture, write_seeing_model

CAT, DOG = picture(1), picture(2)
GIVE = """([kind, bytes, name = "given.png", type = "image/png"]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name, { type }));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  const event = kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
  document.getElementById("input").dispatchEvent(event);
}"""


@pytest.fixture
def base_url(tmp_path, request):
    flags = ["--no-mmproj"] if "text_only" in request.node.name else []
    with Server(write_seeing_model(tmp_path / "seeing.gguf"), "-n", 8, "--ignore-eos", *flags) as server:
        yield server.url + "/"


@pytest.fixture
def expected_errors():
    return ["status of 400"]


def attach(tab, *files):
    expect(tab.page.locator("#context")).to_contain_text("context")
    with tab.page.expect_file_chooser() as chooser:
        tab.press("Attach files")
    chooser.value.set_files([{"name": "a.png", "mimeType": "image/png", "buffer": file} for file in files])


def urls_sent(tab, action):
    with tab.page.expect_request("**/chat/completions") as request:
        action()
    tab.wait()
    return [part["image_url"]["url"] for part in request.value.post_data_json["messages"][0]["content"][:-1]]


def records(tab):
    return [json.loads(text) for key, text in tab.storage().items() if ".conversation." in key]


def test_pictures_are_sent_shown_kept_and_edited(tab):
    waiting, shown = tab.page.locator("#attached img"), tab.page.locator(".question img")
    attach(tab, picture(3))
    for count, (kind, file) in enumerate([("paste", CAT), ("drop", DOG)], 1):
        expect(waiting).to_have_count(count)
        tab.page.evaluate(GIVE, [kind, list(file)])
    expect(waiting).to_have_count(3)
    tab.press("Remove picture 1")
    tab.page.reload()
    expect(waiting).to_have_count(2)

    both = [data_url(CAT), data_url(DOG)]
    assert urls_sent(tab, lambda: tab.send("What?")) == both
    expect(tab.alert).to_have_count(0)
    expect(waiting).to_have_count(0)
    tab.page.reload()
    expect(shown).to_have_count(2)
    expect(shown.first).to_have_js_property("naturalWidth", 40)
    assert [(record["version"], record["messages"][0]["images"]) for record in records(tab)] == [(2, both)]
    assert urls_sent(tab, lambda: tab.press("Regenerate")) == both
    tab.press("Edit")
    tab.press("Remove picture 2")
    assert urls_sent(tab, lambda: tab.press("Send again")) == both[:1]

    tab.press("New conversation")
    tab.ask("Only text")
    assert sorted(record["version"] for record in records(tab)) == [1, 3]


def test_a_large_picture_is_scaled_and_a_bad_file_is_named(tab):
    attach(tab, b"no picture", picture(1, size=(2400, 300)))
    expect(tab.alert).to_contain_text("Not attached: a.png")
    expect(tab.page.locator("#attached img")).to_have_js_property("naturalWidth", 1600)
    assert urls_sent(tab, lambda: tab.press("Send"))[0].startswith("data:image/jpeg;")
    expect(tab.titles).to_have_text(["Picture"])


def test_a_refused_question_gets_its_pictures_back(tab):
    attach(tab, CAT)
    expect(tab.page.locator("#attached img")).to_have_count(1)
    tab.ask("x" * 5000)
    expect(tab.alert).to_contain_text("does not fit")
    expect(tab.page.locator("#attached img")).to_have_attribute("src", data_url(CAT))


def test_a_text_only_model_takes_no_picture(tab):
    expect(tab.page.locator("#context")).to_contain_text("context")
    tab.page.evaluate(GIVE, ["drop", list(CAT)])
    expect(tab.alert).to_contain_text("reads only text")


def test_text_files_are_sent_as_people_save_them_and_kept(tab):
    waiting = tab.page.locator("#attached summary")
    note = {"name": "<b>.txt", "mimeType": "text/plain", "buffer": "é\r\n```\r\n".encode("utf-16")}
    tab.page.locator("#attach-files").set_input_files(note)
    for count, kind in enumerate(["paste", "drop"], 1):
        expect(waiting).to_have_count(count)
        tab.page.evaluate(GIVE, [kind, list(kind.encode("utf-8-sig")), f"{kind}.ts", "video/mp2t"])
    expect(waiting).to_have_count(3)
    tab.press("Remove paste.ts")
    tab.page.reload()
    with tab.page.expect_request("**/chat/completions") as request:
        tab.ask("Why?")
    content = "File: <b>.txt\n````\né\n```\n````\n\nFile: drop.ts\n```\ndrop\n```\n\nWhy?"
    assert request.value.post_data_json["messages"] == [{"role": "user", "content": content}]
    tab.page.reload()
    expect(tab.page.locator(".question summary")).to_have_text(["<b>.txt2 lines", "drop.ts1 line"])
    assert records(tab)[0]["version"] == 3


def test_what_is_not_text_is_refused_by_name(tab):
    files = {"a.pdf": b"%PDF\0", "latin.txt": b"caf\xe9", "empty.txt": b"", "big.txt": b"a" * 1_000_001, "ok.txt": b"a"}
    chosen = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
    tab.page.locator("#attach-files").set_input_files(chosen)
    for words in ("a.pdf is not text", "latin.txt is not text in UTF-8", "empty.txt is empty", "big.txt is larger"):
        expect(tab.alert).to_contain_text(words)
    expect(tab.page.locator("#attached bdi")).to_have_text(["ok.txt"])
