"""Notices a broken set-up while a run's first episodes are still being played.

Each worker has a `Lookout`, which reports what it sees to the scheduler's `Alarm`.
"""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass, field

from tausweep.episode.advice import ADVICE, describe
from tausweep.episode.symptoms import PARTIES, Sign, Symptom, symptoms_among
from tausweep.episode.transcript import Role
from tausweep.runtime.episode import EpisodeWork
from tausweep.runtime.messages import Sightings, Subject
from tausweep.runtime.work import Attempt, Work, Workload
from tausweep.store.records import EpisodeRecord, FailureRecord, Record

log = logging.getLogger("tausweep")

WATCHED = 50  # a worker looks into this many of each model's first episodes while they run
LOOK_EVERY = 2.0  # seconds
# A warning takes this many episodes, or a quarter of a smaller number, and this share of many.
MIN_EPISODES, MIN_SHARE = 3, 0.05


@dataclass
class _Watched:
    work: EpisodeWork
    attempt: Attempt
    progress: int = 0  # its messages and calls at the last look
    reported: set[Symptom] = field(default_factory=set)


class Lookout:
    """Gathers the symptoms of a worker's episodes, and of the first ones while they still run."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._sightings = Sightings()
        self._subjects: dict[int, dict[Role, Subject]] = {}  # by group
        self._started: Counter[Subject] = Counter()
        self._watched: dict[int, _Watched] = {}
        self._next_look = time.monotonic() + LOOK_EVERY

    def started(self, work: Work, attempt: Attempt) -> None:
        if not isinstance(work, EpisodeWork):
            return
        subjects = self._subjects_of(work).values()
        if any(self._started[subject] < WATCHED for subject in subjects):
            self._started.update(subjects)
            self._sightings.episodes.update(s for s in subjects if s.role != "judge")
            self._watched[work.id] = _Watched(work, attempt)

    def ended(self, work: Work, record: Record | None) -> None:
        watched = self._watched.pop(work.id, None)
        if not isinstance(work, EpisodeWork) or not isinstance(
            record, EpisodeRecord | FailureRecord
        ):
            return
        for role, subject in self._subjects_of(work).items():
            judged = role == "judge" and record.calls and record.calls[-1].role == "judge"
            if judged or (role != "judge" and not watched):
                self._sightings.episodes[subject] += 1
        flags = record.result.flags if isinstance(record, EpisodeRecord) else record.flags
        self._report(work, set(symptoms_among(flags)) - (watched.reported if watched else set()))

    def take(self) -> Sightings:
        """Return what has been seen since the last call."""
        if self._watched and time.monotonic() >= self._next_look:
            for watched in self._watched.values():
                self._look(watched)
            self._next_look = time.monotonic() + LOOK_EVERY
        sightings, self._sightings = self._sightings, Sightings()
        return sightings

    def _look(self, watched: _Watched) -> None:
        attempt = watched.attempt
        progress = len(attempt.messages) + len(attempt.calls.records)
        if progress > watched.progress:
            watched.progress = progress
            found = {s for s in symptoms_among(watched.work.flags(attempt)) if s.role != "judge"}
            self._report(watched.work, found - watched.reported)
            watched.reported |= found

    def _report(self, work: EpisodeWork, symptoms: set[Symptom]) -> None:
        for role, sign in symptoms:
            self._sightings.signs[self._subjects_of(work)[role], sign] += 1

    def _subjects_of(self, work: EpisodeWork) -> dict[Role, Subject]:
        if work.group not in self._subjects:
            used, cell = self.workload.groups[work.group].endpoints, work.key.cell
            models = {role: self.workload.gateway.endpoints[n].model for role, n in used.items()}
            labels = {"agent": cell.agent, "user": cell.user}
            self._subjects[work.group] = {
                role: Subject(role, labels.get(role), models.get(role)) for role in PARTIES
            }
        return self._subjects[work.group]


class Alarm:
    """Warns once for each model and sign, as soon as the sign is more than a stray."""

    def __init__(self) -> None:
        self._seen = Sightings()
        self._warned: set[tuple[Subject, Sign]] = set()

    def receive(self, sightings: Sightings) -> None:
        self._seen.episodes.update(sightings.episodes)
        self._seen.signs.update(sightings.signs)
        for subject, sign in sorted(sightings.signs.keys() - self._warned, key=str):
            flagged, seen = self._seen.signs[subject, sign], self._seen.episodes[subject]
            if flagged >= max(min(MIN_EPISODES, math.ceil(seen / 4)), MIN_SHARE * seen):
                self._warned.add((subject, sign))
                what = describe(Symptom(subject.role, sign), subject.label, subject.model)
                share = f"{flagged:,} of {seen:,} {'episode' if seen == 1 else 'episodes'} so far"
                log.warning("%s, in %s. %s", what, share, ADVICE[sign].fix)
