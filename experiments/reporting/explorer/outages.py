"""When a run's links were down, from its events."""

from collections.abc import Mapping
from contextlib import suppress

from experiments.reporting.explorer.ports import Data
from experiments.results.reading import Result

_IS_DOWN = {"link-down": True, "switch-down": True, "link-up": False, "link-restored": False, "switch-up": False}


def add_outages(result: Result, links: Mapping[int, Data]) -> None:
    """Gives `changes` to each link that went down: times, each with whether it was down from then on.

    `links` are keyed by their rows in ports.csv.
    """
    events = [event for event in result.events if event["event"] in _IS_DOWN]
    if not events:
        return
    # An event names nodes, so only the port's counter tells which of parallel links, and which direction.
    spared: set[int] = set()
    with suppress(ValueError):  # the first release had no such column
        spared = {row for row, (downs,) in enumerate(result.cells("ports.csv", "link_downs")) if downs == "0"}
    for row in links.keys() - spared:
        ends = {links[row]["node"], links[row]["peer"]}
        if own := [(each["time_ns"], _IS_DOWN[each["event"]]) for each in events if set(each["where"].split()) <= ends]:
            links[row]["changes"] = own
