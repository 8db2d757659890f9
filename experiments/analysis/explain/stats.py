"""Joins a run's tables of ports, connections and hops."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from operator import attrgetter, itemgetter

from experiments.results.figures import grouped
from experiments.results.files import Row
from experiments.results.reading import Result
from protocols.units import NS
from topologies.hop_counts import hop_counts

Priority = int | None  # None stands for all lossless priorities, where their pauses cannot be told apart
_START = attrgetter("start")
_FLOW_KEY = itemgetter("traffic", "src", "dst", "start_ns", "ideal_ns")


class _Times:
    """Times in whole picoseconds, so that the difference of two large sums is exact."""

    def __init__(self, times_ns: Iterable[float]) -> None:
        self._times = array("q", sorted([round(time * NS) for time in times_ns]))
        self._sums = list(accumulate(self._times, initial=0))

    def sum_up_to(self, limit: int) -> int:
        """Returns their sum, with the limit in place of each later one."""
        earlier = bisect_left(self._times, limit)
        return self._sums[earlier] + (len(self._times) - earlier) * limit


class LinkStats:
    """One direction of a link, with the counters of the port that sends into it."""

    def __init__(self, counters: Row) -> None:
        self.counters = counters
        self.node, self.peer = str(counters["node"]), str(counters["peer"])
        self.rate = int(counters["rate_bps"])
        self.achieved = counters.get("achieved_bps") or self.rate  # its rate while it was busy
        self.down_ns = float(counters.get("down_ns") or 0)
        self.was_down = bool(self.down_ns or counters.get("link_down_drops") or not counters["up"])
        self.pauses: dict[Priority, Row] = {None: counters}
        self.connections: list[ConnectionStats] = []  # in the order of their starts
        # The analysis of one connection asks for these several times.
        self._last_mean: tuple[ConnectionStats | None, float] = None, 0.0
        self._last_overlaps: tuple[ConnectionStats | None, dict[ConnectionStats, float]] = None, {}

    def __str__(self) -> str:
        return f"{self.node} → {self.peer}"

    def paused_ns(self, priority: Priority) -> float:
        return float(self.pauses[priority]["paused_ns"] or 0) if priority in self.pauses else 0.0

    def lossless(self, priority: Priority) -> list[ConnectionStats]:
        """Returns the connections that a pause of this priority stops."""
        return [each for each in self.connections if each.is_lossless and each.priority == priority]

    @cached_property
    def bytes_by_traffic(self) -> dict[str, int]:
        by_traffic = grouped(self.connections, lambda each: each.traffic)
        return {traffic: sum(each.row["tx_bytes"] for each in own) for traffic, own in by_traffic.items()}

    @cached_property
    def _latest_ends(self) -> list[float]:
        return list(accumulate((each.end for each in self.connections), max))

    def overlaps(self, one: ConnectionStats) -> dict[ConnectionStats, float]:
        """Returns the connections on this link, each with the share of `one`'s lifetime that it overlaps."""
        if self._last_overlaps[0] is not one:
            start, end, time = one.start, one.end, one.time
            first, last = bisect_right(self._latest_ends, start), bisect_left(self.connections, end, key=_START)
            shares = {
                each: ((end if end < each.end else each.end) - (start if start > each.start else each.start)) / time
                for each in self.connections[first:last]
                if each.end > start and time
            }
            self._last_overlaps = one, shares
        return self._last_overlaps[1]

    @cached_property
    def _starts_and_ends(self) -> tuple[_Times, _Times]:
        return _Times(each.start for each in self.connections), _Times(each.end for each in self.connections)

    def mean_connections(self, one: ConnectionStats) -> float:
        """Returns the mean number of connections on this link in `one`'s lifetime, which is the sum of `overlaps`."""
        if self._last_mean[0] is not one:
            (starts, ends), start, end = self._starts_and_ends, round(one.start * NS), round(one.end * NS)
            open_time = ends.sum_up_to(end) - starts.sum_up_to(end) - ends.sum_up_to(start) + starts.sum_up_to(start)
            self._last_mean = one, open_time / (end - start) if end > start else 0.0
        return self._last_mean[1]


@dataclass(frozen=True)
class HopStats:
    """What a link did during one connection's lifetime."""

    link: LinkStats
    forward: bool
    busy: float
    achieved: float  # its rate while it was busy
    paused: float
    queue: float


@dataclass(frozen=True)
class Bottleneck:
    """A link at which a connection lost time in the flow model."""

    link: LinkStats
    capacity: float  # that it had then, which is zero while it was down
    lost: float
    held_by: str | None  # "weight", "strict" or "limit", for time in which the port did not serve its class


class ConnectionStats:
    """A row of connections.csv, with the links of its path."""

    # A run can have a million of them.
    __slots__ = (
        "bottlenecks",
        "end",
        "has_hops",
        "hops",
        "is_lossless",
        "number",
        "path",
        "priority",
        "row",
        "start",
        "time",
        "traffic",
    )

    def __init__(self, number: int, row: Row, path: list[LinkStats]) -> None:
        self.number = number
        self.row = row
        self.path = path
        self.hops: tuple[HopStats, ...] = ()  # recorded only for the most delayed connections
        self.bottlenecks: tuple[Bottleneck, ...] = ()  # likewise, and in the flow model in place of those
        self.has_hops = False
        self.traffic = str(row["traffic"])
        self.start, self.end = float(row["start_ns"]), float(row["end_ns"])
        self.time = self.end - self.start
        self.priority: Priority = None
        self.is_lossless = True

    @property
    def name(self) -> str:
        return f"{self.row['src']} → {self.row['dst']}"

    def __str__(self) -> str:
        return self.name


class RunStats:
    def __init__(self, result: Result) -> None:
        self.result = result
        self.hosts = {row["node"] for row in result.ports if row["role"] == "host"}
        nvswitches = {row["node"] for row in result.ports if row["role"] == "nvswitch"}
        self.links = {
            f"{row['node']}:{row['port']}": LinkStats(row)
            for row in result.ports
            if nvswitches.isdisjoint((row["node"], row["peer"]))
        }
        self.server_of = {row["peer"]: row["node"] for row in result.ports if row["role"] == "nvswitch"}
        self.copies_at: dict[tuple[str, str], list[Row]] = {}  # rows of host_limits.csv, by traffic and host
        for row in result.host_limits:
            for host in (row["where"] or "").split():
                self.copies_at.setdefault((row["traffic"], host), []).append(row)
        # Parallel links are listed in the same order at both ends.
        between = grouped(self.links.values(), lambda link: (link.node, link.peer))
        self.reverse = {a: b for ends, own in between.items() for a, b in zip(own, between[ends[::-1]], strict=True)}
        self.leaving = grouped(self.links.values(), lambda link: link.node)
        self.entering = grouped(self.links.values(), lambda link: link.peer)
        links_of = lru_cache(4096)(lambda path: [self.links[name] for name in path.split()])
        self.connections = [
            ConnectionStats(number, row, links_of(row["path"])) for number, row in enumerate(result.connections)
        ]
        for connection in sorted(self.connections, key=_START):
            for link in connection.path:
                link.connections.append(connection)
        self._sort_by_priority()
        for row in result.hops:
            link, connection = self.links[f"{row['node']}:{row['port']}"], self.connections[row["connection"]]
            connection.has_hops = True
            if not result.is_flow_model:
                figures = row["busy_ns"], row["achieved_bps"], row["paused_ns"] * connection.is_lossless
                connection.hops += (HopStats(link, bool(row["forward"]), *figures, row["mean_queue_bytes"]),)
            elif row["limited_ns"]:
                connection.bottlenecks += (
                    Bottleneck(link, row["achieved_bps"], row["limited_ns"], row.get("held_by")),
                )
        self.watchdog_drops = sum(row.get("watchdog_drops") or 0 for row in result.ports)
        self.failed = [each for each in self.connections if each.row["state"] == "failed"]
        # No edge leads into a host, since hosts never forward.
        peers: dict[str, list[str]] = {}
        for link in self.links.values():
            if link.peer not in self.hosts:
                peers.setdefault(link.node, []).append(link.peer)
        self.tier = hop_counts(peers, self.hosts)
        self._distances_from = cache(lambda node: hop_counts(peers, [node]))

    def _sort_by_priority(self) -> None:
        """Gives links and connections their priorities, unless those are not recorded or change along a path."""
        result, scenario = self.result, self.result.scenario
        if not any("priority" in each.row for each in self.connections):
            # An older folder charges a port's pauses to all its connections, even those in a lossy priority.
            dscp = {entry["name"]: entry["dscp"] for entry in scenario.get("traffic", ())}
            is_plain = not scenario["switch"].get("dscp_map") and scenario["link"]["layer"] != "infiniband"
            for each in self.connections:
                if is_plain and each.traffic in dscp and dscp[each.traffic] >> 3 not in scenario["pfc"]["priorities"]:
                    each.is_lossless = False
                    each.row = each.row | {
                        "paused_ns": 0,
                        "for_port_ns": each.row["for_port_ns"] + each.row["paused_ns"],
                    }
        elif all(row["priority"] == self.connections[row["connection"]].row["priority"] for row in result.hops):
            for link in self.links.values():
                link.pauses = {}
            for row in result.priorities:
                self.links[f"{row['node']}:{row['port']}"].pauses[row["priority"]] = row
            for each in self.connections:
                each.priority = each.row["priority"]

    @cached_property
    def ranks(self) -> dict[str, set[str]]:
        return {entry["name"]: set(entry.get("ranks", ())) for entry in self.result.scenario.get("traffic", ())}

    @cached_property
    def pinned(self) -> set[tuple[str, str]]:
        """The senders and receivers that a `[[path]]` table names."""
        return {(pin["src"], pin["dst"]) for pin in self.result.scenario.get("path", ())}

    @cached_property
    def by_traffic(self) -> dict[str, list[ConnectionStats]]:
        return grouped(self.connections, lambda each: each.traffic)

    @cached_property
    def traffic_at(self) -> dict[str, set[str]]:
        """The traffic entries that send or receive at each host."""
        found: dict[str, set[str]] = {}
        for host, traffic in {(each.row[end], each.traffic) for each in self.connections for end in ("src", "dst")}:
            found.setdefault(host, set()).add(traffic)
        return found

    @cached_property
    def _flow_times(self) -> dict[object, float | None]:
        return {_FLOW_KEY(row): row["fct_ns"] for row in self.result.flows}

    def pauses_name(self, priority: Priority) -> str:
        """Returns the subject of a sentence about a priority's pauses."""
        name = "Credit stalls" if self.result.scenario["link"]["layer"] == "infiniband" else "Pauses"
        return name if priority is None else f"{name} of priority {priority}"

    def is_unfinished(self, connection: ConnectionStats) -> bool:
        return self._flow_times.get(_FLOW_KEY(connection.row), 0) is None

    def flow_time(self, connection: ConnectionStats) -> float:
        """Returns the time of a connection's flow, which goes on until the receiver's last copy has ended."""
        return max(connection.time, self._flow_times.get(_FLOW_KEY(connection.row)) or 0)

    @cached_property
    def balances_packets(self) -> bool:
        by_name = self.result.scenario["switch"]["balance"] in ("spray", "adaptive")  # older folders lack the key
        return bool(self.result.run.get("per_packet_balancing", by_name))

    def sprays(self, connection: ConnectionStats) -> bool:
        """Returns whether the switches or its transport spread a connection over all its paths."""
        return self.balances_packets or connection.traffic in self.result.run.get("sprayed_traffic", ())

    def other_paths(self, connection: ConnectionStats) -> list[LinkStats]:
        """Returns the links beside its path that a connection's packets also take, unless one path carries them all."""
        if self.result.scenario["switch"]["balance"] in ("ecmp", "pinned") and not self.sprays(connection):
            return []
        inner = [link for link in connection.path if self.hosts.isdisjoint((link.node, link.peer))]
        return [each for link in inner for each in self.cut(link, connection) if each is not link]

    def may_take(self, link: LinkStats, connection: ConnectionStats) -> bool:
        """Returns whether a link between switches is on a connection's path, or on another that is as short."""
        first, last = connection.path[0].peer, connection.path[-1].node
        before, after = self._distances_from(first), self._distances_from(last)
        is_reached = link.node in before and link.peer in after
        return link in connection.path or (is_reached and before[link.node] + 1 + after[link.peer] == before.get(last))

    def _switches_at_ends(self, link: LinkStats, connection: ConnectionStats) -> list[str]:
        """Returns a connection's first and last switch, in the direction of its data or of its ACKs on this link."""
        ends = [connection.path[0].peer, connection.path[-1].node]
        return ends if link in connection.path or self.result.is_flow_model else ends[::-1]

    def cut(self, link: LinkStats, connection: ConnectionStats) -> list[LinkStats]:
        """Returns the links at this one's place on all of a connection's shortest paths, which could share its load."""
        ends = self._switches_at_ends(link, connection)
        before, after = map(self._distances_from, ends)
        if before[link.node] + 1 + after[link.peer] > max(before[end] for end in ends):  # a detour
            return self.alternatives(link, connection)
        nodes = [node for node, distance in before.items() if distance == before[link.node]]
        return [each for node in nodes for each in self.leaving[node] if after.get(each.peer) == after[link.peer]]

    def alternatives(self, link: LinkStats, connection: ConnectionStats) -> list[LinkStats]:
        """Returns the equal-cost links for this connection at the link's lower switch, the link itself included."""
        first, last = self._switches_at_ends(link, connection)
        if self.tier[link.peer] >= self.tier[link.node]:
            distance = self._distances_from(last)
            equal = [each for each in self.leaving[link.node] if distance.get(each.peer) == distance[link.peer]]
        else:
            distance = self._distances_from(first)
            equal = [each for each in self.entering[link.peer] if distance.get(each.node) == distance[link.node]]
        return equal
