"""What a worker is sent first: plug-ins, and on a cluster tausweep and its source too."""

from collections.abc import Sequence
from pathlib import Path

from tausweep.benchmarks.sources import installed_package
from tausweep.cluster.plan import Plan
from tausweep.job.parcel import Parcel, files_under
from tausweep.job.plugins import REFERENCE, relocated

SOURCE = "source"  # where a checkout lands. Packages land in `site`, which is put on the path
_CHECKOUT = ("src/tau2", "data/tau2/domains", "data/tau2/user_simulator", "tau_bench")


def pack(plan: Plan, source: str, remote: bool) -> tuple[str, dict[str, bytes]]:
    """A name for the contents, and each file by where it lands."""
    places = relocated(plan.parcels, Path())
    parcels = [(places[plugin].folder, parcel) for plugin, parcel in plan.parcels.items()]
    if remote:
        own = Path(__file__).parents[1]
        parcels.append((Path("site"), Parcel.of(own.parent, files_under(own))))
        domains = {
            c.labels.domain.removesuffix("-workflow")
            for c in plan.cells
            if c.listing.source == source
        }
        if source == "installed":
            package = installed_package()
            parcels.append((Path("site"), _source(package.parent, [package.name], domains)))
        elif source != "builtin" and not REFERENCE.fullmatch(source):
            parcels.append((Path(SOURCE), _source(Path(source), _CHECKOUT, domains)))
    files = {(to / name).as_posix(): data for to, p in parcels for name, data in p.files.items()}
    return Parcel(files).digest(), files


def _source(root: Path, folders: Sequence[str], domains: set[str]) -> Parcel:
    """Without the data of the domains that are not played."""

    def is_needed(file: Path) -> bool:
        _, within, rest = file.relative_to(root).as_posix().partition("data/tau2/")
        kind, *place = rest.split("/")
        return not within or kind == "user_simulator" or (kind == "domains" and place[0] in domains)

    return Parcel.of(
        root, filter(is_needed, (f for name in folders for f in files_under(root / name)))
    )
