"""Identifies the problem at a link that delayed a connection."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from experiments.analysis.explain.breakdown import Problem, Shares
from experiments.analysis.explain.drops import outage
from experiments.analysis.explain.service_classes import about_shares, at_its_limit
from experiments.analysis.explain.stats import ConnectionStats, LinkStats, RunStats
from experiments.analysis.explain.wording import counted, first_few, gbps
from experiments.results.figures import grouped

SLOW = 0.9  # of its nominal rate, or of the links beside it
_MIN_OVERLAP = 0.2  # another flow is named if it overlaps this share of a connection's lifetime
_FULL = 1.01  # demand over capacity, up to which a link has room


class _Demand(NamedTuple):
    """The rate at which the senders on some links could send, or their receivers receive, whichever is less."""

    mean: float
    peak: float  # if they had no other connections


def at_link(stats: RunStats, link: LinkStats, delayed: ConnectionStats, achieved: float | None = None) -> Shares:
    """`achieved` is the link's rate meanwhile. By default that is what was measured during the connection's life."""
    where = (link.node, link.peer)
    achieved = achieved or next((hop.achieved for hop in delayed.hops if hop.link is link), link.achieved)
    if achieved < SLOW * link.rate:
        finding = f"The link {link} is rated {gbps(link.rate)}, but sent at only {gbps(achieved)} while it was busy."
        return {Problem("slow-link", where, finding): 1}
    return at_its_limit(stats, link, delayed) or _with_shares(stats, link, delayed, _at_full_link(stats, link, delayed))


def _with_shares(stats: RunStats, link: LinkStats, delayed: ConnectionStats, problems: Shares) -> Shares:
    shares = about_shares(stats, link, delayed, _concurrent(link, delayed))
    return {replace(each, finding=each.finding + shares): share for each, share in problems.items()}


def _at_full_link(stats: RunStats, link: LinkStats, delayed: ConnectionStats) -> Shares:
    where = (link.node, link.peer)
    if link.node in stats.hosts:
        flows = _concurrent(link, delayed)
        finding = f"The NIC of {link.node} had more to send than its link carries, for {_flow_names(flows)}."
        # One flow alone shares its NIC only with ACKs, which is not a problem.
        return {Problem("oversubscription", where, finding, _traffic(flows)): 1} if flows[1:] else {}
    if link.peer in stats.hosts:
        return _at_receiver(link, delayed)
    links = stats.alternatives(link, delayed)
    if link.rate < SLOW * (fastest := max(each.rate for each in links)):
        finding = f"The link {link} has only {gbps(link.rate)}, and the links beside it have up to {gbps(fastest)}."
        return {Problem("slow-link", where, finding): 1}
    return _between_switches(stats, link, stats.cut(link, delayed), delayed)


def _at_receiver(link: LinkStats, delayed: ConnectionStats) -> Shares:
    where, flows = (link.node, link.peer), _concurrent(link, delayed)
    senders = list(dict.fromkeys(each.row["src"] for each in flows))
    if len(senders) == 1:
        rate = flows[0].path[0].rate
        finding = f"The link {link} has only {gbps(link.rate)}, and {senders[0]} sends at {gbps(rate)}."
        return {Problem("slow-link", where, finding): 1} if link.rate < SLOW * rate else {}
    who = f"{counted(len(senders), 'sender')} ({first_few(senders, 4)})"
    finding = f"An incast of {who} overloaded the port from {link.node} to {link.peer}."
    return {Problem("incast", where, finding, _traffic(flows)): 1}


def _between_switches(stats: RunStats, link: LinkStats, links: list[LinkStats], delayed: ConnectionStats) -> Shares:
    """Returns the share that perfect balancing would leave as oversubscription, and the rest as an ECMP collision."""
    down = [each for each in links if each is not link and _is_out(each, delayed)]
    links = [each for each in links if each not in down]
    flows, capacity = _concurrent(link, delayed), sum(each.rate for each in links)
    here, everywhere = _demand([link], delayed), _demand(links, delayed)
    own, together = here.mean / link.rate, everywhere.mean / capacity
    for last, senders in Counter(each.path[-1] for each in flows).most_common(1):
        if (together if stats.sprays(delayed) else own) <= _FULL and senders > 1 and last.peer in stats.hosts:
            return _at_receiver(last, delayed)
    if here.peak <= _FULL * link.rate and not stats.sprays(delayed):
        return {}
    is_balanced, peak = len(links) == 1 or stats.sprays(delayed), everywhere.peak / capacity
    share = 1.0 if is_balanced else max(0.0, min(1.0, (together - 1) / max(own - 1, 0.01)))
    shares = {} if is_balanced else {_collision(stats, link, links, flows): 1 - share}
    if peak <= _FULL:
        return shares
    overload = together if together > _FULL else peak
    lower = min((link.node, link.peer), key=stats.tier.__getitem__)
    if down:
        with_all = overload * capacity / (capacity + sum(each.rate for each in down))
        remaining = share * max(0.0, with_all - 1) / (overload - 1)
        consequence = f"That left {lower} with {counted(len(links), 'link')} for {overload:.1f} times as much traffic."
        shares, share = shares | {outage(stats, down[0], consequence): share - remaining}, remaining
    subject = f"The link {link} is"
    if links[1:]:
        is_at_one_switch = all(lower in (each.node, each.peer) for each in links)
        which = f"{'out of' if lower == link.node else 'into'} {lower}" if is_at_one_switch else f"that include {link}"
        subject = f"The {len(links)} equal-cost links {which} are"
    finding = f"{subject} oversubscribed: hosts could send {overload:.1f} times the {gbps(capacity)} that get through."
    everyone = [each for one in links if one.connections for each in _concurrent(one, delayed)]
    return shares | {Problem("oversubscription", (lower,), finding, _traffic(everyone)): share}


def _is_out(link: LinkStats, delayed: ConnectionStats) -> bool:
    """Returns whether a link ended the run down, or was down for half as long as the connection lived."""
    return not link.counters["up"] or link.down_ns > delayed.time / 2


def _collision(stats: RunStats, link: LinkStats, links: list[LinkStats], flows: list[ConnectionStats]) -> Problem:
    others = sorted((each for each in links if each is not link), key=lambda each: each.counters["load"] or 0)
    loads = first_few([f"{each} at {each.counters['load'] or 0:.0%} load" for each in others], 2)
    placed = grouped(flows, lambda each: _how_placed(stats, each))
    how = ", and ".join(
        f"{_flow_names(own)} {'were' if own[1:] else 'was'} {verb} {'it' if number else f'the link {link}'}"
        for number, (verb, own) in enumerate(placed.items())
    )
    return Problem("ecmp-collision", (link.node, link.peer), f"T{how[1:]}. Beside it ran {loads}.", _traffic(flows))


def _how_placed(stats: RunStats, connection: ConnectionStats) -> str:
    scenario, ends = stats.result.scenario, (connection.row["src"], connection.row["dst"])
    balance = scenario["switch"]["balance"]
    if balance == "pinned" or ends in stats.pinned:
        return "pinned to"
    if balance != "ecmp":
        return "balanced onto"
    return "routed over" if scenario["link"]["layer"] == "infiniband" else "hashed onto"


def _demand(links: list[LinkStats], delayed: ConnectionStats) -> _Demand:
    means, peaks = [], []
    for side in (0, -1):
        here = defaultdict[LinkStats, float](float)
        for link in links:
            for other, share in link.overlaps(delayed).items():
                here[other.path[side]] += share
        # A host's link is divided among all its connections, wherever they go.
        means.append(sum(end.rate * share / max(1.0, end.mean_connections(delayed)) for end, share in here.items()))
        peaks.append(sum(end.rate for end in here))
    return _Demand(min(means), min(peaks))


def _concurrent(link: LinkStats, delayed: ConnectionStats) -> list[ConnectionStats]:
    overlaps = link.overlaps(delayed)
    named = [each for each, share in overlaps.items() if share >= _MIN_OVERLAP]
    return named if len(named) > 1 else list(overlaps) or [delayed]


def _flow_names(flows: list[ConnectionStats]) -> str:
    names = list(dict.fromkeys([each.name for each in flows]))
    if len(names) == 1 < len(flows):
        return f"the {len(flows)} connections {names[0]}"
    return f"the flow{'s' if flows[1:] else ''} {first_few(names, 4)}"


def _traffic(flows: list[ConnectionStats]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.traffic for each in flows))
