"""Everything that was settled before Ray starts."""

from collections.abc import Mapping
from dataclasses import dataclass

from tausweep.benchmarks.catalog import DomainListing
from tausweep.episode.ports import Role
from tausweep.episode.scaffold import Scaffold
from tausweep.episode.task import PromptSet, Rules
from tausweep.episode.transcript import Json
from tausweep.job.cells import Cell, episode_id
from tausweep.job.schema import Job
from tausweep.models.gateway import GatewaySettings
from tausweep.plugins.bundle import FileBundle
from tausweep.plugins.loader import PluginReference


@dataclass(frozen=True)
class PlannedCell:
    labels: Cell
    listing: DomainListing
    rules: Rules
    addenda: Mapping[str, str]
    endpoints: Mapping[str, int]  # by role, into the gateway's endpoints
    settings: str  # as JSON: the models, parameters and limits in force
    scaffold: Scaffold
    plugins: Mapping[Role, tuple[PluginReference, Json]]  # each with its options

    @property
    def setup_id(self) -> int | None:
        """Where the cache files the calls that build this domain's index, if it needs any."""
        place = Cell(*self.labels[:2], "", "", "", "", "")
        return episode_id(place, "", 0) if "embedder" in self.endpoints else None

    @property
    def task_ids(self) -> list[str]:
        return list(self.listing.scenes[self.labels.mode])

    def scene(self, task_id: str) -> PromptSet:
        scene = self.listing.scenes[self.labels.mode][task_id]
        return self.scaffold.shape(scene.with_addenda(self.addenda), scene.policy)


@dataclass(frozen=True)
class Plan:
    job: Job
    cells: list[PlannedCell]
    gateway: GatewaySettings
    reviewer: int | None  # its endpoint
    bundles: Mapping[PluginReference, FileBundle]

    @property
    def episodes(self) -> int:
        tasks = sum(len(cell.listing.scenes[cell.labels.mode]) for cell in self.cells)
        return tasks * self.job.trials
