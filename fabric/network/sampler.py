"""Time series of every port and of the watched queue pairs."""

from itertools import compress
from operator import attrgetter

from fabric.cluster.sampling import Sampling
from fabric.engine.clock import Clock
from fabric.link.port import Port
from fabric.network.sample import Sample
from fabric.nic.queue_pair import QueuePair
from fabric.switch.port import SwitchPort

# Reading the switches' counters would slow a larger fabric's run, so it has fewer readings or none.
MAX_PORTS_WITH_COUNTS = 4096
_PORTS_READ_PER_SAMPLE = 32
_MAX_STRIDE = 8


class Sampler(Sampling[Sample]):
    def __init__(self, clock: Clock, ports: list[Port], senders: list[QueuePair], variables: list[str]) -> None:
        super().__init__(clock, len(ports))
        self.ports = ports
        self.ports_in_use = [port for port in ports if port.in_use]
        for port in ports:
            port.ports_in_use = self.ports_in_use
        self.senders = senders
        self.variables = variables
        self.counts: dict[int, dict[str, dict[int, int]]] = {}  # by time, then by counter and port
        counted = enumerate(ports) if len(ports) <= MAX_PORTS_WITH_COUNTS else enumerate(())
        self._switch_ports = {index: port for index, port in counted if isinstance(port, SwitchPort)}
        self._stride = min(
            _MAX_STRIDE, 1 << (max(0, len(self._switch_ports) - 1) // _PORTS_READ_PER_SAMPLE).bit_length()
        )

    def take(self, now: int) -> Sample:
        if len(self.counts) > self.limit:
            self.counts = {each.time: self.counts[each.time] for each in self.samples if each.time in self.counts}
        if now % (self._stride * self.interval) == 0:
            self.counts[now] = self._read_counts()
        return Sample(now, self.ports_in_use, self.senders, self.variables)

    def finish(self, now: int) -> None:
        super().finish(now)
        self.counts[self.samples[-1].time] = self._read_counts()

    def _read_counts(self) -> dict[str, dict[int, int]]:
        """Returns the switches' marks, trims and drops so far, of the ports that have any."""
        if not (ports := self._switch_ports):
            return {}

        def nonzero(counter: str, read_as: str = "") -> dict[int, int]:
            places = compress(ports, map(attrgetter(counter), ports.values()))
            return {index: getattr(ports[index], read_as or counter) for index in places}

        return {"marks": nonzero("ecn_marks"), "trims": nonzero("trims"), "drops": nonzero("drops_by_reason", "drops")}
