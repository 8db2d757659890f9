"""A NIC that sends XOFF without a break from all its ports, and still accepts what reaches it."""

from typing import ClassVar, Literal

from experiments.scenario.entries import Context
from experiments.scenario.schema import Config
from experiments.support.errors import InputError
from experiments.workloads.faults.base import Lasting
from fabric.cluster.cluster import Cluster
from fabric.engine.event_queue import Timer
from fabric.network.cluster import PacketCluster
from protocols.link.pfc import MAX_QUANTA, pause_time


class PauseStorm(Lasting):
    """The host's NIC pauses the lossless priorities without a break."""

    kind: Literal["pause-storm"]
    host: str

    host_keys: ClassVar[tuple[str, ...]] = ("host",)
    needs_packets: ClassVar[str] = "it sends pause frames"

    def check(self, context: Context, key: str) -> None:
        if self.enabled and not context.settings.pfc.priorities:
            raise InputError(f"{key}: a pause storm needs PFC, which is off, or which InfiniBand does not have")

    def install(self, cluster: Cluster, config: Config) -> None:
        assert isinstance(cluster, PacketCluster)
        network, until = cluster.network, self.until
        ports, fastest = network.nics[self.host].ports, max(end.rate for end in cluster.layout.ends[self.host])

        def send(now: int) -> None:
            lasts = not network.finished and (until is None or now < until)
            for port in ports:
                for priority in cluster.settings.pfc.priorities:
                    port.flow_control.send_pause(priority, MAX_QUANTA if lasts else 0, now)
            if lasts:
                following = now + pause_time(MAX_QUANTA, fastest) // 2
                timer.schedule(following if until is None else min(following, until))

        timer = Timer(cluster.event_queue(self.host), send)
        network.call_at(self.at, timer.schedule)
        self.list_in_events(cluster, "pause-storm-ended", self.host)
