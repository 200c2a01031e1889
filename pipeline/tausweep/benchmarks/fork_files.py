"""Lists the files that a fork's own domains may need on another machine."""

from collections.abc import Collection
from pathlib import Path

from tausweep.benchmarks.tau2.banking import NAME as BANKING
from tausweep.benchmarks.tau2.worlds import FAST_DOMAINS
from tausweep.benchmarks.working_directory import names_relative_paths
from tausweep.plugins.bundle import files_under

_CODE = ("src/tau2/domains", "tau_bench/envs")
_OUTPUT = {"results", "simulations", "historical_trajectories", "voice", "logs"}


def fork_files(root: Path, domains: Collection[str]) -> list[Path]:
    """Return a checkout's code and data, and whatever else its domains name by a relative path.

    Upstream's own domains need none of this, unless a fork has given them such a path.
    """
    code = (file for folder in _CODE for file in (root / folder).rglob("*.py"))
    named = {name for name in names_relative_paths(code, root) if name and name[0] not in "./"}
    if not named and set(domains) <= {*FAST_DOMAINS, BANKING}:
        return []
    packages = (file.parent for file in root.glob("*/__init__.py"))
    places = [*(root / name for name in sorted({"src", "data", *named})), *root.glob("*.py")]
    files = (file for place in (*places, *packages) for file in files_under(place))
    return [file for file in files if _OUTPUT.isdisjoint(file.relative_to(root).parts[:3])]
