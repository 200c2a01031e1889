"""Reads result files into one new run directory."""

import contextlib
import itertools
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tausweep.episode.records import CellSettings
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.formats.tau2.decode import OURS, read_attempt, read_own
from tausweep.formats.tau2.files import ResultFile
from tausweep.formats.tau2.survey import Entry, Survey, guess_domain, survey
from tausweep.job.cells import FACTORS, Cell, TrialKey
from tausweep.job.modes import NO_USER, has_user
from tausweep.plugins.bundle import files_under
from tausweep.store.manifest import Manifest, Source
from tausweep.store.parts import write_whole
from tausweep.store.paths import RemotePath, StoragePath
from tausweep.store.prompts import PromptTable
from tausweep.store.records import EpisodeRecord, FailureRecord, PromptIds, TaskRecord
from tausweep.store.schema import DEFAULTS
from tausweep.store.writer import RunWriter, check_unused

BATCH = 100
_REASONING = ("reasoning_effort", "reasoning", "thinking")
# For each task and trial: the entry that is kept, its file's number, and its position in that file.
_Kept = dict[tuple[str, int], tuple[Entry, int, int]]


def import_files(paths: Sequence[Path], folder: StoragePath, flags: Mapping[str, str]) -> None:
    """Import files, or leave nothing behind. `flags` are labels for the files that lack them."""
    check_unused(folder)
    merger = FileMerger(flags)
    for path in paths:
        with _file_errors(path):
            merger.add(survey(ResultFile(path)))
    if isinstance(folder, RemotePath):
        with tempfile.TemporaryDirectory() as scratch:
            merger.write(Path(scratch), folder.name)
            for made in sorted(files_under(Path(scratch)), key=lambda file: file.suffix == ".json"):
                write_whole(folder / made.relative_to(scratch).as_posix(), made.read_bytes())
        return
    try:
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".import-") as scratch:
            merger.write(Path(scratch, "run"), folder.resolve().name)
            folder.mkdir(exist_ok=True)
            for made in sorted(Path(scratch, "run").iterdir(), key=lambda p: p.suffix == ".json"):
                made.replace(folder / made.name)  # the manifest last
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written ({error.strerror}). Choose another."
        ) from None


@contextlib.contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    """Put the file's name before an error, and report malformed contents as bad input."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"an entry lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{path}: is not in the form of a τ-bench result file: {problem}."
        ) from None


class FileMerger:
    """Gives each file its labels and trial numbers, so that no two trials collide."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        self.flags = flags
        self.notes: list[str] = []
        self.files: list[tuple[Survey, Cell, dict[int, int]]] = []
        self.kept: defaultdict[Cell, _Kept] = defaultdict(dict)
        self.plan: defaultdict[Cell, dict[str, int]] = defaultdict(dict)
        self.tasks: dict[tuple[str, str, str], TaskRecord] = {}
        self.prompts = PromptTable()
        self._settings_seen: defaultdict[tuple[str, str], list[object]] = defaultdict(list)

    def add(self, found: Survey) -> None:
        """Merge one file's trials into the plan, counting once those that were already seen."""
        cell, name = self._label(found), found.file.name
        kept, held = self.kept[cell], {entry.trial for entry in found.entries}
        # A file without a header may hold any trials, such as 2 and 3 of a run in two parts.
        order = sorted(held | set(range(found.trials)))
        numbers = {trial: place for place, trial in enumerate(order)}
        known = {(entry.task_id, entry.trial, entry.content) for entry, _, _ in kept.values()}
        fresh = [e for e in found.entries if (e.task_id, e.trial, e.content) not in known]
        taken = {key for key, (entry, _, _) in kept.items() if entry.graded}
        if any(entry.graded and (entry.task_id, numbers[entry.trial]) in taken for entry in fresh):
            offset = max(self.plan[cell].values())
            numbers = {trial: number + offset for trial, number in numbers.items()}
            self.notes.append(f"{name}: holds other trials of one cell, numbered from {offset}.")
        repeats = 0
        for place, entry in enumerate(found.entries):
            key = entry.task_id, numbers[entry.trial]
            copy = (entry.task_id, entry.trial, entry.content) in known
            repeats += copy or key in kept
            if not copy and (key not in kept or (entry.graded and not kept[key][0].graded)):
                kept[key] = entry, len(self.files), place
        if repeats:
            self.notes.append(f"{name}: {repeats:,} trials were given twice, and count once.")
        for task_id in found.tasks if fresh else ():
            planned = self.plan[cell].get(task_id, 0)
            before = min(numbers.values()) - planned  # earlier files may have lacked this task
            if before > 0:
                raise InputError(
                    "repeats trials of an earlier file on other tasks. Import it apart."
                )
            self.plan[cell][task_id] = max(planned, max(numbers.values()) + 1)
        self._add_tasks(found, cell)
        self.files.append((found, cell, numbers))

    def _label(self, found: Survey) -> Cell:
        """Return the file's cell, from its own labels, or else the flags, or else a guess."""
        labels = {"benchmark": found.family, **self.flags, **found.labels}
        if "benchmark" in self.flags:
            labels["benchmark"] = self.flags["benchmark"]
        if not has_user(labels.get("mode", "default")):
            labels["user"] = NO_USER
        path = found.file.name
        stem = path.name.partition(".json")[0]
        guesses = {"domain": guess_domain(found), "agent": stem, "user": "unknown"}
        for factor, guess in guesses.items():
            if factor not in labels:
                if guess is None:
                    raise InputError("does not name its domain. Give it with --domain.")
                labels[factor] = guess
                self.notes.append(f"{path}: names no {factor}, so it is {guess!r}. See --{factor}.")
        if found.settings and not found.ours:
            self._number_variants(labels, found.settings, path)
        return Cell(*(labels.get(factor, DEFAULTS.get(factor, "default")) for factor in FACTORS))

    def _number_variants(self, labels: dict[str, str], settings: CellSettings, path: Path) -> None:
        """Add " #2", and so on, to a label that an earlier file used with other settings."""
        params = {k: v for k, v in settings.models["agent"].params.items() if k not in _REASONING}
        place = f"{labels['domain']} {labels.get('mode')} {labels.get('reasoning')}"
        limits = [settings.max_steps, settings.max_errors, settings.scaffold, settings.options]
        parties = [("agent", place, [params, limits]), ("user", "", settings.models.get("user"))]
        for factor, scope, own in parties:
            seen = self._settings_seen[labels[factor], f"{factor} {scope}"]
            if own not in seen:
                seen.append(own)
            if number := seen.index(own):
                labels[factor] += f" #{number + 1}"
                self.notes.append(
                    f"{path}: its {factor} has other settings than an earlier file's, and is "
                    f"labelled {labels[factor]!r}."
                )

    def _add_tasks(self, found: Survey, cell: Cell) -> None:
        changed = 0
        ours = {row["task_id"]: row for row in found.ours.get("tasks", [])}
        for task_id, task in found.tasks.items():
            place = cell.benchmark, cell.domain, task_id
            record = TaskRecord.of(*place[:2], task) if task else TaskRecord(*place)
            if task_id in ours:
                record = TaskRecord(**ours[task_id] | {"benchmark": place[0], "domain": place[1]})
            if not self.tasks.setdefault(place, record).definition:
                self.tasks[place] = record
            changed += record.scenario_hash not in (None, self.tasks[place].scenario_hash)
        if changed:
            self.notes.append(
                f"{found.file.name}: {changed:,} tasks have another scenario than in an earlier "
                "file, so a comparison between the two also compares versions of the tasks."
            )

    def write(self, folder: Path, name: str) -> None:
        """Write the run directory."""
        manifest = Manifest(name=name, origin="import", notes=self.notes)
        manifest.plan_tasks(self.tasks)
        for found, cell, _ in self.files:
            commit = found.file.header.get("info", {}).get("git_commit")
            upstream = {"family": found.family, "name": found.family, "commit": commit}
            source = found.ours.get("source") or upstream
            manifest.sources.setdefault(cell.benchmark, Source(**source))
            manifest.standins = sorted({*manifest.standins, *found.ours.get("standins", [])})
        plan = [
            cell._asdict() | {"task_id": task_id, "trials": trials}
            for cell, tasks in self.plan.items()
            for task_id, trials in tasks.items()
        ]
        with RunWriter(folder) as writer:
            writer.upgrade(manifest)
            for number, (found, _, _) in enumerate(self.files):
                with _file_errors(found.file.name):
                    records = self._records(number)
                    while batch := list(itertools.islice(records, BATCH)):
                        writer.add_records(batch)
                        writer.tick()
            writer.replace("plan", plan)
            writer.replace("tasks", list(map(vars, self.tasks.values())))
            writer.replace("prompts", self.prompts.rows())
            writer.finish(manifest)

    def _records(self, number: int) -> Iterator[EpisodeRecord | FailureRecord]:
        """Read one file a second time, and yield the trials that are kept from it."""
        found, cell, numbers = self.files[number]
        wanted = {place for _, file, place in self.kept[cell].values() if file == number}
        self.prompts.texts |= found.ours.get("prompts", {})
        header = self.prompts.add(json.dumps(found.file.header)) if found.file.header else None
        settings_id = self.prompts.add(found.settings.to_json() if found.settings else None)
        for place, simulation in enumerate(ResultFile(found.file.name).simulations()):
            if place not in wanted:
                continue
            entry = found.entries[place]
            key = TrialKey(cell, entry.task_id, numbers[entry.trial])
            policy = self.prompts.add(simulation.get("policy") or found.policy)
            if OURS in simulation:
                yield read_own(simulation, key)
                continue
            task = found.tasks[entry.task_id]
            stored = self.tasks[cell.benchmark, cell.domain, entry.task_id].definition
            imported: Json = {"header": header}
            if task and not found.ours and task.definition != json.loads(stored or "null"):
                imported["task"] = task.definition  # tasks.parquet has another file's version
            record = read_attempt(simulation, key, imported, task, found.settings)
            if isinstance(record, EpisodeRecord):
                record.prompts = PromptIds(policy if found.family == "tau1" else None, policy)
                record.settings_id = settings_id
            yield record
