"""Splits one connection's measured waits into parts, and finds the problem behind each."""

from collections.abc import Callable
from functools import cache, partial

from experiments.analysis.explain.breakdown import Breakdown, Problem, Shares
from experiments.analysis.explain.congestion import SLOW, at_link
from experiments.analysis.explain.drops import drop_problem, drops_on
from experiments.analysis.explain.pauses import PauseTracer
from experiments.analysis.explain.service_classes import at_its_limit
from experiments.analysis.explain.stats import ConnectionStats, HopStats, LinkStats, RunStats
from experiments.analysis.explain.trims import trims_at
from experiments.analysis.explain.wording import counted, duration

_PAUSED = 0.02  # a link counts as paused from this share of a connection's lifetime


class WaitAnalysis:
    def __init__(self, stats: RunStats, pauses: PauseTracer, connection: ConnectionStats) -> None:
        self.stats = stats
        self.pauses = pauses
        self.connection = connection
        self.row = connection.row
        self._problems_at: Callable[[LinkStats], Shares] = cache(partial(at_link, stats, delayed=connection))
        self._other_paths = stats.other_paths(connection)
        slow = [link for link in self._other_paths if link.achieved < SLOW * link.rate] or self._rated_lower()
        self._slow_elsewhere = self._problems_at(slow[0]) if slow else {}
        self.forward = [hop for hop in connection.hops if hop.forward]
        self.most_paused = max(connection.hops, key=lambda hop: hop.paused * (1 if hop.forward else 0.5))
        # Of links that were about equally busy, the one with the queue: the others only fed it or drained it.
        most = max(hop.busy for hop in self.forward)
        candidates = [hop for hop in reversed(self.forward) if hop.busy >= 0.95 * most]
        self.busiest = max(candidates, key=lambda hop: (hop.queue, hop.link.counters["peak_queue_bytes"]))

    def _rated_lower(self) -> list[LinkStats]:
        """Returns the congested links that a sprayed connection takes, and that are slower than those beside them."""
        links = [*self._other_paths, *self.connection.path[1:-1]] if self._other_paths else []
        congested = [link for link in links if link.counters["ecn_marks"] or trims_at(link)]
        return [
            link
            for link in congested
            if link.rate < SLOW * max(each.rate for each in self.stats.alternatives(link, self.connection))
        ]

    def of_flow(self, excess: float) -> Breakdown:
        """Splits a flow's time above its ideal. What the sender did not spend waiting was spent in the network."""
        at_sender = self._at_sender(self.row["for_port_ns"])
        breakdown = Breakdown()
        # Where the path is slower than the NIC, some of the sender's waiting is part of the ideal.
        breakdown.include(at_sender, min(1.0, excess / at_sender.total) if at_sender.total else 0.0)
        self._add_time_in_network(breakdown, excess - breakdown.total)
        return breakdown

    def of_collective(self) -> Breakdown:
        """Returns the waits of a collective's connection, except for sharing a NIC with the same collective."""
        breakdown = Breakdown()
        if self.row["state"] == "failed":
            breakdown.add("retransmission", self.connection.time, self._loss())
            return breakdown
        breakdown = self._at_sender(self.row["for_port_ns"] * self._other_share(self.connection.path[0]))
        self._add_time_in_network(breakdown, max(self.row["queued_ns"], self._time_behind_storm()))
        return breakdown

    def _time_behind_storm(self) -> float:
        """Returns how long a storm held packets at the last switch. A sender times only some, and may miss those."""
        last = self.forward[-1]
        is_held = last.queue and self.pauses.is_storm(last.link, self.connection.priority)
        return float(last.paused - self.row["paused_ns"] - self.row["resending_ns"]) if is_held else 0.0

    def _other_share(self, link: LinkStats) -> float:
        total = sum(link.bytes_by_traffic.values())
        return (total - link.bytes_by_traffic.get(self.connection.traffic, 0)) / max(1, total)

    def _is_own_fan_in(self, hop: HopStats) -> bool:
        """Returns whether only this collective's senders meet at the hop, as a tree's children do by design."""
        link = hop.link
        if self.row["ideal_ns"] is not None or link.peer not in self.stats.hosts or self._other_share(link):
            return False
        return hop.achieved >= SLOW * link.rate and link.rate >= SLOW * self.connection.path[0].rate

    def _at_sender(self, for_port: float) -> Breakdown:
        row, busiest, first, breakdown = self.row, self.busiest, self.forward[0], Breakdown()
        credit = row.get("credit_wait_ns") or 0.0
        held = row["held_ns"] - credit
        idle = min(held, max(0.0, self.connection.time - busiest.busy - busiest.paused))
        loss = self._loss() if row["resending_ns"] else {}
        breakdown.add("sharing", for_port + self._extra_serialisation(first), self._problems_at(first.link))
        shared, congestion = held - idle, self._problems_at_hop(busiest)
        backoff = self._backoff_for_congestion(idle, shared)
        if self._is_own_fan_in(busiest):
            shared = backoff = credit = 0.0
        breakdown.add("credit", credit, self._problems_at(self.forward[-1].link) or congestion)
        breakdown.add("sharing", shared, congestion)
        breakdown.add("controller", backoff, congestion)
        breakdown.add("controller", idle - backoff, self._underuse(loss))
        breakdown.add("pauses", row["paused_ns"], self._pause_origin(first.link) if row["paused_ns"] else {})
        breakdown.add(
            "retransmission", row["resending_ns"], loss or self._trimming() or self._problems_at_hop(self._fullest())
        )
        return breakdown

    def _trimming(self) -> Shares:
        """Returns the problem at the link that trimmed the most, of those that this connection takes."""
        link = max([*self.connection.path, *self._other_paths], key=trims_at)
        return self._problems_at(link) if trims_at(link) else {}

    def _backoff_for_congestion(self, idle: float, shared: float) -> float:
        """Returns the idle time charged to congestion: up to the sharing time, and half the rest if flows compete."""
        link = self.busiest.link
        others = sum(share for each, share in link.overlaps(self.connection).items() if each is not self.connection)
        contended = min(1.0, others) if link.counters["ecn_marks"] else 0.0
        return min(idle, shared) + max(0.0, idle - shared) * contended / 2

    def _extra_serialisation(self, hop: HopStats) -> float:
        """Returns the extra serialisation time on a slow link, which the NIC does not count as waiting."""
        achieved, rate = hop.achieved, hop.link.rate
        return float(8e9 * self.row["tx_bytes"] * (1 / achieved - 1 / rate)) if achieved < SLOW * rate else 0.0

    def _add_time_in_network(self, breakdown: Breakdown, time: float) -> None:
        paused = min(time, max(0.0, self.most_paused.paused - self.row["paused_ns"]))
        if paused:
            breakdown.add("pauses", paused, self._pause_origin(self.most_paused.link))
        ends = (self.connection.traffic, str(self.connection))
        replaced = [each for each in self.stats.failed if (each.traffic, str(each)) == ends]
        is_stuck = self.row["state"] != "done" and not self._fullest().queue
        if (replaced or is_stuck) and (loss := self._loss(*replaced)):
            breakdown.add("retransmission", time - paused, loss)
        else:
            breakdown.add("queueing", time - paused, self._problems_at_hop(self._fullest()))

    def _loss(self, *failed: ConnectionStats) -> Shares:
        """Returns what dropped most on this connection's path, or on the paths of the failed ones that it replaced."""
        links = [link for each in failed for link in each.path] or [hop.link for hop in self.connection.hops]
        for own in (links, self._other_paths):
            counts = {(link, reason): n for link in own for reason, n in drops_on(self.stats, link).items() if n}
            if not any(
                hop.paused for hop in self.connection.hops
            ):  # a watchdog drops only in the priority that was paused
                counts = {key: count for key, count in counts.items() if key[1] != "watchdog"}
            if counts:
                link, reason = max(counts, key=counts.__getitem__)
                # Older folders count a watchdog's drops as a full buffer's.
                if reason == "watchdog" or (
                    reason == "buffer" and self.pauses.is_storm(link, self.connection.priority)
                ):
                    return self._pause_origin(link)
                return {drop_problem(self.stats, link, reason, links): 1}
            for link in own:
                if link.was_down:
                    return {drop_problem(self.stats, link, "link_down", links): 1}
        return {}

    def _fullest(self) -> HopStats:
        fullest = max(self.connection.hops, key=lambda hop: hop.queue / hop.link.rate)
        return fullest if fullest.queue else self.busiest

    def _is_paused(self, hop: HopStats) -> bool:
        return hop.paused > _PAUSED * self.connection.time

    def _problems_at_hop(self, hop: HopStats) -> Shares:
        return (
            self._pause_origin(hop.link)
            if self._is_paused(hop)
            else self._slow_elsewhere or self._problems_at(hop.link)
        )

    def _pause_origin(self, link: LinkStats) -> Shares:
        priority = self.connection.priority
        root = self.pauses.root_of(link, priority)
        where, what = (root.node, root.peer), self.stats.pauses_name(priority)
        dropped = self.stats.watchdog_drops
        watchdog = f" The PFC watchdog dropped {counted(dropped, 'packet')}." if dropped else ""
        if self.pauses.is_storm(root, priority):
            paused = duration(root.counters["paused_ns"])
            finding = f"A pause storm from the NIC of {root.peer} stopped its port on {root.node} for {paused}."
            return {Problem("pause-storm", where[::-1], finding + watchdog): 1}
        if (root, priority) in self.pauses.in_cycles:
            return {Problem("pfc-spreading", where, f"{what} ran in a circle through the link {root}.{watchdog}"): 1}
        if root in self.connection.path or root in self._other_paths:
            return self._problems_at(root)
        finding = f"{what} spread from the queue of {root}, and held up flows that do not go there.{watchdog}"
        return {
            Problem(
                "pfc-spreading", where, finding, tuple(dict.fromkeys(each.traffic for each in root.lossless(priority)))
            ): 1
        }

    def _underuse(self, loss: Shares) -> Shares:
        """Returns why the controller left the path idle: a loss, a slow link, others' pauses, or itself."""
        if loss:
            return loss
        for hop in self.forward:
            if hop.achieved < SLOW * hop.link.rate:
                return self._problems_at(hop.link)
        for hop in reversed(self.forward):
            if limited := at_its_limit(self.stats, hop.link, self.connection):
                return limited
        if self._slow_elsewhere:
            return self._slow_elsewhere
        link = self.most_paused.link
        if self._is_paused(self.most_paused):
            root = self.pauses.root_of(link, self.connection.priority)
            if self.pauses.is_storm(root, self.connection.priority) or root not in self.connection.path:
                return self._pause_origin(link)
        if trimming := self._trimming():
            return trimming
        marking = max((hop.link for hop in self.forward), key=lambda each: each.counters["ecn_marks"])
        link = marking if marking.counters["ecn_marks"] else self.busiest.link
        busy = next(hop.busy for hop in self.forward if hop.link is link) / (self.connection.time or 1)
        finding = f"Congestion control held {self.connection} back, though the link {link} was {busy:.0%} busy."
        return {Problem("cc-underuse", (link.node, link.peer), finding): 1}
