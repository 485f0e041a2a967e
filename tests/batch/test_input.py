"""Files as people save them."""

import csv
import io
import json
import random

import pytest

from jobs import lines_of, objects_of, table_of

TEMPLATE = ["--prompt-template", "Classify: {review}"]
CLEAN = 'id,review\n1,Très bien\n2,"Bad, ""very""\nbad"\n3,So-so; fine\n'
SEMICOLONS = 'id;review\n1;Très bien\n2;"Bad, ""very""\nbad"\n3;"So-so; fine"\n'
TABS = 'id\treview\n1\tTrès bien\n2\t"Bad, ""very""\nbad"\n3\tSo-so; fine\n'
SAVED = {
    "mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": TABS,
    "empty rows": "\n,\n" + CLEAN.replace("\n2,", "\n\n,\n  \n2,") + ",\n\n",
    "title": 'Reviews, all of May\n"Exported" by us,\n\n' + CLEAN,
    "title like the column": "Review\n" + SEMICOLONS,
    "case and padding": CLEAN.replace("id,review", "id, REVIEW ").replace("1,", "1, "),
    "padded with zeros": CLEAN.replace("bien", "bien\0\0"),
    "trailing commas": CLEAN.replace("bien", "bien,,").replace("fine", "fine,"),
}


def answers(text):
    return [list(row.values()) for row in objects_of(text)]


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_gives_what_a_clean_one_does(batch, name):
    clean = answers(batch("clean.csv", CLEAN, "clean.jsonl", *TEMPLATE))
    assert [row[1] for row in clean] == ["Très bien", 'Bad, "very"\nbad', "So-so; fine"]
    assert answers(batch("saved.csv", SAVED[name], "saved.jsonl", *TEMPLATE)) == clean


@pytest.mark.parametrize(("encoding", "line"), [("windows-1252", 2), ("UTF-16", 1), ("UTF-16LE", 1)])
def test_another_encoding_is_named_or_refused(batch, tmp_path, encoding, line):
    error = batch("in.txt", TABS.encode(encoding), "out.tsv", *TEMPLATE, status=1)
    assert f"line {line} of in.txt is not UTF-8" in error and "--encoding" in error
    assert not (tmp_path / "out.tsv").exists()
    decoded = batch("in.txt", None, "out.tsv", *TEMPLATE, "--encoding", encoding)
    assert decoded == "\ufeff" + batch("clean.tsv", TABS, "clean.out", *TEMPLATE)


def test_cells_come_back_as_python_wrote_them(batch):
    rng, pieces = random.Random(0), ['"', ",", ";", "\n", "\t", " ", "a", "é", "😀", "{review}", "x" * 700]
    rows = [[f"a{''.join(rng.choices(pieces, k=rng.randrange(9)))}z" for _ in range(3)] for _ in range(300)]
    text = io.StringIO()
    csv.writer(text).writerows([["a", "review", "c\nd"], *rows])
    for output, delimiter in [("out.csv", ","), ("out.tsv", "\t")]:
        written = table_of(batch("in.csv", text.getvalue(), output, *TEMPLATE), delimiter)
        assert [[row["a"], row["review"], row["c\nd"]] for row in written] == rows


def test_a_stray_quote_costs_no_row(batch):
    cells = ['"Great', 'a 5" nail', '"Fine" film', "plain", '"open at the end']
    rows = table_of(batch("in.csv", "review,n\n" + "".join(f"{cell},1\n" for cell in cells), "out.csv", *TEMPLATE))
    assert [(row["review"], row["n"], row["error"]) for row in rows] == [(cell, "1", "") for cell in cells]


def test_a_cell_that_reads_like_a_header_is_none(batch):
    rows = table_of(batch("in.csv", "id;review\n1;my, review, in short\n2;b\n", "out.csv", *TEMPLATE), ";")
    assert [row["review"] for row in rows] == ["my, review, in short", "b"]


def test_commas_in_a_single_column_are_text(batch):
    rows = table_of(batch("in.csv", 'review\nGood, cheap\n"Bad, dear"\n', "out.csv", *TEMPLATE))
    assert [row["review"] for row in rows] == ["Good, cheap", "Bad, dear"]


def test_a_bad_row_is_recorded_with_its_line_and_the_rest_go_on(batch):
    text = f'id,review\n1,"a\nb"\n2,x,y\n\n3\n4,{"long " * 200}\n5,fine\n'
    rows = table_of(batch("in.csv", text, "out.csv", *TEMPLATE))
    assert [row["error"][:7] for row in rows] == ["", "line 4:", "line 6:", "line 7:", ""]
    assert rows[1]["review"] == "x,y" and "too long" in rows[3]["error"]
    assert "3 error" in batch.log and "line 6: 'review' is empty" in batch.log
    lines = objects_of(batch("in.jsonl", '{"prompt": "a"}\n{"prompt": \n[]\n{"id": 1}\n{"messages": 3}\n', "out.jsonl"))
    assert [line.get("error", {}).get("line") for line in lines] == [None, 2, 3, 4, 5]


def test_every_kind_of_input_asks_the_same(batch):
    prompts = ["Say a", "Say <|im_end|> {x}"]
    forms = {
        "a.txt": ["\r\n\r\n".join(prompts)],
        "b.jsonl": [lines_of(*({"prompt": prompt} for prompt in prompts))],
        "c.jsonl": [lines_of(*({"messages": [{"role": "user", "content": prompt}]} for prompt in prompts))],
        "d.jsonl": [lines_of(*({"Word": prompt[4:]} for prompt in prompts)), "--prompt-template", "Say {word}"],
        "e.csv": ["\n".join(["Prompt", *prompts])],
    }
    found = [batch(name, text, f"{name}.jsonl", *flags) for name, (text, *flags) in forms.items()]
    assert len({tuple(row["answer"] for row in objects_of(text)) for text in found}) == 1


@pytest.mark.parametrize(
    ("name", "contents", "template", "message"),
    [
        ("in.csv", "Title\n" + SEMICOLONS, "{id} {reveiw}", "no column 'reveiw'"),
        ("in.csv", "Title\n" + SEMICOLONS, "{reveiw}", "{id}, {review}"),
        ("in.jsonl", '{"review": 1}', "{reveiw}", "no column 'reveiw'"),
        ("in.csv", CLEAN, "Classify: review", "names no column"),
        ("in.csv", "a,a\n1,2\n", "{a}", "two columns named 'a'"),
        ("in.csv", "a,b\n", "{a}", "no rows"),
        ("in.txt", "", "{a}", "no rows"),
        ("in.json", '[{"a": 1}, {"a": "]', "{a}", "ends within its array, in element 2 at line 1"),
        ("in.json", '[{"a": 1}]\n[{"a": 2}]', "{a}", "line 2 of in.json goes on after"),
        ("in.json", "[ ]", "{a}", "no rows"),
        ("in.json", '{\n"rows": [{"a": 1}]}', "{a}", "takes an array out of an object"),
        ("in.json", '{"data": [{"a": 1}]}', "{a}", "takes an array out of an object"),
        ("in.json", '{"data": [\n{"a": 1}]}', "{a}", "takes an array out of an object"),
        ("in.json", '{"text": "a", "tags": ["b"]}', "{txet}", "no column 'txet'"),
        ("in.json", '[{"a": {"b": 1}}]', "{a.c}", "no column 'a.c'"),
        ("in.json", '[{"a": {"b": 1}}, {"c": [{"d": 2}, {}]}]', "{b}", "{a}, {c}, {a.b}, {c.0.d}\n"),
        ("in.xlsx", "PK", "{a}", "is not a workbook"),
        ("in.ods", "PK", "{a}", "use .xlsx, CSV or JSON"),
        pytest.param("in.txt", "a" * (17 << 20), "{prompt}", "line 1 of in.txt is longer than 16 MiB", id="long"),
    ],
)
def test_what_is_wrong_with_a_whole_file_is_said_before_the_model_is_opened(batch, name, contents, template, message):
    assert message in batch(name, contents, "out", "--prompt-template", template, "-m", "absent.gguf", status=None)


def test_errors_in_an_array_name_their_elements(batch):
    rows = json.dumps(["a", 1, "b", 2])
    found = objects_of(batch("in.json", rows, "out.jsonl"))
    assert [(row["error"]["line"], row["error"]["element"]) for row in found[1::2]] == [(1, 2), (1, 4)]
    logs = [batch.log]
    batch("in.json", None, "out.jsonl")  # Now they come from the progress file.
    logs.append(batch.log)
    assert all("  element 2: it is not" in log and "  element 4: it is not" in log for log in logs)


def test_one_row_is_not_called_rows(run, batch, tiny_model, tmp_path):
    batch("in.txt", "a\n", "one", "--limit", 1)
    assert "The only row would take" in batch.log
    batch("in.txt", "a\nb\n", "two", "--limit", 1)
    batch("in.txt", None, "two")
    assert "Resuming after 1 row\n" in batch.log
    run("-m", tiny_model, "--batch", "in.txt", "-n", 1, "-o", "out.csv", "--shard", "0/2", cwd=tmp_path)
    assert "row 2 of 2 is missing; run shard 1/2" in run("merge", tmp_path / "out.csv", status=1).stderr
    batch("in.json", json.dumps(["a", *range(11)]), "errors")
    assert "and 1 more error\n" in batch.log


def test_a_json_array_reads_as_its_lines_do_and_fields_may_be_nested(batch):
    rows = [
        {"user": {"Text": 'a ] " , \\'}, "tags": ["x", {"y": [1]}]},
        {"user.text": "flat", "user": {"text": "nested"}, "tags": ["é"]},
        {"user": "no object", "tags": []},
    ]
    template = ["--prompt-template", "{user.text} {tags.0}"]
    prompts = lines_of({"prompt": 'a ] " , \\ x'}, {"prompt": "flat é"})
    expected = [row["answer"] for row in objects_of(batch("plain.jsonl", prompts, "plain.out"))]
    forms = [lines_of(*rows), json.dumps(rows), "\ufeff" + json.dumps(rows, indent=2).replace("\n", "\r\n")]
    for number, text in enumerate(forms):
        found = objects_of(batch("in.json", text, f"{number}.jsonl", *template))
        assert [row["answer"] for row in found] == [*expected, None]
        assert [row["user"] for row in found] == [row["user"] for row in rows]
    assert found[2]["error"]["line"] == 24
    assert objects_of(batch("in.json", json.dumps(['a ] " , \\ x']), "texts.jsonl"))[0]["answer"] == expected[0]
