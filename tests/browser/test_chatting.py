"""Asking, stopping, editing, settings, failures, scrolling and the phone's layout."""

import pytest
from mock_server import Refusal, delta, event, progress
from playwright.sync_api import expect


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_an_answer_streams_through_progress_thinking_and_text(tab, server):
    stream = server.stream()
    tab.send("Why?")
    stream.send(b": heartbeat\n\n", progress(1500, 2000, 1200))
    expect(tab.page.get_by_text("Reading 1,500 of 2,000 tokens · 1,200 cached")).to_be_visible()
    stream.send(delta(reasoning_content="Let me "), delta(reasoning_content="see."))
    expect(tab.page.locator("summary")).to_be_visible()
    expect(tab.page.get_by_text("Let me see.")).to_be_hidden()
    tab.page.locator("summary").press("Enter")
    expect(tab.page.get_by_text("Let me see.")).to_be_visible()

    # The network may cut an event anywhere, even inside a character.
    second = delta(content="é**.").replace(b"\n", b"\r\n")
    cut = second.index("é".encode()) + 1
    stream.send(delta(content="A **caf") + second[:cut])
    expect(tab.answers).to_have_text("A **caf")
    stream.send(second[cut:]).finish("length")
    expect(tab.answers.locator("strong")).to_have_text("café")
    expect(tab.footer).to_have_text("Reached the token limit42.5 tokens/s · 57 tokens · 1,200 cached")
    expect(tab.page.locator("main > header")).to_have_text("mock-model 1,287 / 8,192 context")

    server.answer("Yes.")
    tab.ask("Sure?")
    assert server.requests[1] == {
        "messages": [
            {"role": "user", "content": "Why?"},
            {"role": "assistant", "content": "A **café**.", "reasoning_content": "Let me see."},
            {"role": "user", "content": "Sure?"},
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_progress": True,
    }


def test_stop_keeps_the_partial_answer_or_withdraws_the_question(tab, server):
    stream = server.stream().send(delta(content="Once upon"))
    tab.send("A story")
    expect(tab.answers).to_have_text("Once upon")
    tab.send("Too early")
    tab.press("Stop")
    expect(tab.footer).to_have_text("Stopped")
    expect(tab.input).to_have_value("Too early")
    assert stream.client_left.wait(5)

    server.stream().send(progress(1, 9, 0))
    tab.send("Another")
    expect(tab.page.get_by_text("Reading 1 of 9")).to_be_visible()
    tab.input.press("Escape")
    expect(tab.input).to_have_value("Another")
    tab.page.reload()
    expect(tab.answers).to_have_text(["Once upon"])
    expect(tab.input).to_have_value("Another")


def test_reloading_while_a_new_answer_is_awaited_keeps_the_old_one(tab, server):
    server.answer("one")
    tab.ask("first")
    server.stream().send(progress(1, 9, 0))
    tab.press("Regenerate")
    expect(tab.page.get_by_text("Reading 1 of 9")).to_be_visible()
    tab.page.reload()
    expect(tab.answers).to_have_text(["one"])


def test_regenerate_and_edit_change_nothing_if_they_fail(tab, server, expected_errors):
    expected_errors.append("429")
    for text in ("one", "two", "three"):
        server.answer(text)
    tab.ask("first")
    tab.ask("second")
    tab.press("Regenerate")
    expect(tab.answers).to_have_text(["one", "three"])
    assert contents(server.requests[-1]) == ["first", "one", "second"]
    tab.wait()

    server.script += [Refusal(429, {}), Refusal(429, {})]
    tab.press("Regenerate")
    expect(tab.alert).to_contain_text("busy")
    tab.button("Edit").first.press("Enter")
    editor = tab.page.get_by_label("Edited question")
    editor.fill("changed")
    editor.press("Enter")
    tab.wait()
    expect(editor).to_have_value("changed")
    expect(tab.answers).to_have_text(["one", "three"])

    server.answer("four")
    tab.press("Send again")
    expect(tab.answers).to_have_text(["four"])
    expect(tab.alert).to_have_count(0)
    assert contents(server.requests[-1]) == ["changed"]


def test_earlier_versions_stay_with_all_that_followed_them(tab, server):
    for text in ("one", "two", "two again", "other", "more", "one again"):
        server.answer(text)
    tab.ask("first")
    tab.ask("second")
    tab.press("Regenerate")
    expect(tab.answers).to_have_text(["one", "two again"])
    tab.button("Edit").first.press("Enter")
    tab.page.get_by_label("Edited question").fill("changed")
    tab.press("Send again")
    expect(tab.answers).to_have_text(["other"])
    tab.wait()
    tab.page.reload()

    counts = tab.page.locator(".versions")
    tab.press("Previous version")
    expect(counts).to_have_text(["1/2", "2/2"])
    expect(tab.button("Next version").first).to_be_focused()
    tab.press("Previous version")
    expect(tab.answers).to_have_text(["one", "two"])
    tab.ask("third")
    assert contents(server.requests[-1]) == ["first", "one", "second", "two", "third"]
    tab.button("Regenerate").first.press("Enter")
    expect(tab.answers).to_have_text(["one again"])
    assert contents(server.requests[-1]) == ["first"]
    tab.wait()
    tab.press("Previous version")
    expect(tab.answers).to_have_text(["one", "two", "more"])
    tab.button("Next version").first.press("Enter")
    expect(tab.questions).to_have_text(["changed"])


def test_enter_sends_except_with_shift_or_an_input_method(tab, server):
    server.answer("ok")
    tab.send("  ")
    tab.input.fill("a")
    tab.input.press("Shift+Enter")
    tab.page.keyboard.type("b")
    tab.input.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    tab.input.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    expect(tab.input).to_have_value("a\nb")
    tab.input.press("Enter")
    tab.wait()
    assert [contents(request) for request in server.requests] == [["a\nb"]]
    expect(tab.input).to_be_focused()


def test_copying_code_and_answers(tab, server):
    text = "Run:\n\n```make\nall:\n\tcc <a>.c\n```"
    server.answer(text)
    tab.ask("How?")
    expect(tab.page.locator("figcaption")).to_have_text("make")

    def paste():
        expect(tab.page.locator("#announcer")).to_have_text("Copied.")
        tab.input.fill("")
        tab.input.press("Control+V")
        return tab.input.input_value()

    tab.press("Copy code")
    assert paste() == "all:\n\tcc <a>.c"
    tab.page.evaluate("delete Navigator.prototype.clipboard")  # As on plain HTTP.
    tab.press("Copy answer")
    assert paste() == text


def test_settings_show_the_defaults_and_reach_the_request(tab, server):
    defaults = {"Temperature": "0.8", "Top-k": "40", "Min-p": "0", "Max tokens": "no limit", "Seed": "random"}
    for label, placeholder in defaults.items():
        expect(tab.page.get_by_label(label)).to_have_attribute("placeholder", placeholder)
    numbers = {"Temperature": "0", "Top-p": "0.5", "Top-k": "7", "Min-p": "0.1", "Max tokens": "9", "Seed": "0"}
    tab.configure(numbers | {"System prompt": "Be brief.", "Thinking": "Off"})
    tab.page.reload()
    server.answer("ok")
    tab.ask("Hi")
    sent = {"temperature": 0, "top_p": 0.5, "top_k": 7, "min_p": 0.1, "max_tokens": 9, "seed": 0}
    assert server.requests[0].items() >= (sent | {"chat_template_kwargs": {"enable_thinking": False}}).items()
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}

    tab.press("Settings")
    tab.page.get_by_label("Top-p").fill("2")
    tab.press("Save")
    expect(tab.page.locator("dialog input:invalid")).to_be_focused()


def test_the_theme_follows_the_system_unless_overridden(tab):
    body = tab.page.locator("body")
    light = body.evaluate("body => getComputedStyle(body).backgroundColor")
    tab.page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", light)
    tab.configure({"Theme": "Light"})
    expect(body).to_have_css("background-color", light)
    tab.page.emulate_media(color_scheme="light")


def test_a_401_asks_for_the_key(open_tab, desktop, server, expected_errors):
    expected_errors.append("401")
    server.key = "first"
    tab = open_tab(desktop)
    key = tab.page.get_by_label("API key")
    expect(key).to_be_focused()
    key.fill("first")
    key.press("Enter")
    expect(tab.page.locator("#model")).to_have_text("mock-model")

    server.key = "second"
    tab.ask("Hello")
    expect(tab.page.get_by_text("The server refused this key.")).to_be_visible()
    key.fill("second")
    key.press("Enter")
    server.answer("Welcome")
    tab.input.press("Enter")
    expect(tab.answers).to_have_text("Welcome")
    assert contents(server.requests[0]) == ["Hello"]


def test_failures_are_explained_and_keep_the_question(tab, server, expected_errors):
    expected_errors += ["status of 400", "status of 429", "status of 502", "ERR_CONNECTION_REFUSED"]
    overflow = {"error": {"message": "9000 tokens, <b>8192</b> fit", "code": "context_length_exceeded"}}
    server.script += [Refusal(400, overflow), Refusal(429, {}), Refusal(502, "<h1>Bad gateway</h1>")]
    server.stream().send(event(overflow)).close()
    server.stream().send(b"data: {broken\n\n").close()
    for words in ("<b>8192</b> fit", "busy", "status 502", "model’s context", "cannot be read", "Cannot reach"):
        if not server.script:
            server.stop()
        tab.ask("My words")
        expect(tab.alert).to_contain_text(words)
        expect(tab.input).to_have_value("My words")
    expect(tab.questions).to_have_count(0)
    assert tab.storage() == {}


@pytest.mark.parametrize(("ending", "words"), [(b"", "was lost"), (event({"error": {"message": "Oops"}}), "Oops")])
def test_a_broken_stream_keeps_what_came(tab, server, ending, words):
    server.stream().send(delta(content="Half"), ending).close()
    tab.ask("Go")
    expect(tab.alert).to_contain_text(words)
    expect(tab.answers).to_have_text("Half")
    expect(tab.footer).to_have_text("Interrupted")


def test_streaming_leaves_the_scroll_position_and_the_selection_alone(tab, server):
    stream = server.stream().send(delta(content="line\n\n" * 60 + "Alpha"))
    tab.send("Go")
    expect(tab.page.get_by_text("Alpha")).to_be_in_viewport()
    tab.page.get_by_text("Alpha").evaluate("p => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 5)")
    scroller = tab.page.locator("#scroller")
    scroller.evaluate("node => node.scrollTop = 100")
    stream.send(delta(content=" grows\n\n" + "line\n\n" * 30 + "Beta"))
    expect(tab.page.get_by_text("Beta")).to_be_attached()
    assert scroller.evaluate("node => [node.scrollTop, `${getSelection()}`]") == [100, "Alpha"]
    tab.press("Go to the latest message")
    stream.send(delta(content="\n\nline" * 30 + "\n\nGamma")).finish()
    expect(tab.footer).to_contain_text("tokens/s")
    expect(tab.footer).to_be_in_viewport()


def test_a_phone(browser, open_tab, server):
    context = browser.new_context(viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True)
    tab = open_tab(context.new_page())
    server.answer(f"{'w' * 200}\n\n```\n{'x' * 200}\n```\n\n{'|column' * 20}|\n{'|-' * 20}|")
    tab.send("y" * 100)
    expect(tab.input).to_have_value("y" * 100 + "\n")
    tab.button("Send").tap()
    expect(tab.footer).to_contain_text("tokens/s")
    assert tab.page.evaluate("[document.body, scroller].map(node => node.scrollWidth <= 360)") == [True, True]
    expect(tab.titles).to_be_hidden()
    tab.button("Show conversations").tap()
    expect(tab.titles).to_be_visible()
    tab.button("New conversation").tap()
    expect(tab.titles).to_be_hidden()
    expect(tab.answers).to_have_count(0)
