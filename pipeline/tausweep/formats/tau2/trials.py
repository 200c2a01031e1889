"""Numbers the trials of one cell, whose simulations may come from many files.

Batches that do not collide are parts of one run: its shards, or a second try at its outages. A
batch that collides with every run so far is a new run, whose trials are numbered after theirs.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tausweep.formats.tau2.survey import Batch, Entry

_Slots = dict[tuple[str, int], Entry]  # by task and trial


@dataclass(eq=False)
class _Run:
    """Simulations with distinct trials, and the number of trials that their headers plan."""

    slots: _Slots = field(default_factory=dict)
    plan: dict[str, int] = field(default_factory=dict)

    def has_room_for(self, slots: _Slots) -> bool:
        pairs = ((entry, self.slots.get(slot)) for slot, entry in slots.items())
        return all(new.ungraded or old is None or old.ungraded for new, old in pairs)


def order_of(batch: Batch) -> tuple[object, ...]:
    """Return a key that sorts batches by what they hold: full runs first, and then early ones."""
    entries = batch.entries
    return (
        -len({entry.task_id for entry in entries}),
        min(entry.trial or 0 for entry in entries),
        -sum(not entry.ungraded for entry in entries),
        min(entry.started for entry in entries),
        sorted(entry.whole for entry in entries),
        str(batch.path),
    )


def number_trials(
    batches: Sequence[Batch], notes: list[str]
) -> tuple[dict[Entry, int], dict[str, int]]:
    """Return the trial of each simulation that counts, and the number of trials of each task."""
    runs: list[_Run] = []
    seen: dict[Hashable, tuple[Entry, _Run]] = {}
    for batch in batches:
        kept, other_rewards, added = 0, 0, []
        for slots in _rounds(batch):
            copied = {slot: seen[key] for slot, e in slots.items() if (key := _key(e)) in seen}
            fresh, homes = _without(slots, copied, runs)
            if not any(run.has_room_for(fresh) for run in homes):
                # This is another run, so equal conversations without an id are no copies.
                copied = {slot: old for slot, old in copied.items() if slots[slot].has_id}
                fresh, homes = _without(slots, copied, runs)
            other_rewards += sum(slots[s].reward != old.reward for s, (old, _) in copied.items())
            run = next((run for run in [*homes, *runs] if run.has_room_for(fresh)), None)
            if run is None:
                runs.append(run := _Run())
                if len(runs) > 1 and not kept:
                    notes.append(f"{batch.path}: holds further trials of another file's cell.")
            for task_id, trials in batch.plan.items() if run in homes or not homes else ():
                run.plan[task_id] = max(trials, run.plan.get(task_id, 0))
            for slot, entry in fresh.items():
                kept += slot not in run.slots
                run.slots[slot] = min(entry, run.slots.get(slot, entry))
                added.append((_key(entry), (entry, run)))
        seen.update(added)
        if repeats := len(batch.entries) - kept:
            notes.append(f"{batch.path}: {repeats:,} trials were given twice, and count once.")
        if other_rewards:
            notes.append(
                f"{batch.path}: {other_rewards:,} simulations are in another file with another "
                "reward, and that one counts. Import the files apart to compare them."
            )
    return _numbered(runs)


def _without(
    slots: _Slots, copied: dict[tuple[str, int], tuple[Entry, _Run]], runs: list[_Run]
) -> tuple[_Slots, list[_Run]]:
    """Return the simulations that are no copies, and the runs that hold the others."""
    homes = {run for _, run in copied.values()}
    fresh = {slot: entry for slot, entry in slots.items() if slot not in copied}
    return fresh, [run for run in runs if run in homes]


def _key(entry: Entry) -> Hashable:
    """Return what a simulation shares with its copy in another file, which may renumber it."""
    is_unique = entry.has_id and entry.started < float("inf")
    return entry.task_id, entry.ungraded, entry.content, entry.started if is_unique else entry.trial


def _rounds(batch: Batch) -> list[_Slots]:
    """Give a batch's simulations their trials, and leave out the repeats.

    Without a plan, two graded conversations with one number are two trials, in two rounds.
    """
    rounds: defaultdict[int, _Slots] = defaultdict(dict)
    for task_id, group in itertools.groupby(sorted(batch.entries), lambda entry: entry.task_id):
        entries, planned = list(_distinct(group)), batch.plan.get(task_id, 0)
        used = {entry.trial for entry in entries if entry.trial is not None}
        numbers = {trial: trial for trial in used}
        if planned and not all(0 <= trial < planned for trial in used):
            numbers = {trial: number for number, trial in enumerate(sorted(used))}
        taken = set(numbers.values())
        free = (number for number in itertools.count() if number not in taken)
        times = Counter[int]()
        for entry in entries:
            number = next(free) if entry.trial is None else numbers[entry.trial]
            if not times[number] or not (planned or entry.ungraded):
                rounds[times[number]][task_id, number] = entry
                times[number] += 1
    return list(rounds.values())


def _distinct(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Leave out copies. With neither an id nor a trial, equal conversations are two trials."""
    seen = set()
    for entry in entries:
        key = entry.trial, entry.content
        if key not in seen or (entry.trial is None and not entry.has_id):
            yield entry
        seen.add(key)


def _numbered(runs: Iterable[_Run]) -> tuple[dict[Entry, int], dict[str, int]]:
    """Number each task's trials from 0, with gaps only where a header plans a trial."""
    numbers: dict[Entry, int] = {}
    plan = Counter[str]()
    for run in runs:
        sizes = Counter(run.plan)
        for (task_id, trial), entry in sorted(run.slots.items()):
            if not 0 <= trial < run.plan.get(task_id, 0):
                trial = sizes[task_id]
                sizes[task_id] += 1
            numbers[entry] = plan[task_id] + trial
        plan.update(sizes)
    return numbers, dict(plan)
