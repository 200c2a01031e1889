"""Says which models their providers have retired, or soon will, by LiteLLM's table."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime

from tausweep.job.schema import Model
from tausweep.models.prices import listed_entry

NOTICE_DAYS = 90
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8})$")
_ROUTE = re.compile(r"(?<=/)(responses|chat_completions|converse|invoke)/")  # picks an API


def today() -> date:
    return datetime.now(UTC).date()


def retirement_date(model: str) -> date | None:
    """Return the day on which a model ends at the provider that its name selects, if one is set.

    A dated snapshot may end before its alias, and is taken to end with it at the latest.
    """
    name = _ROUTE.sub("", model)
    for candidate in (name, _SNAPSHOT.sub("", name)):
        with contextlib.suppress(ValueError):
            return date.fromisoformat(str((listed_entry(candidate) or {}).get("deprecation_date")))
    return None


def retirement_warnings(models: Mapping[str, Model]) -> list[str]:
    """Return one warning for each model that ends within the notice. `models` is by job key."""
    ending: dict[tuple[str, date], dict[str, Model]] = {}
    for key, model in models.items():
        day = None if _is_self_hosted(model) else retirement_date(model.model)
        if day and (day - today()).days <= NOTICE_DAYS:
            ending.setdefault((model.model.rpartition("/")[2], day), {})[key] = model
    return [_warning(day, named) for (_, day), named in ending.items()]


def _is_self_hosted(model: Model) -> bool:
    """Tell a lab's own weights from a proxy to the provider, which also has an `api_base`."""
    free = model.price and not (model.price.input or model.price.output)
    return bool(model.api_base and (model.revision or free))


def _warning(day: date, named: Mapping[str, Model]) -> str:
    left = (day - today()).days
    when = f"was retired on {day}, so its calls may be refused"
    if left > 0:
        days = "1 day" if left == 1 else f"{left} days"
        when = f"will be retired on {day}, in {days}, after which a run cannot be extended"
    warning = f"{', '.join(named)}: {next(iter(named.values())).model} {when}. Name a newer model."
    if all(model.api_base for model in named.values()):
        warning += " If its api_base serves your own weights under that name, give it a `revision`."
    return warning
