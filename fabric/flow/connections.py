"""Connections, with the queue pair numbers and therefore the paths that the packet engine would give them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from fabric.cluster.base_network import Ports
from fabric.cluster.cluster import Path
from fabric.cluster.errors import NoRouteError
from fabric.flow.even_split import EvenSplit
from fabric.flow.network import FlowNetwork
from fabric.flow.profile import Profile
from fabric.flow.sharing import Flow, Link
from fabric.nic.nic import FIRST_QP
from topologies.layout import LinkEnd


class Use(NamedTuple):
    """A connection's part in a flow."""

    flow: Flow
    weight: float  # its bytes on the wire for each of the flow's
    payload: float  # and those without headers
    path: list[LinkEnd]


@dataclass(slots=True, eq=False)
class Connection:
    traffic: str
    profile: Profile
    dscp: int
    near: LinkEnd
    far: LinkEnd
    qp: int
    peer_qp: int
    src_port: int
    pinned: Path
    path: list[LinkEnd]  # where it is sprayed, the one that ECMP would take
    size: int = 0  # of its flow, if it carries one
    uses: list[Use] = field(default_factory=list)

    @property
    def is_sprayed(self) -> bool:
        return self.profile.sprays and not self.pinned

    def wire_bytes(self) -> float:
        return sum([use.flow.sent * use.weight for use in self.uses])


class Connector:
    def __init__(self, network: FlowNetwork, is_symmetric: bool) -> None:
        self.network = network
        self.connections: list[Connection] = []
        self.has_fan_in = False  # whether several hosts have sent to one port within one collective
        # A hashed flow loads only one of the links that are otherwise alike.
        self.has_stand_ins = is_symmetric and all(each.sprays for each in network.profiles)
        self._queue_pairs: Counter[str] = Counter()

    @cached_property
    def even_split(self) -> EvenSplit:
        return EvenSplit(self.network, self.has_stand_ins)

    def join(self, traffic: str, dscp: int, ports: Ports, pinned: Path = ()) -> Connection:
        """Opens a connection between two ports. Its path is empty if the routes have none."""
        near, far = ports
        qp, peer_qp = FIRST_QP + self._queue_pairs[near.node], FIRST_QP + self._queue_pairs[far.node]
        self._queue_pairs[near.node] += 1
        self._queue_pairs[far.node] += 1
        profile, src_port = self.network.profile(traffic, near, far), self.network.source_port(qp, peer_qp)
        connection = Connection(traffic, profile, dscp, near, far, qp, peer_qp, src_port, pinned, [])
        connection.path = self.trace(connection) or [near, self.network.layout.far_end(far)]
        self.connections.append(connection)
        return connection

    def reverse(self, one: Connection) -> Connection:
        """Returns the other direction of a connection over one link, for when both of its ends send."""
        back = replace(
            one, near=one.far, far=one.near, qp=one.peer_qp, peer_qp=one.qp, pinned=(), path=[one.far], uses=[]
        )
        self.connections.append(back)
        return back

    def trace(self, connection: Connection) -> list[LinkEnd] | None:
        """Returns the path that the routes give a connection now, or None if they do not join its ports."""
        network, near, far = self.network, connection.near, connection.far
        if connection.pinned and network.dead.isdisjoint(connection.pinned):
            return list(connection.pinned)
        try:
            path = network.trace(near, far, connection.src_port, connection.peer_qp)
        except NoRouteError:
            return None
        return path if not network.dead or network.joins(near, far) else None

    def shares(self, connection: Connection) -> dict[Link, float]:
        """Returns the share of a connection's bytes that each link carries."""
        if connection.is_sprayed:
            return self.even_split.shares(connection.near, connection.far)
        return dict.fromkeys(map(self.network.link, connection.path), 1.0)

    def stand_in(self, link: Link) -> Link:
        """Returns the link that has this one's load and counters, which under ECMP is the link itself."""
        is_split = self.has_stand_ins and 0 <= link.number < self.network.network_links
        return self.even_split.stand_ins[link.number] if is_split else link


class ConnectionGroup:
    """The connections from one host to another. When routing cuts some off, the others take over their bytes."""

    __slots__ = ("changed_in", "connections", "connector", "profile", "usable", "version")

    def __init__(self, connector: Connector, connections: list[Connection]) -> None:
        self.connector = connector
        self.connections = self.usable = connections
        self.profile = connections[0].profile
        self.version = -1 if connector.network.dead else connector.network.version
        self.changed_in = 0  # the network's version in which its paths last changed

    def follow_routes(self, now: int) -> None:
        connector, network = self.connector, self.connector.network
        if self.version == network.version:
            return
        self.version, usable = network.version, []
        for each in self.connections:
            if (path := connector.trace(each)) is not None:
                if path != each.path or each.profile.sprays:
                    each.path, self.changed_in = path, network.version
                usable.append(each)
        first = self.connections[0]
        if not usable and network.layout.switch_numbers.keys().isdisjoint((first.near.node, first.far.node)):
            tried = [(each.near, each.far) for each in self.connections]
            if (spare := network.spare_ports(first.near.node, first.far.node, tried)) is not None:
                usable = [connector.join(first.traffic, first.dscp, spare)]
                self.connections = [*self.connections, *usable]
        if usable != self.usable:
            if usable and (lost := len(set(self.usable) - set(usable))):
                ends = f"{first.near.node} {first.far.node}"
                network.record(now, "failover", ends, f'"{first.traffic}" loses {lost} of its queue pairs')
            self.usable, self.changed_in = usable, network.version
