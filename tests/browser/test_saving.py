"""Saved conversations. conversations_v1.json must open in every release: add files beside it, never change it."""

import json
from pathlib import Path

from mock_server import delta
from playwright.sync_api import expect

EXPORT_V1 = Path(__file__).with_name("conversations_v1.json")
RECORD_V1 = json.dumps({"version": 1} | json.loads(EXPORT_V1.read_text())["conversations"][0])
KEY = "inference-x.conversation."


def delete(tab, title):
    tab.page.once("dialog", lambda dialog: dialog.accept())
    tab.press(f"Delete {title}")


def export(tab):
    with tab.page.expect_download() as download:
        tab.press("Export")
    return json.loads(download.value.path().read_text())


def import_text(tab, text):
    file = {"name": "chats.json", "mimeType": "application/json", "buffer": text.encode()}
    tab.page.locator("#import-file").set_input_files(file)


def test_list_rename_and_delete(tab, server):
    slow = server.stream().send(delta(content="Slow"))
    server.answer("Quick")
    tab.send("First")
    expect(tab.answers).to_have_text("Slow")
    tab.press("New conversation")
    tab.ask("Second")
    expect(tab.titles).to_have_text(["Second", "First"])
    slow.send(delta(content=" but sure"))
    tab.press("First")
    expect(tab.answers).to_have_text("Slow but sure")

    tab.press("Rename First")
    tab.page.get_by_label("Title").fill("<i>Renamed</i>")
    tab.page.keyboard.press("Enter")
    slow.send(delta(content=", yes"))
    expect(tab.answers).to_contain_text("yes")
    tab.page.reload()
    expect(tab.titles).to_have_text(["Second", "<i>Renamed</i>"])
    expect(tab.answers).to_have_text("Slow but sure, yes")
    delete(tab, "<i>Renamed</i>")
    expect(tab.answers).to_have_count(0)
    assert [json.loads(text)["title"] for text in tab.storage().values()] == ["Second"]


def test_version_1_opens_and_unreadable_records_are_left_alone(tab, server):
    unreadable = {
        KEY + "newer": '{"version": 99, "title": "Later", "updated": 1, "messages": []}',
        KEY + "cut": RECORD_V1[:50],
        KEY + "wrong": '{"version": 1, "title": "Wrong", "updated": 1, "messages": [null]}',
        "inference-x.settings": '{"version": 99}',
    }
    tab.store(unreadable | {KEY + "old": RECORD_V1})
    tab.page.reload()
    expect(tab.titles).to_have_text(["Colours"])
    expect(tab.page.locator("#unreadable")).to_contain_text("3 damaged or from a newer version")
    tab.configure({"Seed": "5"})
    expect(tab.alert).to_contain_text("newer version")
    tab.press("Colours")
    expect(tab.footer).to_contain_text("20.5 tokens/s")
    server.answer("Red")
    tab.ask("Another")
    assert server.requests[0]["messages"][1]["reasoning_content"] == "Any will do."
    assert server.requests[0]["seed"] == 5
    assert tab.storage().items() >= unreadable.items()


def test_import_and_export(tab):
    text = EXPORT_V1.read_text()
    for bad, words in [
        (text[:80], "not valid JSON"),
        ("[]", "not in the chat page’s format"),
        (text.replace('"version": 1', '"version": 99'), "newer version"),
        (text.replace('"**Teal**"', "7"), "damaged"),
    ]:
        import_text(tab, bad)
        expect(tab.alert).to_contain_text(words)
    assert tab.storage() == {}
    for added in (1, 0):
        import_text(tab, text)
        expect(tab.page.locator(".notice")).to_contain_text(f"Imported {added} of 1")
    assert export(tab) == json.loads(text)


def test_version_2_keeps_its_pictures_and_takes_only_data(tab):
    text = EXPORT_V1.with_name("conversations_v2.json").read_text()
    import_text(tab, text.replace("data:image/png;base64,", "page/icon.svg?"))
    expect(tab.alert).to_contain_text("damaged")
    import_text(tab, text)
    expect(tab.page.locator(".notice")).to_contain_text("Imported 1 of 1")
    assert export(tab) == json.loads(text)


def test_version_3_keeps_its_files_and_versions_and_all_can_be_searched(tab):
    text = EXPORT_V1.with_name("conversations_v3.json").read_text()
    import_text(tab, text.replace('"later": []', '"later": [[]]'))
    expect(tab.alert).to_contain_text("damaged")
    import_text(tab, text)
    expect(tab.page.locator(".notice")).to_contain_text("Imported 1 of 1")
    assert export(tab) == json.loads(text)

    import_text(tab, EXPORT_V1.read_text())
    expect(tab.titles).to_have_count(2)
    search = tab.page.get_by_label("Search conversations")
    for query, found in {"TEAL": ["Teal"], "3  (ripe": ["3 (ripe"], "list.TXT": ["list.txt"], ".*": []}.items():
        search.fill(query)
        expect(tab.titles.locator("mark")).to_have_text(found)
    expect(tab.page.locator("#no-match")).to_be_visible()
    search.fill("pears only")
    tab.titles.press("Enter")
    expect(tab.questions).to_have_text(["Which fruit?"])
    expect(tab.answers).to_have_text(["Pears only."])
    expect(tab.page.locator(".versions")).to_have_text(["1/2", "2/2"])


def test_a_full_quota_is_reported_and_loses_nothing(tab, server):
    tab.store({KEY + "old": RECORD_V1})
    tab.page.evaluate("""() => {
      for (let size = 1 << 23; size; size >>= 1) try { localStorage.setItem(size, "x".repeat(size)); } catch {}
    }""")
    server.answer("Kept")
    tab.ask("Big")
    expect(tab.alert).to_contain_text("storage is full")
    expect(tab.page.get_by_text("not saved", exact=True)).to_be_visible()
    assert export(tab)["conversations"][0]["messages"][1]["content"] == "Kept"
    delete(tab, "Colours")
    expect(tab.alert).to_have_count(0)
    tab.page.reload()
    expect(tab.answers).to_have_text("Kept")


def test_two_tabs_keep_each_others_work(tab, open_tab, server):
    other = open_tab(tab.page.context.new_page())
    server.answer("a")
    tab.ask("Mine")
    server.answer("b")
    other.ask("Yours")
    expect(tab.titles).to_have_text(["Yours", "Mine"])

    # Both go on with the same conversation at once.
    other.press("Mine")
    slow = server.stream().send(delta(content="slow"))
    tab.send("Left")
    expect(tab.answers).to_have_text(["a", "slow"])
    expect(other.questions).to_have_text(["Mine", "Left"])
    server.answer("quick")
    other.ask("Right")
    expect(tab.page.locator("#chats .active")).to_have_count(1)
    slow.finish()
    expect(other.titles).to_have_text(["Mine", "Mine (copy)", "Yours"])
    assert {json.loads(text)["messages"][-1]["content"] for text in other.storage().values()} == {"b", "slow", "quick"}
