"""Takes links and switches down and up, and lets the routes converge afterward.

Routing protocols use a link only if it works both ways, so one dead direction takes both out of the routes.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from fabric.cluster.base_network import BaseNetwork
from topologies.layout import LinkEnd


class Outage(NamedTuple):
    what: str  # "link" or "switch"
    where: str
    detail: str
    cause: Hashable  # a direction is up once every cause that took it down has brought it up again
    senders: list[LinkEnd]  # the ends that send into the affected directions
    convergence: int


class Outages:
    def __init__(self, network: BaseNetwork) -> None:
        self.network = network
        self._causes: dict[LinkEnd, set[Hashable]] = {}

    def set_link(self, link: LinkEnd, up: bool, at: int, convergence: int, one_way: bool = False) -> None:
        """Schedules a link to go down or come up. While it is down, it loses every frame that is on it."""
        self.network.call_at(at, partial(self.change, self.of_link(link, convergence, one_way), up))

    def set_switch(self, name: str, up: bool, at: int, convergence: int) -> None:
        layout = self.network.layout
        senders = [end for link in layout.ends[name] for end in (link, layout.far_end(link))]
        outage = self._prepared(Outage("switch", name, "", name, senders, convergence))
        self.network.call_at(at, partial(self.change, outage, up))

    def of_link(self, link: LinkEnd, convergence: int, one_way: bool, cause: Hashable = None) -> Outage:
        """Returns an outage for `change`. Call it before the run begins."""
        senders = [link] if one_way else [link, self.network.layout.far_end(link)]
        detail = "one way" if one_way else ""
        return self._prepared(Outage("link", f"{link.node} {link.peer}", detail, cause, senders, convergence))

    def _prepared(self, outage: Outage) -> Outage:
        self.network.routes_may_change = True
        for end in outage.senders:
            self.network.expect_faults(end)
        return outage

    def change(self, outage: Outage, up: bool, now: int) -> None:
        """Takes an outage's links down, or brings them up. Call it in a global event."""
        network, changed = self.network, []
        network.record(now, f"{outage.what}-{'up' if up else 'down'}", outage.where, outage.detail)
        for end in outage.senders:
            causes = self._causes.setdefault(end, set())
            (causes.discard if up else causes.add)(outage.cause)
            if network.is_up(end) == bool(causes):
                network.link_changes.setdefault(end, []).append(now)
                changed.append(end)
        network.set_up(changed, up, now)
        network.call_at(now + outage.convergence, partial(self._converge, outage))

    def _converge(self, outage: Outage, now: int) -> None:
        network, dead = self.network, self.network.dead
        for prepare in network.before_convergence:
            prepare()
        for link in outage.senders:
            ends = link, network.layout.far_end(link)
            (dead.difference_update if all(map(network.is_up, ends)) else dead.update)(ends)
        network.converge(now)
        network.record(now, "converged", outage.where)
        for action in list(network.after_convergence):
            action(now)
