"""Commands that answer one question about runs, or about a job."""

from pathlib import Path
from typing import Annotated

import typer

from tausweep.cli.options import (
    GATE_FAILED,
    INCOMPLETE,
    AsJson,
    RunDirectories,
    RunDirectory,
    ScopeOption,
    Where,
    exiting_on_interrupt,
    print_json,
    read_levels,
    read_model,
    read_names,
)
from tausweep.errors import InputError


def compare(
    directories: RunDirectories,
    factor: Annotated[
        str | None, typer.Option(help="What to contrast. Default, for several DIRs: `run`.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(help="A level. Default: the first.")] = None,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Contrast pass^k.")] = 1,
    scope: ScopeOption = "population",
    by: Annotated[
        list[str] | None, typer.Option(help="Contrast within each of its levels.")
    ] = None,
    fail_on_drop: Annotated[
        float | None,
        typer.Option(
            metavar="MARGIN", help="Exit 1 on a significant drop of more than this, as 0.02."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show paired differences between the levels of a factor. Can be a CI gate."""
    from tausweep.report.comparison import Comparison
    from tausweep.report.console import print_lines
    from tausweep.report.terminal import show
    from tausweep.store.run import load

    if factor is None and len(directories) == 1:
        raise InputError("--factor: missing. Name what to contrast, such as agent or user.")
    runs = [load(directory) for directory in directories]
    found = Comparison(runs, factor or "run", baseline, k, read_names(by), scope, fail_on_drop)
    if as_json:
        print_json(found.as_json())
    else:
        show(found.as_table())
        print_lines(found.cautions + found.verdict())
    if found.gate in ("failed", "incomplete"):
        raise typer.Exit(GATE_FAILED if found.gate == "failed" else INCOMPLETE)


def costs(
    directories: RunDirectories,
    by: Annotated[
        list[str] | None,
        typer.Option(help="model, role, date, run, tag, a tag's name, or a factor."),
    ] = None,
    prices: Annotated[
        Path | None, typer.Option(help="A YAML file of new prices, by model or glob.")
    ] = None,
    per_trial: Annotated[
        bool, typer.Option("--per-trial", help="Show cost per trial and success, by cell or --by.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what runs paid, at the prices of the day or at new ones."""
    from tausweep.analysis.costs import costs as costs_by
    from tausweep.analysis.outcomes import cell_factors, count_outcomes
    from tausweep.analysis.spend import spend
    from tausweep.report.console import print_lines
    from tausweep.report.tables import costs_table, spend_table
    from tausweep.report.terminal import show
    from tausweep.report.wording import standin_note
    from tausweep.store.run import load, reader_of

    runs, groups = [load(directory) for directory in directories], read_names(by)
    notes = [f"At the prices in {prices}." if prices else "At the prices of each call's day."]
    if per_trial:
        frame = costs_by(runs, groups or cell_factors(count_outcomes(runs, [])), prices=prices)
        table = costs_table(frame)
    else:
        frame = spend(runs, groups or ["model", "role"], prices)
        table = spend_table(frame)
        notes += [
            f"{run.path} was made by `{origin}`, so its episodes' calls are in no ledger here. "
            "--per-trial shows what they cost."
            for run in runs
            if (origin := reader_of(run).manifest.origin) != "run"
        ]
    notes += standin_note(name for run in runs for name in run.standins)
    if as_json:
        print_json({"costs" if per_trial else "spend": frame.to_dicts(), "notes": notes})
    else:
        show(table)
        print_lines(notes)


def plan(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")],
    pilot: Annotated[
        str | None, typer.Option(metavar="DIR", help="A run to take tokens and variances from.")
    ] = None,
    target: Annotated[float, typer.Option(help="The half-width wanted of an interval.")] = 0.05,
    pass_rate: Annotated[float, typer.Option(help="What to assume without a pilot.")] = 0.5,
    as_json: AsJson = False,
) -> None:
    """Validate a job, and show its cells, cost, time and precision. Calls no model."""
    from tausweep.operations.forecast import plan as forecast
    from tausweep.report.forecast import forecast_json, print_forecast
    from tausweep.store.run import load

    found = forecast(job, load(pilot) if pilot else None, target=target, pass_rate=pass_rate)
    if as_json:
        print_json(forecast_json(found) | {"target": target})
    else:
        print_forecast(found, target)


def review(
    directory: RunDirectory,
    model: Annotated[
        str | None, typer.Option(help="A model, or a job's `reviewer` as JSON. Default: the job's.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Review this many episodes, drawn at random.")
    ] = None,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Have a model label the errors of the agent and of the simulator."""
    from tausweep.operations.review import review_run, reviewer_of
    from tausweep.report.console import print_lines
    from tausweep.report.tables import review_table
    from tausweep.report.terminal import show
    from tausweep.report.wording import standin_note
    from tausweep.store.run import load

    run = load(directory)
    reviewer = reviewer_of(run, read_model(model, "--model"))
    reviewer.sample = sample or reviewer.sample
    with exiting_on_interrupt():
        done = review_run(run, reviewer, read_levels(where, "--where"), [Path.cwd()])
    if as_json:
        fields = {"reviewed": done.reviewed, "missing": done.missing, "standins": run.standins}
        print_json(fields | {"model_labelled_review": done.rates.to_dicts()})
    else:
        show(review_table(done.rates))
        print_lines(standin_note(run.standins))
    if done.missing:
        raise typer.Exit(INCOMPLETE)
