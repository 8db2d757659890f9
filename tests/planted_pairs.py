"""Random fabrics with two jobs, in which one or two causes are planted and then looked for.

The truth comes from the same run without a cause: it counts only if it made its job a quarter slower than that. The
rules of `explain` were adjusted on the families in DEVELOPMENT, and not on those in HELD_OUT. Run this file to measure:

    python tests/planted_pairs.py held-out 0 200
"""

import copy
import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import networkx as nx
import tomli_w

from experiments import load, run
from experiments.analysis.explain.diagnosis import diagnose
from support import collective, fault, flow, incast
from topologies.graphs import as_graph

SERVERS = {"kind": "rail", "servers": 5, "rails": 4, "spines": 2}
DEVELOPMENT = {
    "fabrics": {
        "leaf-spine": {"topology": {"kind": "leaf-spine", "leaves": 3, "spines": 2, "hosts_per_leaf": 4}},
        "rail": {"topology": SERVERS, "server": {"preset": "h100", "gpus": 4, "launch_latency": "5us"}},
    },
    "jobs": ["allreduce ring", "allreduce sharp", "flows", "training data"],
    "controllers": ["dcqcn", "none", "dctcp"],
}
HELD_OUT = {
    "fabrics": {
        "fat-tree": {"topology": {"kind": "fat-tree", "k": 6}},
        "dual-plane": {"topology": {"kind": "dual-plane", "leaves": 4, "spines": 2, "hosts_per_leaf": 4}},
        "infiniband": {
            "topology": {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 4},
            "link": {"layer": "infiniband"},
        },
        "sprayed": {
            "topology": {"kind": "leaf-spine", "leaves": 5, "spines": 3, "hosts_per_leaf": 3},
            "switch": {"balance": "spray"},
        },
        "two-tier rail": {
            "topology": SERVERS | {"servers": 7, "servers_per_leaf": 2},
            "server": {"preset": "a100", "gpus": 4, "launch_latency": "10us"},
        },
        "rail without a preset": {"topology": SERVERS | {"servers": 7, "rails": 3}},
    },
    "jobs": [
        "all-gather ring",
        "reduce-scatter ring",
        "allreduce halving-doubling",
        "all-to-all direct",
        "flows",
        "training pipeline",
    ],
    "controllers": ["dcqcn", "none", "hpcc", "swift"],
}
NEVER_BY_ITSELF = {
    "loss",
    "slow-link",
    "pause-storm",
    "straggler",
    "host-copy",
    "channels",
    "nvlink",
    "rank-order",
    "mtu",
}
MODEL = {"layers": 2, "hidden": 512, "ffn": 1024, "heads": 8, "kv_heads": 8, "vocabulary": 512, "sequence": 1024}


def plan_of(document, folder):
    (folder / "scenario.toml").write_text(tomli_w.dumps(document))
    return load(folder / "scenario.toml")


class Site:
    """A fabric with the jobs "a" and "b" on hosts of their own, and some spare hosts."""

    def __init__(self, families, random, folder):
        self.random = random
        self.family = random.choice(list(families["fabrics"]))
        self.document = document = copy.deepcopy(families["fabrics"][self.family])
        self.gbps = random.choice([100, 200])
        document["topology"] |= {"rate": f"{self.gbps}G", "uplink_rate": f"{4 * self.gbps}G"}
        cc = "none" if "link" in document else random.choice(families["controllers"])
        document |= {"seed": random.randrange(1000), "cc": {"name": cc}, "nic": {"timeout": "300us", "retries": 50}}
        self.layout = plan_of(document, folder).runs[0][1].layout
        self.per_server = document["topology"].get("rails", 1)
        hosts, size = self.layout.hosts, self.per_server
        if size > 1:
            half = len(hosts) // size // 2 * size
            self.teams = {"a": hosts[:half], "b": hosts[half : 2 * half]}
        else:
            switches = list(dict.fromkeys(map(self.switch_of, hosts)))
            chosen = random.sample(switches, min(4, len(switches)))
            self.teams = {job: [self.hosts_at(each)[n] for each in chosen] for n, job in enumerate("ab")}
        self.spare = [host for host in hosts if not any(host in team for team in self.teams.values())]
        self.size = random.choice([2, 3]) * self.gbps * 4096 * size
        self.jobs = {job: self._job(job, random.choice(families["jobs"])) for job in "ab"}
        document |= {"traffic": list(self.jobs.values()), "fault": []}

    def switch_of(self, host):
        return self.layout.ends[host][0].peer

    def hosts_at(self, switch):
        return [host for host in self.layout.hosts if self.switch_of(host) == switch]

    def _job(self, name, what):
        ranks, (kind, _, variant) = self.teams[name], what.partition(" ")
        if kind == "flows":
            after = ranks[self.per_server :] + ranks[: self.per_server]
            flows = [[src, dst, self.size // self.per_server] for src, dst in zip(ranks, after, strict=True)]
            return {"kind": kind, "name": name, "flows": flows}
        if kind == "training":
            degrees = {f"{variant}_parallel": len(ranks) // self.per_server, "tensor_parallel": self.per_server}
            speed = {"micro_batches": 1, "gpu_tflops": 4.0 * self.gbps, "scale": 0.25, "layers": 4}
            divisible = {"heads": 6, "kv_heads": 6, "hidden": 510, "ffn": 1026} if self.per_server == 3 else {}
            return {"kind": kind, "name": name, "ranks": ranks} | MODEL | divisible | degrees | speed
        return collective(kind, variant, self.size, name=name, ranks=ranks, tensors=False, iterations=2)

    def add_fault(self, kind, at="0us", **keys):
        self.document["fault"].append(fault(kind, at, **keys))

    def host_link(self, job):
        host = self.random.choice(self.teams[job])
        return self.random.sample([host, self.switch_of(host)], 2)

    def is_ring_over_servers(self, job):
        return self.per_server > 1 and self.jobs[job].get("algorithm") == "ring"


# Each of these plants a cause and returns its kind and nodes, or returns None where it does not apply.


def lossy_link(site, job):
    link, rate = site.host_link(job), site.random.choice([{"probability": 0.03}, {"bit_error_rate": 1e-6}])
    site.add_fault("loss", site.random.choice(["0us", "20us"]), link=link, one_way=site.random.random() < 0.5, **rate)
    return "loss", link


def flapping_link(site, job):
    link = site.host_link(job)
    site.add_fault("link-flap", "25us", link=link, down_for="20us", up_for="40us", until="140us", convergence="10us")
    return "loss", link


def slow_link(site, job):
    link = site.host_link(job)
    rate = f"{site.gbps // site.random.choice([3, 5])}G"
    site.add_fault("link-degrade", link=link, rate=rate, one_way=site.random.random() < 0.5)
    return "slow-link", link


def pause_storm(site, job):
    if "link" not in site.document:
        site.add_fault("pause-storm", "20us", host=(host := site.random.choice(site.teams[job])), until="280us")
        return "pause-storm", [host]
    return None


def straggler(site, job):
    if site.jobs[job]["kind"] != "flows":
        site.add_fault("straggler", host=(host := site.random.choice(site.teams[job])), delay="120us")
        return "straggler", [host]
    return None


def an_incast(site, job):
    if len(site.spare) >= 3:
        receiver, senders = site.random.choice(site.teams[job]), site.random.sample(site.spare, 3)
        site.spare = [host for host in site.spare if host not in senders]
        size = site.size // site.per_server
        site.document["traffic"].append(incast(receiver, size, name=f"noise {job}", senders=senders, repeat_until=job))
        return "incast", [receiver]
    return None


def pinned_collision(site, job):
    """The job's flows and the spare hosts' are all pinned to one path."""
    (src, dst, _), *_ = site.jobs[job].get("flows", [[None] * 3])
    if src is None or site.family in ("dual-plane", "sprayed") or site.switch_of(src) == site.switch_of(dst):
        return None
    near, far = ([host for host in site.hosts_at(site.switch_of(end)) if host in site.spare] for end in (src, dst))
    if near and far:
        path = nx.shortest_path(as_graph(site.layout.cabling), src, dst)
        site.document["path"] = [{"src": a, "dst": b, "via": path[2:-2]} for a, b in [(src, dst), (near[0], far[0])]]
        site.document["traffic"].append(flow(near[0], far[0], 2 * site.size, name=f"noise {job}"))
        site.document["topology"]["uplink_rate"] = site.document["topology"]["rate"]
        return "ecmp-collision", [path[1]]
    return None


def gpudirect_off(site, job):
    site.document.setdefault("server", {})["copy_rate"] = f"{site.gbps // 2}G"
    site.add_fault("gpudirect-off", host=(host := site.teams[job][0]))
    return "host-copy", [host]


def slow_copy(site, job):
    site.add_fault("slow-copy", host=(host := site.teams[job][-1]), rate=f"{site.gbps // 4}G")
    return "host-copy", [host]


def small_mtu(site, job):
    site.document["nic"]["mtu"] = 256
    return "mtu", []


def few_channels(site, job):
    if site.is_ring_over_servers(job):
        site.jobs[job]["channels"] = site.random.choice([1, 2])
        return "channels", [job]
    return None


def bad_rank_order(site, job):
    if site.per_server > 1 and "ranks" in site.jobs[job]:
        site.jobs[job]["ranks"] = site.random.sample(site.teams[job], len(site.teams[job]))
        return "rank-order", [job]
    return None


def slow_nvlink(site, job):
    if site.per_server > 1 and "ranks" in site.jobs[job]:
        site.document.setdefault("server", {})["nvlink_rate"] = f"{site.gbps * site.random.choice([1, 3]) // 2}G"
        return "nvlink", []
    return None


PLANTS = [
    lossy_link, flapping_link, slow_link, pause_storm, straggler, an_incast, gpudirect_off, slow_copy, small_mtu,
    pinned_collision, few_channels, bad_rank_order, slow_nvlink,
]  # fmt: skip


def job_time(result, job):
    """The mean time of its iterations or steps, or the time of its slowest flow."""
    if times := [row["time_ns"] for row in result.collectives + result.steps if row["traffic"] == job]:
        return fmean(times)
    return max((row["fct_ns"] or 0 for row in result.flows if row["traffic"] == job), default=0)


@dataclass
class Outcome:
    """What `explain` said of one planted cause that did slow its job."""

    plant: str
    together: int  # how many causes that run had
    is_named: bool  # with its kind and its place, as a cause of that job
    is_first: bool  # the job's largest cause is a planted one
    error: float  # of the time that it is said to have added
    about: str


def simulate(document, folder):
    result = run(plan_of(document, folder), out=folder / "out", plots=False, force=True)
    # What was planted must not be there to read.
    result.scenario.pop("fault", None)
    (result.folder / "events.csv").unlink()
    return result


def matches(cause, kind, where):
    return cause.kind == kind and set(where) <= set(cause.where)


def with_plants(site, plants):
    """Returns a copy of the site with these plants, and what each of them returned."""
    site, found = copy.deepcopy(site, {id(site.layout): site.layout}), {}
    for plant, job, seed in plants:
        site.random = Random(seed)
        found[plant, job, seed] = plant(site, job)
    return site.document, found


def choose_pair(site, random):
    """A third of the pairs are in one job. The last four plants seldom apply, so they are tried first more often."""
    pair, jobs = [], ["a", random.choice("abb")]
    for plant in sorted(PLANTS, key=lambda each: random.random() * (0.25 if each in PLANTS[-4:] else 1)):
        candidate = [*pair, (plant, jobs[len(pair)], random.random())]
        if all(with_plants(site, candidate)[1].values()):
            pair = candidate
        if len(pair) == 2:
            break
    return tuple(pair)


def trial(families, seed, folder):
    """Runs a site with neither, each and both of two causes. Returns the outcomes, and the causes that are false."""
    site = Site(families, random := Random(seed), folder)
    pair = choose_pair(site, random)
    times, outcomes, false = {}, [], []
    for plants in [(), pair[:1], pair[1:], pair]:
        document, found = with_plants(site, plants)
        result = simulate(document, folder)
        causes, times[plants] = diagnose(result).causes, {job: job_time(result, job) for job in "ab"}
        planted = [cause for cause in causes if any(matches(cause, *each) for each in found.values())]
        about = f"seed {seed}, {site.family}, {[plant.__name__ for plant, *_ in plants]}"
        false.append([f"{about}: {c.finding}" for c in causes if c.kind in NEVER_BY_ITSELF and c not in planted])
        for one in plants:
            job, without = one[1], times[tuple(each for each in plants if each != one)][one[1]]
            if without and times[plants][job] >= 1.25 * without:
                effects = [(each, cause) for cause in causes for each in cause.effects if each.traffic == job]
                effects.sort(key=lambda each: -each[0].lost_ns)
                said = [each.delay_ns for each, cause in effects if matches(cause, *found[one])]
                is_first = bool(effects) and effects[0][1] in planted
                error = sum(said) / (times[plants][job] - without) - 1
                name = one[0].__name__
                outcomes.append(Outcome(name, len(plants), bool(said), is_first, error, f"{about}: {name} in {job}"))
    return outcomes, false


def measure(families, seeds, folder):
    trials = [trial(families, seed, folder) for seed in seeds]
    return [each for outcomes, _ in trials for each in outcomes], [each for _, false in trials for each in false]


def report(outcomes, false):
    rows = defaultdict(list)
    for each in sorted(outcomes, key=lambda each: each.plant):
        rows[each.plant].append(each)
    rows |= {f"{n} at once": [each for each in outcomes if each.together == n] for n in (1, 2)}
    print(f"{'':18}{'cases':>7}{'named':>7}{'first':>7}  time within a third")
    for name, own in rows.items():
        counts = (
            sum(flags) for flags in zip(*((1, e.is_named, e.is_first, abs(e.error) <= 1 / 3) for e in own), strict=True)
        )
        print(f"{name:18}" + "".join(f"{count:7}" for count in counts))
    healthy = sum(map(bool, false[::4]))
    print(f"runs with a false cause: {sum(map(bool, false))} of {len(false)}; among the healthy ones: {healthy}")
    print(*(f"missed: {each.about}" for each in outcomes if not each.is_named), sep="\n")
    print(*(f"false: {each[0]}" for each in false if each), sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = {"development": DEVELOPMENT, "held-out": HELD_OUT}[sys.argv[1]]
    with TemporaryDirectory() as scratch:
        report(*measure(chosen, range(int(sys.argv[2]), int(sys.argv[3])), Path(scratch)))
