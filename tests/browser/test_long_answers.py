"""Long answers are parsed from near their end and laid out in parts, which changes nothing that they say."""

import random

import pytest
from measure_page import ANSWERS, CODE, HEADER, PROSE, ROW
from mock_server import delta
from playwright.sync_api import expect
from test_markdown import DOCUMENTS, FORMULAS, OUTLINE, evaluate, reference

SENTENCE = "Some **strong. Words** and `code. Too` with a [link. Here](http://a.test/) in it. "
PARAGRAPHS = {
    "sentences": SENTENCE * 120,
    "lines": f"{SENTENCE.strip()}\n" * 120,
    "no spaces": "这是一句话。" * 1500,
    "late link": "See [it] now. " * 700 + "\n\n[it]: http://late.test",
}
# The first prefix that is not shown as it is when whole. Only some are compared, since that takes long.
STREAM = """return argument.flatMap(([text, step]) => {
  const view = new MarkdownView();
  for (let end = 1, count = 0; end < text.length + step; end += step) {
    view.show(text.slice(0, end));
    const isCompared = ++count % 40 === 0 || end >= text.length;
    if (isCompared && !view.node.isEqualNode(render(text.slice(0, end)))) return [text.slice(0, end).slice(-200)];
  }
  return [];
});"""


def test_a_long_answer_streams_as_it_is_shown_whole(tab):
    generator = random.Random(1)
    pieces = ["\n", "\n", "\n", "\n\n", "\r\n", "  ", "a", "- ", "2. ", "> ", "# ", "a|b", "-|-", "==", "$$", "\\["]
    texts = ["".join(generator.choices(pieces, k=1500)) for _ in range(8)]
    texts += ["\n\n".join([*DOCUMENTS[:11], *FORMULAS, *DOCUMENTS[12:15]] * 3) + "\n\n" + DOCUMENTS[-1]]
    texts += [HEADER + ROW * 300 + "\nafter\n" * 150, f"```python\n{CODE * 150}```", "3. a\n   - b\n" * 200]
    texts += ["- a\n" + "- a|b\n  -|-\n" * 200, "$$\n" + "a\n\n" * 95 + "$$\n" + "b\n\n" * 150]
    texts += ["[a]: http://a.test\n\n" + "[a]\n\n" * 200, *PARAGRAPHS.values()]
    assert evaluate(tab, STREAM, [[text, len(text) // 150] for text in texts]) == []


def test_another_text_replaces_a_long_one(tab):
    body = """const view = new MarkdownView();
    return argument.map((text) => { view.show(text); return view.node.isEqualNode(render(text)); });"""
    texts = [HEADER + ROW * 300, HEADER + ROW * 60, "- a\n" * 300, SENTENCE * 120, f"A {SENTENCE * 120}", "a"]
    assert all(evaluate(tab, body, texts))


def test_parts_equal_markdown_it(tab):
    body = """return argument.map(([text, html]) =>
      outline(render(text)) === outline(new DOMParser().parseFromString(html, "text/html").body));"""
    texts = [*PARAGRAPHS.values(), HEADER + ROW * 120]
    assert evaluate(tab, OUTLINE + body, [[text, reference(text)] for text in texts]) == [True] * len(texts)


@pytest.mark.parametrize("text", [*PARAGRAPHS.values(), HEADER + ROW * 120, f"```\n{CODE * 60}```"], ids=len)
def test_a_selection_is_copied_as_if_there_were_no_parts(tab, text):
    body = """const node = document.getElementById("messages").appendChild(render(argument));
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const selected = () => { getSelection().selectAllChildren(node); return getSelection().toString(); };
    const inParts = selected();
    const parts = node.querySelectorAll(".piece:not(:only-child), tbody, pre code > span");
    for (const part of parts) part.replaceWith(...part.childNodes);
    return [parts.length, inParts, selected()];"""
    parts, in_parts, whole = evaluate(tab, body, text)
    assert parts > 1 and in_parts == whole


def test_a_few_more_words_parse_only_the_end(tab):
    body = """const parser = Object.getPrototypeOf(markdownit().core);
    const process = parser.process;
    let parsed = 0;
    parser.process = function (state) { parsed += state.src.length; process.call(this, state); };
    return argument.map((text) => {
      const view = new MarkdownView();
      view.show(text.slice(0, -20));
      parsed = 0;
      view.show(text);
      return parsed / text.length;
    });"""
    plain = PROSE.replace("$", "")
    texts = [ANSWERS["mixed"][1] * 40, f"- {plain}\n" * 1000, HEADER + ROW * 1000, plain * 300]
    *blocks, paragraph = evaluate(tab, body, texts)
    assert max(blocks) < 0.3 and paragraph < 1.3  # Its one line is scanned for its end, and only a piece for markup.


def test_the_view_follows_a_paragraph_past_its_cuts(tab, server):
    stream = server.stream()
    tab.send("Go")
    stream.send(delta(content=f"{PROSE * 65}**The end**"))
    expect(tab.answers.get_by_text("The end")).to_be_in_viewport(timeout=30_000)
    stream.finish()
    tab.wait()
