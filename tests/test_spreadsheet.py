import csv

import pandas as pd

from bmc.spreadsheet import write_csv


def written_rows(frame, path):
    write_csv(frame, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_become_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+a", "-b.png", "@SUM(A1)", " =2", "\t=3"]
    frame = pd.DataFrame({"=name": names, "change": -0.5})
    rows = written_rows(frame, tmp_path / "table.csv")
    assert rows == [["'=name", "change"], *([f"'{name}", "-0.5"] for name in names)]
    assert list(frame["=name"]) == names


def test_ordinary_names_come_back_unchanged(tmp_path):
    names = ["a=b,c.jpg", 'say "hi"', "café", "two\nlines", "return\r=1", ""]
    rows = written_rows(pd.DataFrame({"name": names, "n": 1}), tmp_path / "table.csv")
    assert [row[0] for row in rows[1:]] == names
