"""`simulate` without a process, for tests that run it many times."""

import json
from types import SimpleNamespace

from muster.scheduler.engine import Engine
from muster.simulate.files import Notes, read_paths
from muster.simulate.run import find_feasible, place
from muster.simulate.scenario import Scenario


def simulate(directory, content, *, feasible=False):
    """`content` is text, or else objects to write as JSON."""
    path = directory / "input.yaml"
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    engine, notes = Engine(), Notes()
    work = Scenario(engine, read_paths([str(path)], notes), notes).work
    outcomes, _ = (find_feasible if feasible else place)(engine, work)
    placements = [placement for outcome in outcomes for placement in outcome.placements()]
    nodes = [placement.node for placement in placements]
    return SimpleNamespace(
        placements=placements, nodes=nodes, notes=notes, warnings=notes.warnings(), engine=engine
    )
