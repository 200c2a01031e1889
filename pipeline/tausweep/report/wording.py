"""Formats numbers, labels and a run's status as text."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tausweep.analysis.intervals import SCOPES, Scope
from tausweep.analysis.status import Status
from tausweep.analysis.symptoms import FlagRate
from tausweep.episode.advice import describe
from tausweep.episode.symptoms import SYMPTOMS
from tausweep.episode.transcript import Json

MODEL_LABELLED = "These labels are model-labelled. No person has checked them."
RARE = 0.01  # a flag on a smaller share of a model's episodes is a stray, and gets no advice


def label(value: object) -> str:
    return "-" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 task" or "1,200 tasks"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    """Format a difference of two shares in percentage points, with its sign."""
    if difference is None:
        return "-"
    return f"{round(100 * difference, 1) + 0.0:+.1f}".replace("-", "−")


def p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def format_variance(variance: float, digits: int) -> str:
    """Format a variance component, whose unbiased estimate can fall outside of 0 to 0.25."""
    if variance <= 1e-12:
        return "about 0"
    return "about 0.25" if variance > 0.25 else f"{variance:.{digits}f}"


def format_interval(low: float | None, high: float | None, form: Callable[[float], str]) -> str:
    return "no interval" if low is None or high is None else f"{form(low)} to {form(high)}"


def with_interval(row: Json, name: str, form: Callable[[float], str], prefix: str = "") -> str:
    """Format a row's estimate, followed by its interval from the columns `low` and `high`."""
    if row[name] is None:
        return "unknown"
    return f"{form(row[name])} ({format_interval(row[f'{prefix}low'], row[f'{prefix}high'], form)})"


def scope_note(scope: Scope) -> str:
    return f"95% intervals for {SCOPES[scope]} (scope: {scope})"


def status_lines(status: Status) -> list[str]:
    progress = f"{status.graded:,} of {status.planned:,} trials graded"
    lines = [f"{status.name}: {status.status}, {progress}."]
    for reason, count in status.missing_by_reason.items():
        detail = (status.examples.get(reason) or "").strip().rpartition("\n")[2]
        lines.append(f"  {count:,} missing: {reason}" + (f" ({detail[:300]})" if detail else ""))
    lines += [f"Stopped: {message}" for message in status.stops]
    roles = ", ".join(f"{role} {dollars(cost)}" for role, cost in status.spend_by_role.items())
    spend = f"Spend: {dollars(status.spend_usd)} on {status.calls:,} calls"
    partial = unpriced_note(status.unpriced_calls)
    lines.append(f"{spend} ({roles}).{partial}" if roles else f"{spend}.")
    return lines + flag_lines(status.flags) + status.notes + standin_note(status.standins)


def is_stray(rate: FlagRate) -> bool:
    return rate.rate < RARE and not rate.missing


def flag_lines(rates: Sequence[FlagRate]) -> list[str]:
    """Return a sentence with the likely fix for each model's flag, and one line for the strays."""
    lines = []
    for rate in (rate for rate in rates if not is_stray(rate)):
        what = describe(SYMPTOMS[rate.flag], rate.label, rate.model)
        share = f"{rate.flagged:,} of {counted(rate.episodes, 'episode')} ({percent(rate.rate)}"
        lost = f", {rate.missing:,} of them ungraded" if rate.missing else ""
        lines.append(f"{what}, in {share}{lost}; flag {rate.flag}). {rate.fix}")
    strays = [
        f"{rate.flag} in {rate.flagged:,} of {rate.episodes:,} ({label(rate.label or rate.model)})"
        for rate in rates
        if is_stray(rate)
    ]
    return [*lines, f"Rare flags: {', '.join(strays)}."] if strays else lines


def flag_cautions(statuses: Mapping[str, Status]) -> list[str]:
    """Return the sentences on flags that are no strays, each with its run's name if need be."""
    return [
        f"In {name}: {line}" if len(statuses) > 1 else line
        for name, status in statuses.items()
        for line in flag_lines([rate for rate in status.flags if not is_stray(rate)])
    ]


def unpriced_note(calls: int) -> str:
    return f" Partial: {calls:,} calls have no price." if calls else ""


def standin_note(standins: Iterable[str]) -> list[str]:
    """Return the warning that results rest on stand-ins, or no line if none was used."""
    names = ", ".join(sorted(set(standins)))
    note = (
        f"These results rest on stand-ins ({names}), which are scripts and not "
        "language models. No money was spent on them."
    )
    return [note] if names else []
