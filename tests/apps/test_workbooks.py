"""Workbooks that LibreOffice and openpyxl save, and ours in both."""

import datetime as dt
import json
import subprocess
import zipfile

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from jobs import SLOWLY, long_job, objects_of, rows_done, table_of

NAMES = ["zip", "day", "when", "time", "price", "phone", "done", "note", "twice"]
FORMATS = ["00000", "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "[hh]:mm:ss", "0.00", "000\\-0000"]
ROWS = [
    [501, dt.date(2024, 2, 29), dt.datetime(2024, 3, 1, 23, 59, 59), dt.time(7, 5), 12.5, 550100, True, "é 東京 <&>"],
    ["007", dt.date(1999, 12, 31), dt.datetime(2000, 1, 1), dt.timedelta(hours=30), -3, None, False, 'a\n"b", c'],
    [12345, None, None, None, 0.1 + 0.2, 5550100, None, CellRichText("so ", TextBlock(InlineFont(b=True), "bold"))],
]
EVERY_COLUMN = ["--prompt-template", " ".join(f"{{{name}}}" for name in NAMES)]


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    profile = tmp_path_factory.mktemp("profile").as_uri()

    def with_libreoffice(path, kind):
        folder = path.parent / "converted"
        target = "csv:Text - txt - csv (StarCalc):44,34,76" if kind == "csv" else kind  # commas, quotes, UTF-8
        command = ["soffice", f"-env:UserInstallation={profile}", "--headless", "--convert-to", target]
        subprocess.run([*command, "--outdir", folder, path], check=True, capture_output=True)
        return folder / f"{path.stem}.{kind}"

    return with_libreoffice


def write_workbook(path, rows=ROWS, formats=FORMATS, **settings):
    book = openpyxl.Workbook()
    for name, value in settings.items():
        setattr(book, name, value)
    sheet = book.active
    for row in [["Orders of March"], [], NAMES]:
        sheet.append(row)
    for row in rows:
        sheet.append([])
        sheet.append(row)
        sheet.cell(sheet.max_row, len(NAMES), f"=E{sheet.max_row}*2").number_format = "0.00"
        for column, code in enumerate(formats, 1):
            sheet.cell(sheet.max_row, column).number_format = code
    book.create_sheet("Empty")
    book.save(path)
    return path


def values_of(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


@pytest.mark.parametrize("settings", [{}, {"epoch": openpyxl.utils.datetime.MAC_EPOCH}])
def test_a_workbook_gives_what_its_csv_gives(batch, convert, tmp_path, settings):
    ours = write_workbook(tmp_path / "in.xlsx", **settings)
    convert(ours, "csv")
    convert(ours, "xlsx")
    expected = objects_of(batch("converted/in.csv", None, "csv.jsonl", *EVERY_COLUMN))
    assert [row["status"] for row in expected] == ["cut short"] * 3
    assert objects_of(batch("converted/in.xlsx", None, "saved.jsonl", *EVERY_COLUMN)) == expected

    # openpyxl computes no formula.
    template = ["--prompt-template", EVERY_COLUMN[1].removesuffix(" {twice}")]
    expected = objects_of(batch("converted/in.csv", None, "csv2.jsonl", *template))
    found = objects_of(batch("in.xlsx", None, "openpyxl.jsonl", *template))
    assert [row | {"twice": ""} for row in found] == [row | {"twice": ""} for row in expected]
    assert "line 5: the formula of 'twice' has never been computed" in batch(
        "in.xlsx", None, "x", *EVERY_COLUMN, status=1
    )


def test_dates_are_iso_and_numbers_plain_whatever_their_format(batch, tmp_path):
    cells = [
        (dt.date(2024, 3, 5), "mm-dd-yy", "2024-03-05"),
        (dt.datetime(2024, 3, 5, 14, 30), '[$-409]d" of "mmmm', "2024-03-05 14:30:00"),
        (dt.time(14, 30), "h:mm AM/PM", "14:30:00"),
        (1234567.891, '#,##0.0" days";[Red]-0', "1234567.891"),
        (0.25, "0%", "0.25"),
        (1234, '"ID-"000\\.00', "ID-012.34"),
        (1234.5, "$#,##0.00", "1234.50"),
        (1.5e20, "0.00E+00", "150000000000000000000"),
        (-1.25e-7, "General", "-0.000000125"),
        (3.14159, "0.00", "3.14159"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["prompt"])
    for number, (value, code, _) in enumerate(cells, 2):
        book.active.cell(number, 1, value).number_format = code
    book.save(tmp_path / "in.xlsx")
    assert [row["prompt"] for row in objects_of(batch("in.xlsx", None, "out.jsonl"))] == [cell[2] for cell in cells]


def with_sheet(workbook, pieces, path):
    with zipfile.ZipFile(workbook) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            with new.open(name, "w") as part:
                part.writelines(pieces if name == "xl/worksheets/sheet1.xml" else [old.read(name)])


def test_cells_as_other_libraries_write_them(batch, tmp_path):
    cells = [
        '<x:c t="inlineStr"><x:is><x:t>prompt</x:t></x:is></x:c>',
        '<x:c t="str"><x:v>_xD83D__xDE00_</x:v></x:c>',
        '<x:c t="d"><x:v>2024-03-05T00:00:00.000Z</x:v></x:c>',
        "<x:c><x:f>1+1</x:f><x:v>0</x:v></x:c>",  # with openpyxl's and XlsxWriter's fullCalcOnLoad
    ]
    sheet = '<x:a xmlns:x="x">' + "".join(f"<x:row>{cell}</x:row>" for cell in cells) + "</x:a>"
    with_sheet(write_workbook(tmp_path / "whole.xlsx"), [sheet.encode()], tmp_path / "in.xlsx")
    rows = objects_of(batch("in.xlsx", None, "out.jsonl"))
    assert [row["prompt"] for row in rows] == ["😀", "2024-03-05", "=1+1"] and rows[2]["status"] == "error"


def test_our_workbook_keeps_the_cells_and_has_no_formula(run, tiny_model, convert, tmp_path):
    saved = convert(write_workbook(tmp_path / "in.xlsx"), "xlsx")
    answer = '=1+1 <r>_x0041_\x01"</r>'
    flags = ["--prompt-template", "{note}", "--grammar", f"root ::= {json.dumps(answer)}"]
    run("-m", tiny_model, "--batch", saved, "-o", tmp_path / "out.xlsx", *flags)
    before = convert(saved, "csv").read_text().split("\n", 2)[2]
    after = table_of(convert(tmp_path / "out.xlsx", "csv").read_text())
    added = {"answer": answer, "status": "ok", "error": ""}
    assert after == [row | added for row in table_of(before) if row["zip"]]
    assert values_of(tmp_path / "out.xlsx")[1][:7] == [
        501,
        dt.datetime(2024, 2, 29),
        *ROWS[0][2:3],
        dt.timedelta(hours=7, minutes=5),
        *ROWS[0][4:7],
    ]
    assert "<f" not in zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()


def test_a_table_becomes_a_workbook_with_nothing_lost(run, tiny_model, tmp_path):
    long = "😀" * 20_000
    (tmp_path / "in.csv").write_text(f"prompt,a,b,c,d,e\nhi,007,12.50,12345678901234567890,=A1,{long}\n")
    run("-m", tiny_model, "--batch", "in.csv", "-o", "out.xlsx", "--choices", "1,2", cwd=tmp_path)
    row = values_of(tmp_path / "out.xlsx")[1]
    assert row[:5] == ["hi", "007", 12.5, "12345678901234567890", "=A1"]
    assert row[5] + row[-1] == long and row[6] in (1, 2) and 0.5 <= row[7] <= 1


def test_one_of_several_sheets_is_named(batch, tmp_path):
    book = openpyxl.Workbook()
    for name in ("Première", "Second", "Hidden"):
        sheet = book.create_sheet(name)
        sheet.append(["prompt"])
        sheet.append([f"-{name}"])
    sheet.sheet_state = "hidden"
    book.save(tmp_path / "in.xlsx")
    assert "has several sheets; give --sheet with one of 'Sheet', 'Première'" in batch("in.xlsx", None, "a", status=2)
    assert "has no sheet 'x'" in batch("in.xlsx", None, "a", "--sheet", "x", status=2)
    for choice, name in {"PREMIÈRE": "Première", "3": "Second", "Hidden": "Hidden"}.items():
        assert table_of(batch("in.xlsx", None, f"{name}.csv", "--sheet", choice))[0]["prompt"] == f"'-{name}"
    assert "another input" in batch("in.xlsx", None, "Second.csv", "--sheet", "2", status=1)


def test_what_is_no_sound_workbook_is_refused(batch, tmp_path):
    whole = write_workbook(tmp_path / "whole.xlsx")
    assert "is not a workbook, or is cut short" in batch("in.xlsx", whole.read_bytes()[:-99], "a", status=1)
    for pieces, message in [
        ([b"<worksheet><row>"], "is not the XML of a workbook"),
        ([b'<!DOCTYPE a [<!ENTITY b "c">]><a/>'], "is not the XML of a workbook"),
        ([b'<a><row><c t="s"><v>99</v></c></row></a>'], "a cell's text is missing"),
        ([b" " * (1 << 20)] * 513, "unpacks to more than 512 MiB"),
    ]:
        with_sheet(whole, pieces, tmp_path / "in.xlsx")
        assert message in batch("in.xlsx", None, "a", status=1)


def test_a_killed_run_resumes_and_shards_merge_into_the_same_workbook(binary, run, tiny_model, tmp_path):
    job = long_job(tmp_path, tiny_model, 300)
    whole, killed, merged = (tmp_path / f"{name}.xlsx" for name in ("whole", "killed", "merged"))
    run(*job, "-o", whole)
    with subprocess.Popen([binary, *job, *SLOWLY, "-o", killed], stdin=subprocess.DEVNULL) as process:
        while rows_done(killed) == 0:
            assert process.poll() is None
        process.kill()
    assert rows_done(killed) < 300
    assert "Resuming" in run(*job, "-o", killed).stderr
    for shard in ("0/2", "1/2"):
        run(*job, "-o", merged, "--shard", shard)
    run("merge", merged)
    assert whole.read_bytes() == killed.read_bytes() == merged.read_bytes()
    assert len(values_of(whole)) == 301


def test_only_its_own_workbook_is_replaced(run, tiny_model, tmp_path):
    job = [*long_job(tmp_path, tiny_model, 5), "-o", output := tmp_path / "out.xlsx"]
    theirs = write_workbook(output).read_bytes()
    assert "is not from a batch run" in run(*job, status=1).stderr
    assert output.read_bytes() == theirs and not list(tmp_path.glob("out.xlsx.*"))
    run(*job, "--overwrite", "--limit", 2)
    run(*job, "-s", 1)
    assert "another --seed" in run(*job, status=1).stderr
    made = output.read_bytes()
    output.unlink()
    assert "another --seed" in run(*job, status=1).stderr
    assert "finished before" in run(*job, "-s", 1).stderr and output.read_bytes() == made
    output.write_bytes(theirs)
    assert "was changed after" in run(*job, status=1).stderr
