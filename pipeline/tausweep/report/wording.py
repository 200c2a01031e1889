"""How numbers, labels and a run's status are written."""

from collections.abc import Callable, Iterable, Sequence

from tausweep.analysis.status import Status
from tausweep.episode.transcript import Json

MODEL_LABELLED = "These labels are model-labelled. No person has checked them."


def plain(text: str) -> str:
    """Show control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def label(value: object) -> str:
    return "-" if value is None else str(value)


def labels(row: Json, names: Sequence[str]) -> str:
    return " · ".join(label(row[name]) for name in names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    """In points of a hundred, with its sign."""
    return (
        "-" if difference is None else f"{round(100 * difference, 1) + 0.0:+.1f}".replace("-", "−")
    )


def p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def component(variance: float, digits: int) -> str:
    """An unbiased estimate can fall outside the range of a pass-or-fail outcome's variance."""
    if variance <= 1e-12:
        return "about 0"
    return "about 0.25" if variance > 0.25 else f"{variance:.{digits}f}"


def span(low: float | None, high: float | None, form: Callable[[float], str]) -> str:
    return "no interval" if low is None or high is None else f"{form(low)} to {form(high)}"


def with_span(row: Json, name: str, form: Callable[[float], str], prefix: str = "") -> str:
    """A row's estimate, then its interval from `low` and `high`."""
    if row[name] is None:
        return "unknown"
    return f"{form(row[name])} ({span(row[f'{prefix}low'], row[f'{prefix}high'], form)})"


def status_lines(status: Status) -> list[str]:
    lines = [
        f"{status.name}: {status.status}, {status.graded:,} of {status.planned:,} trials graded."
    ]
    for reason, count in status.missing_by_reason.items():
        detail = (status.examples.get(reason) or "").strip().rpartition("\n")[2]
        lines.append(f"  {count:,} missing: {reason}" + (f" ({detail[:300]})" if detail else ""))
    lines += [f"Stopped: {message}" for message in status.stops]
    roles = ", ".join(f"{role} {dollars(cost)}" for role, cost in status.spend_by_role.items())
    spend = f"Spend: {dollars(status.spend_usd)} on {status.calls:,} calls"
    partial = f" Partial: {status.unpriced_calls:,} calls have no price." * bool(
        status.unpriced_calls
    )
    lines.append(f"{spend} ({roles}).{partial}" if roles else f"{spend}.")
    return lines + status.notes + standin_note(status.standins)


def standin_note(standins: Iterable[str]) -> list[str]:
    names = ", ".join(sorted(set(standins)))
    note = (
        f"These results rest on stand-ins ({names}), which are scripts and not "
        "language models. No money was spent on them."
    )
    return [note] if names else []
