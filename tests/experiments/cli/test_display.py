from experiments.cli.display import show_table
from experiments.reporting.tables import Column, Table


def test_a_table_lines_up_wide_characters_and_headings_of_two_lines(capsys):
    columns = [Column("name", "name"), Column("time", "time\n(µs)", 1000, 1)]
    show_table(Table("[b]Times", columns, [{"name": "勾配勾", "time": 12_345_678}, {"name": "[i]", "time": None}]))
    assert capsys.readouterr().out.split("\n") == [
        "[b]Times",
        "           time",
        "name       (µs)",
        "───────────────",
        "勾配勾  12345.7",
        "[i]           -",
        "",
        "",
    ]
