"""Fills the switches' tables from the routes, at the start and whenever routing converges after a link has changed."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from random import Random

from fabric.settings.settings import Settings
from fabric.switch.forwarding import AddressRule, ConnectionRule, DestinationRule, DragonflyRule, Rule
from fabric.switch.switch import Switch
from topologies.layout import Layout, LinkEnd
from topologies.routing.routes import Routes


class ControlPlane:
    def __init__(
        self, layout: Layout, settings: Settings, switches: list[Switch], random: Callable[[str], Random]
    ) -> None:
        self.layout = layout
        self.settings = settings
        self.switches = switches
        self.random = cache(random)
        self._pinned: dict[int, list[LinkEnd]] = {}  # the paths of single connections, by their `key_of`

    def install(self, routes: Routes, dead: set[LinkEnd]) -> None:
        for number, (switch, table) in enumerate(zip(self.switches, routes.tables, strict=True)):
            switch.set_routes(table)
            rules = self._rules(routes, number, switch)
            for rule, following in pairwise(rules):
                rule.next = following
            if switch.latest_choices:
                switch.latest_choices.clear()
            switch.first_rule = rules[0] if rules else None
        for key, path in self._pinned.items():
            self.pin(key, path, dead)

    def pin(self, key: int, path: list[LinkEnd], dead: set[LinkEnd]) -> None:
        """Sends one connection's packets along a path, for as long as none of its links is `dead`."""
        self._pinned[key] = path
        for link in path[1:] if dead.isdisjoint(path) else ():
            switch = self.switches[self.layout.switch_numbers[link.node]]
            if not isinstance(rule := switch.first_rule, ConnectionRule):
                rule = switch.first_rule = ConnectionRule(rule)
            rule.routes[key] = [switch.ports[link.port]]

    def _rules(self, routes: Routes, number: int, switch: Switch) -> list[Rule]:
        layout, settings, rules = self.layout, self.settings, list[Rule]()
        if own := routes.by_address[number]:
            rules.append(AddressRule({pair: [switch.ports[port] for port in ports] for pair, ports in own.items()}))
        if routes.across_dragonfly:
            random = self.random(f"detours/{switch.name}") if settings.balancer.cls.takes_detours else None
            paths, leads_to = [to_one[number] for to_one in routes.across_dragonfly], layout.neighbours[number]
            rules.append(
                DragonflyRule(number, switch.ports, leads_to, layout.groups, paths, settings.first_priority, random)
            )
        elif routes.by_destination:
            rules.append(DestinationRule(switch.ports, [table[number] for table in routes.by_destination]))
        return rules
