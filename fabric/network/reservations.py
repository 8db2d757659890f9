"""Holds the ports and the numbers of flows that will be opened later.

Queue pairs are numbered in the order in which they are opened, and their numbers decide their paths. With a
reservation, a flow that is opened just before its start gets the numbers that it would have had at time zero.
"""

from array import array

from fabric.cluster.base_network import Ports
from fabric.network.connections import Connector, Numbers

_FIELDS = 5


class Reservations:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._values = array("I")

    def reserve(self, traffic: str, src: str, dst: str) -> int:
        """Returns the number of a new reservation."""
        network = self._connector.network
        turn = network.opened_by[src]
        count = len(network.take_ports(src, dst, network.settings.for_traffic(traffic).nic.qps))
        numbers = [self._connector.next_numbers(src, dst) for _ in range(count)]
        self._values.extend((turn, count, *numbers[0]))
        return len(self._values) // _FIELDS - 1

    def claim(self, reservation: int, src: str, dst: str) -> list[tuple[Ports, Numbers]]:
        """Returns the ports and the numbers of each of a flow's connections."""
        turn, count, *first = self._values[reservation * _FIELDS : (reservation + 1) * _FIELDS]
        pairs = self._connector.network.layout.port_pairs(src, dst)
        return [
            (pairs[(turn + step) % len(pairs)], Numbers(*[number + step for number in first])) for step in range(count)
        ]
