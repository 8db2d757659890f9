"""A run under the packet engine."""

from itertools import chain, islice, zip_longest

from experiments.running.connection_records import ConnectionRecorder
from experiments.running.experiment import Experiment
from experiments.support import installation
from experiments.workloads.traffic import Traffic
from fabric.network.cluster import PacketCluster
from fabric.network.network import Network
from fabric.network.sampler import Sampler
from fabric.network.stalls import describe_stall, stall_time
from fabric.network.watchdog import watch_switches
from fabric.nic.queue_pair import QueuePair

_PORTS_IN_CACHE = 256  # a fabric with more has its devices read ahead of their turns


class PacketExperiment(Experiment):
    network: Network
    cluster: PacketCluster
    sampler: Sampler

    def _build_cluster(self) -> PacketCluster:
        linked = {host for entry in self.plan.config.traffic if entry.enabled for host in entry.linked_hosts()}
        cluster = PacketCluster(Network(self.plan.layout, self.plan.settings, linked))
        cluster.network.routes_may_change = self.open_ended
        watch_switches(cluster.network)
        self.connection_recorder = ConnectionRecorder(cluster, self._background)
        return cluster

    def _background(self) -> set[str]:
        return {each.name for each in self.traffic if each.is_background}

    def _leaves_garbage(self) -> bool:
        return self.cluster.has_reservations

    def _start_sampling(self) -> Sampler:
        in_turn = chain.from_iterable(zip_longest(*map(self.senders_of, self.traffic)))
        watched = list(islice(filter(None, in_turn), self.plan.config.series.senders))
        variables = dict.fromkeys(name for own in self.plan.settings.in_use for name in own.controller.cls.plotted)
        return Sampler(self.clock, list(self.network.ports.values()), watched, list(variables))

    def senders_of(self, traffic: Traffic) -> list[QueuePair]:
        """Returns a traffic's queue pairs for the time series, with those of the largest flows first."""
        return sorted(self.cluster.senders[traffic.name], key=lambda sender: -(sender.endpoint.flow.size or 0))

    def _close_connections(self) -> None:
        for queue_pair in self.network.queue_pairs:
            queue_pair.close()

    def _stall_before(self, time: int) -> str | None:
        return describe_stall(self.network, time)

    def _look_for_stalls(self, now: int) -> None:
        allowed = stall_time(self.network)
        if stall := describe_stall(self.network, now - allowed):
            self.clock.fail(now, stall)
        elif not self.network.finished and max(now, allowed) < self.plan.config.time_limit:
            self.clock.globals.call_at(now + allowed // 8, self._look_for_stalls)

    def _before_running(self) -> None:
        self.network.bypass_plain_wires()
        self.clock.prefetches = len(self.network.ports) > _PORTS_IN_CACHE and installation.is_compiled()

    def _latest_time(self) -> int:
        return max([self.clock.now, *(each.endpoint._now for each in self.network.queue_pairs)])
