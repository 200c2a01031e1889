"""report.html: one file that opens offline."""

from tausweep.analysis.causes import rates_of
from tausweep.report import plots
from tausweep.report.figure import COLORS, Plot
from tausweep.report.findings import NOUNS, cautions, findings, run_notes, scope_note
from tausweep.report.sections import tables_of
from tausweep.report.study import Study
from tausweep.report.templating import render
from tausweep.store.parts import write_whole
from tausweep.store.paths import StoragePath
from tausweep.store.schema import TASK

MOST_ROWS = 1000  # of one table


def write_page(study: Study, path: StoragePath) -> None:
    page = render(
        "report.html",
        name=", ".join(dict.fromkeys(status.name for status in study.statuses)),
        size=_size(study),
        scope=scope_note(study),
        cautions=cautions(study),
        findings=findings(study),
        plots={part: [plot.svg() for plot in made] for part, made in _plots(study).items()},
        tables=tables_of(study),
        notes=run_notes(study),
        most_rows=MOST_ROWS,
    )
    write_whole(path, page)


def _size(study: Study) -> dict[str, int]:
    return {
        "cell": study.counts.select(study.cell).n_unique(),
        "task": study.counts.select(TASK).n_unique(),
        "graded trial": int(study.counts["_n"].sum()),
    }


def _plots(study: Study) -> dict[str, list[Plot]]:
    if study.graded.is_empty():
        return {}
    if study.pass_k.select(study.by).n_unique() <= len(COLORS) // 2 or len(study.by) == 1:
        curves = [plots.plot_pass_k(study.pass_k, title="All k trials succeed")]
        if (study.pass_at_k["k"] > 1).any():
            curves.append(plots.plot_pass_k(study.pass_at_k, title="At least one of k succeeds"))
    else:
        curves = [
            plots.plot_pass_k(study.curve_by(factor), title=f"By {NOUNS.get(factor, factor)}")
            for factor in study.by
        ]
    rows = [factor for factor in study.cell if factor not in TASK] or ["agent"]
    made = {"pass_k": curves, "tasks": [plots.plot_tasks(rates_of(study.counts, rows))]}
    for part, plot in (
        ("effects", plots.plot_effects),
        ("variance", plots.plot_variance),
        ("frontier", plots.plot_frontier),
    ):
        if not (table := getattr(study, part)).is_empty():
            made[part] = [plot(table)]
    return made
