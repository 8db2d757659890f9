"""Time series of every port and of the watched queue pairs."""

from fabric.cluster.sampling import Sampling
from fabric.engine.clock import Clock
from fabric.link.port import Port
from fabric.network.sample import Sample
from fabric.nic.queue_pair import QueuePair


class Sampler(Sampling[Sample]):
    def __init__(self, clock: Clock, ports: list[Port], senders: list[QueuePair], variables: list[str]) -> None:
        super().__init__(clock, len(ports))
        self.ports = ports
        self.ports_in_use = [port for port in ports if port.in_use]
        for port in ports:
            port.ports_in_use = self.ports_in_use
        self.senders = senders
        self.variables = variables

    def take(self, now: int) -> Sample:
        return Sample(now, self.ports_in_use, self.senders, self.variables)
