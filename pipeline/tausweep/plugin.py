"""What a lab's own agent, simulator or domain is written against. These names are public."""

from tausweep.benchmarks.kit.domain import Domain, Fault, Intent, Refused, tool
from tausweep.benchmarks.kit.draws import Draws
from tausweep.plugins.participant import Turn

__all__ = ["Domain", "Draws", "Fault", "Intent", "Refused", "Turn", "tool"]
