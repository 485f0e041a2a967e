"""Markdown, formulas and code: equal to markdown-it's, the same when streamed, inert and linear."""

import random

from markdown_it import MarkdownIt
from playwright.sync_api import expect

DOCUMENTS = [
    "# One\n## Two ##\n###### C#\n####### seven\n#tag\n\nTitle\n===\nOther\n---\n\n***\n- - -",
    "*a* **b** ***c*** _d_ __e__ ~~f~~ *a **b** c* **a *b*** *a**b* **a*b*c** ~5 ~6",
    "snake_case_name, 2 * 3 * 4, a*b*c, **open, \\*plain\\*, \\d, &amp; &lt;b&gt; &#65; &#x42; &nope; a<b",
    "`a` ``b`c`` `` `d` `` `*e*` `f\\` **`g`** `open",
    "[a](http://a.test/x_(y)) [*b* `]`](<https://b.test> 'title') [c] [d](mailto:d@d.test) <http://e.test> <f@f.test>",
    "[a [b](http://b.test) c] [x](javascript:alert(1)) [half](http",
    "one\ntwo  \nthree\\\nfour\r\nfive\r\n\r\nsix",
    "- a\n  - b\n    - c\n  - d\n- e\nlazy\n\n  more\n* other\n\nafter",
    "Steps:\n1. a\n\n2. b\n   - c\n\n   ```sh\n   ls\n\n     cd\n   ```\n10. d\n\ntext\n\n7) e\n8) f",
    "- a\n\t- b\n-\n- c\n\n1. x\n    1. y\n    2. z\n\n-not\n\n1.5 litres",
    "> a\nlazy\n> > b\n>\n> - c\n> - d\n\n> # e\nout",
    "```python extra\nif a < b:\n\t**c**\n\n```\n~~~\n```\n~~~\n````md\n```\n````\n``` a ` b\n\n```c\nint open;\n",
    "text\n\n    indented\n\n      code\n\nafter",
    "Intro\n| a | b | c |\n|:--|:-:|--:|\n| *1* | `x\\|y` |\n| 1 | 2 | 3 | 4 |\n| | 2 | |\n\na | b\n--|--\n1 | 2\n> q",
    "a | b\nno table\n\n| a | b |\n|---|\n\n<div onclick='x'>\n<!-- c -->",
    "[late] and [late][]\n\n# a\n\nb\n\nc\n\nd\n\n[late]: http://late.test",
]
# Each text, and the formulas in it. Those that stand alone are marked.
FORMULAS = {
    r"\[ \int_0^1 x^2\,dx \]": [r"alone: \int_0^1 x^2\,dx"],
    r"So \(a_1 * b_2 * c\), $x^2$ and $$y$$, or \[z\].": ["a_1 * b_2 * c", "x^2", "alone: y", "alone: z"],
    "Then\n$$\na\n=\nb\n- c\n$$\nafter": ["alone: a\n=\nb\n- c"],
    "1. Step\n   \\[\n   a\n   + b\n   \\]\n> $$\n> c\n> $$": ["alone: a\n+ b", "alone: c"],
    r"M \[\begin{matrix} 1 & 2 \\[2pt] 3 & 4 \end{matrix}\]": [
        r"alone: \begin{matrix} 1 & 2 \\[2pt] 3 & 4 \end{matrix}"
    ],
    "\\begin{align*}\na &= b\n\\end{align*}": ["alone: \\begin{align*}\na &= b\n\\end{align*}"],
    "|$a$|**$b$**|\n|-|-|\n\n设$c$为": ["a", "b", "c"],
    "$5 and $6, $5-$6\n\n5$ or 6$, US$5 and A$\n\n$HOME/$USER\n\n\\$a$, `$b$`, $7 for `$c`": [],
    r"It costs $5, so $x = \$5$.": [r"x = \$5"],
    "```\n$$a$$\n```\n\n    \\[b\\]": [],
}
PYTHON = 'def f(a):\n    """One\n    if two"""\n    return a < 1 and "&lt;" # if\n'

# The structure and text of a tree, without the wrappers and attributes that are this page's own.
OUTLINE = """
const outline = (node) => {
  if (node instanceof Text) return node.data.replaceAll("\\n", "").replaceAll("<", "&lt;");
  if (node.localName === "figcaption") return "";
  if (node.localName === "pre") return `<pre>${node.textContent.trimEnd()}</pre>`;
  const inside = Array.from(node.childNodes, outline).join("");
  if (node.matches("div, figure, span, body, tbody")) return inside;
  const side = node.matches("td, th") ? node.className || node.dataset.side || "left" : null;
  return `<${node.localName} ${side ?? node.getAttribute("href") ?? node.getAttribute("start") ?? ""}>${inside}</>`;
};
"""


def evaluate(tab, body, argument):
    script = f"""async (argument) => {{
      const {{ MarkdownView }} = await import(new URL("page/markdown.js", location));
      const render = (text) => {{ const view = new MarkdownView(); view.show(text); return view.node; }};
      {body}
    }}"""
    return tab.page.evaluate(script, argument)


def reference(text):
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    tokens = parser.parse(text)
    for token in tokens:
        token.hidden = False  # The page puts paragraphs in tight lists too.
    return parser.renderer.render(tokens, parser.options, {}).replace('style="text-align:', 'data-side="')


def test_documents_equal_markdown_it(tab):
    body = """return argument.map(([text, html]) =>
      [outline(render(text)), outline(new DOMParser().parseFromString(html, "text/html").body)]);"""
    for ours, theirs in evaluate(tab, OUTLINE + body, [[text, reference(text)] for text in DOCUMENTS]):
        assert ours == theirs


def test_habits_of_models_that_commonmark_lacks(tab):
    cases = {
        "main.py": "<p >main.py</>",
        "**注意：**文字": "<p ><strong >注意：</>文字</>",
        "(**http://a.test/b_(c)**).": "<p >(<strong ><a http://a.test/b_(c)>http://a.test/b_(c)</></>).</>",
        "|a<br>b|\n|-|": "<table ><thead ><tr ><th left>a<br ></>b</></></></>",
    }
    outlines = evaluate(tab, OUTLINE + "return argument.map((text) => outline(render(text)));", list(cases))
    assert outlines == list(cases.values())


def test_formulas_reach_katex_as_they_were_written(tab):
    body = """return argument.map((text) => Array.from(render(text).querySelectorAll(".math"), (node) =>
      (node.matches(".display") ? "alone: " : "") + node.querySelector("annotation").textContent.trim()));"""
    assert evaluate(tab, body, list(FORMULAS)) == list(FORMULAS.values())


def test_formulas_are_drawn_in_their_fonts_and_a_broken_one_is_shown_as_written(tab, server):
    server.answer(r"$\vec{v} \sqrt{x}$ and \(\frac{1}{ \nope\) and $\def\a{\a\a}\a$")
    tab.ask("Go")
    expect(tab.answers.locator(".katex")).to_have_count(1)
    expect(tab.answers.locator("code")).to_have_text([r"\(\frac{1}{ \nope\)", r"$\def\a{\a\a}\a$"])
    tab.page.wait_for_function("() => [...document.fonts].some((font) => font.status === 'loaded')")


def test_code_is_coloured_across_lines_and_stays_as_it_is(tab, server):
    server.answer(f"```Python\n{PYTHON}```\n\n```constructor\n{PYTHON}```")
    tab.ask("Go")
    assert tab.answers.locator("pre").all_text_contents() == [PYTHON, PYTHON]
    expect(tab.answers.locator(".hljs-keyword")).to_have_text(["def", "return", "and"])
    expect(tab.answers.locator(".hljs-string")).to_have_text(['"""One', 'if two"""', '"&lt;"'])


def test_every_prefix_is_shown_as_if_it_had_come_whole(tab):
    generator = random.Random(1)
    pieces = ["\n", "\n", "\n\n", "\r\n", "  ", "a", "- ", "2. ", "> ", "# ", "```", "a|b", "-|-", "*", "`", "==", "\t"]
    pieces += ["$", "$$", "\\[", "\\]"]
    noise = ["".join(generator.choices(pieces, k=40)) for _ in range(40)]
    body = """return argument.flatMap((text) => {
      const view = new MarkdownView();
      for (let end = 1; end <= text.length; end++) {
        view.show(text.slice(0, end));
        if (!view.node.isEqualNode(render(text.slice(0, end)))) return [text.slice(0, end)];
      }
      return [];
    });"""
    assert evaluate(tab, body, [*DOCUMENTS, *FORMULAS, f"```python\n{PYTHON}```", *noise]) == []


def test_degenerate_text_does_not_hang_the_page(tab):
    # At this size a linear pass takes some milliseconds, and a quadratic one many seconds.
    units = ["*", "*a ", "a* ", "[", "![", "[a](", "[a](<", '[a](b "', "<a@a.", "> ", "- ", " ", "#", "&", "|", ")"]
    units += ["$a ", "\\(", "\\[", "\\[\n", "`a``"]
    texts = [start + unit * (100_000 // len(unit)) + "x" for unit in units for start in ("", "# http://a")]
    texts += ["*a " * 20_000 + "a* " * 20_000, "".join("`" * n + " " for n in range(2, 450)), "- a" + "\n" * 100_000]
    texts += ["|a" * 5000 + "\n" + "|-" * 5000 + "\nx" * 5000, "".join("  " * n + "- a\n" for n in range(300))]
    body = """return argument.flatMap((text) => {
      const start = performance.now();
      render(text);
      return performance.now() - start > 5000 ? [text.slice(0, 30)] : [];
    });"""
    assert evaluate(tab, body, texts) == []


def test_hostile_text_stays_text(tab, server):
    markup = '<img src=x onerror="alert(1)"><script>alert(2)</script><svg onload=alert(3)>'
    links = "[a](javascript:alert(4)) [b](JaVa&#83;cript:x) [c](data:text/html,x) [d](//host.test) [e](props)"
    image = f"{server.url}tracker.png"
    links += rf" $\href{{javascript:alert(5)}}{{f}} \includegraphics{{{image}}} \htmlStyle{{color:red}}{{g}}$"
    server.answer(f"{markup}\n\n{links}\n\n![cat]({image})\n\n```html <b>\n{markup}\n```\n\n|{markup}|\n|-|")
    requested = []
    tab.page.on("request", lambda request: requested.append(request.url))
    tab.ask(markup)
    expect(tab.questions).to_have_text(markup)
    expect(tab.answers.locator("p, pre, th").filter(has_text=markup)).to_have_count(3)
    expect(tab.page.locator("#messages, #chats").locator("img, script, b, [onload], [onerror]")).to_have_count(0)
    expect(tab.answers.locator("a")).to_have_text(["cat"])
    expect(tab.answers.locator("a")).to_have_attribute("href", image)
    expect(tab.answers.locator("a")).to_have_attribute("rel", "noopener noreferrer")
    assert image not in requested
