"""What a user does in one tab of the chat page."""

from playwright.sync_api import Locator, Page, expect


class ChatTab:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.input = page.get_by_label("Message", exact=True)
        self.questions = page.locator(".question > p")
        self.answers = page.locator(".answer > .markdown")
        self.footer = page.locator(".answer > footer").last
        self.titles = page.locator("#chats .title")
        self.alert = page.locator("[role=alert]")

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name: str) -> None:
        """Uses a button from the keyboard, which is quicker than the mouse and shows that it can be done."""
        self.button(name).last.press("Enter")

    def send(self, text: str) -> None:
        self.input.fill(text)
        self.input.press("Enter")

    def wait(self) -> None:
        self.page.wait_for_selector("#messages:not(.busy)", state="attached")

    def ask(self, text: str) -> None:
        self.send(text)
        self.wait()

    def configure(self, values: dict[str, str]) -> None:
        self.press("Settings")
        for label, value in values.items():
            if label in ("Thinking", "Theme"):
                self.page.get_by_role("combobox", name=label).select_option(label=value)
            else:
                self.page.get_by_label(label).fill(value)
        self.press("Save")
        expect(self.page.locator("dialog")).to_be_hidden()

    def storage(self) -> dict[str, str]:
        items: dict[str, str] = self.page.evaluate("({...localStorage})")
        return items

    def store(self, items: dict[str, str]) -> None:
        self.page.evaluate("items => void Object.assign(localStorage, items)", items)
