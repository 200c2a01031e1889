"""Prints a study, and tables of results."""

from tausweep.report.console import print_lines, print_table, room
from tausweep.report.findings import cautions, findings, run_notes
from tausweep.report.sections import headline, tables_of
from tausweep.report.study import Study
from tausweep.report.tables import Table, curve_table, shown_ks

# Rows of each table after the first. The page and the JSON have the rest.
_MOST_ROWS = {"variance": 10, "flaky_tasks": 5, "tasks_never_passed": 10, "against": None}
_USUAL_ROWS = 40


def show(table: Table, most: int | None = None) -> None:
    print_lines(["", table.title, ""])
    if rows := table.rows[:most]:
        print_table(table.heading, rows)
    if more := len(table.rows) - len(rows):
        print(f"... and {more:,} more, in the page and with --json.")
    print_lines(table.notes)


def print_study(study: Study, in_full: bool) -> None:
    if not study.pass_k.is_empty():
        show(_fitted_curve(study))
    if in_full:
        for part, table in tables_of(study).items():
            if part not in ("pass_k", "pass_at_k"):
                show(table, _MOST_ROWS.get(part, _USUAL_ROWS))
    print_lines(["", "Findings", "", *(f"- {sentence}" for sentence in findings(study)), ""])
    print_lines([*run_notes(study), *cautions(study)])


def _fitted_curve(study: Study) -> Table:
    """On a narrow terminal intervals go under their estimates, then the curve's middle goes."""
    parts, ks = (headline(study), study.pass_k, study.costs), shown_ks(study.pass_k)
    table = curve_table(*parts)
    while _width(table) > room():
        table = curve_table(*parts, ks, stacked=True)
        if len(ks) <= 2:
            break
        del ks[-2]
    return table


def _width(table: Table) -> int:
    columns = zip(table.heading, *table.rows, strict=True)
    return sum(2 + max(len(line) for cell in c for line in cell.split("\n")) for c in columns) - 2
