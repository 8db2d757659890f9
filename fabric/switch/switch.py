"""An output-queued, store-and-forward switch."""

from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from fabric.engine.device import Device
from fabric.engine.event_queue import EventQueue
from fabric.link.credits import return_credit
from fabric.link.port import NO_ROUTE, TTL_EXPIRED
from fabric.switch.forwarding import Rule, key_of
from fabric.switch.ingress import Ingress
from fabric.switch.port import SwitchPort
from protocols.balancing import NOT_A_CANDIDATE, Balancer
from protocols.wire.dscp import BY_TOP_BITS
from protocols.wire.packet import NOT_ROCE, PRIORITIES, Packet, PauseFrame, priority_of
from topologies.addresses import SWITCH_ITSELF, port_of, switch_of

_COUNT_BITS: Final = 10


@final
class Switch(Device):
    def __init__(self, name: str, event_queue: EventQueue, prefix: i64, ingress: Ingress, balancer: Balancer) -> None:
        super().__init__(name, event_queue)
        self.prefix = prefix
        self.dscp_map = BY_TOP_BITS
        self.ingress: Final = ingress
        self.balancer = balancer
        self._hash: Final = balancer.flow_hash
        self._is_plain_ecmp = False  # whether the table and the hash alone decide
        # The routes again, packed to take few cache lines. `_next_hops` begins with all the ports, in order.
        self._next_hops = vec[SwitchPort]()
        self._table = vec[i32]()  # for each switch: where its equal-cost ports begin in `_next_hops`, and how many
        self._port_count: i64 = 0
        self.ports: list[SwitchPort] = []
        self.routes: list[list[SwitchPort]] = []  # the equal-cost ports toward each switch
        self.first_rule: Rule | None = None
        # The port that each flow took last. It is kept only where the headers alone do not decide that.
        self.latest_choices: dict[int, SwitchPort] | None = None
        self.moved_flows: set[int] | None = None  # those whose port has changed, where that is worth knowing
        # A user's `choose` without the wrapper that checks its result, since that check is much faster here.
        self._users_choice: Any = getattr(type(balancer).choose, "__wrapped__", None) if balancer.from_user else None
        self.aggregation_node: Device | None = None

    def set_routes(self, table: list[list[int]]) -> None:
        """Takes the numbers of the equal-cost ports toward each switch."""
        self._port_count, self._next_hops = len(self.ports), vec[SwitchPort](self.ports)
        self._table, self.routes = vec[i32](), []
        known: dict[tuple[int, ...], tuple[int, list[SwitchPort]]] = {}
        previous: list[int] | None = None
        entry, ports = 0, self.ports
        for numbers in table:
            if numbers is not previous:
                previous = numbers
                if (key := tuple(numbers)) not in known:
                    known[key] = self._pack(numbers), [self.ports[number] for number in numbers]
                entry, ports = known[key]
            self._table = append(self._table, entry)
            self.routes.append(ports)
        self._is_plain_ecmp = type(self.balancer) is Balancer and self.latest_choices is None

    def _pack(self, numbers: list[int]) -> int:
        if len(numbers) == 1:
            return numbers[0] << _COUNT_BITS | 1
        first = len(self._next_hops)
        for number in numbers:
            self._next_hops = append(self._next_hops, self.ports[number])
        return first << _COUNT_BITS | len(numbers)

    def prefetch(self) -> i64:
        total = self.inbox.prefetch()
        if 2 * self.inbox.count < self._port_count:  # most of its ports would be read in vain
            return total
        packets, ports, table, groups = self.inbox.packets, self._next_hops, self._table, self.ingress.groups
        total += self.event_queue.tournament.prefetch() + self.ingress.buffer.free + self._hash.seed
        for number in range(self._port_count):
            total += ports[number].prefetch() + ports[number].rate_code
        for number in range(self._port_count):
            total += ports[number].prefetch_slots()
        # A few packets for each port reach all the accounts and routes that the rest will need.
        for slot in range(min(self.inbox.count, 3 * self._port_count)):
            destination, port = switch_of(packets[slot].dst), packets[slot].ingress_key
            group = groups[port * PRIORITIES + priority_of(packets[slot].dscp)]
            total += i64(0) if group is None else group.held + group.peak_bytes
            if 0 <= destination < len(table):
                total += i64(table[destination])
            elif not ports[port].pending:  # a pause frame, which may resume that port
                total += ports[port].prefetch_packets()
        for number in range(self._port_count):
            if ports[number].pending:
                total += ports[number].prefetch_packets()
        return total

    def receive(self, packet: Packet, port_number: i64, now: i64) -> None:
        if packet.opcode == NOT_ROCE and isinstance(packet, PauseFrame):
            self.ports[port_number].flow_control.apply_pause(packet, now)
            return
        packet.ingress_key = port_number * PRIORITIES + self.dscp_map.priority(packet.dscp)
        egress = self._by_hash(packet) if self._is_plain_ecmp and self.first_rule is None else self._route(packet, now)
        if egress is not None and packet.ttl > 1:
            packet.ttl -= 1
            egress.enqueue(packet, now)
        elif (
            self.aggregation_node is not None
            and switch_of(packet.dst) == self.prefix
            and port_of(packet.dst) == SWITCH_ITSELF
        ):
            return_credit(self.ingress.credits, packet, now)
            self.aggregation_node.receive(packet, port_number, now)
        else:
            self.ports[port_number].drop(packet, NO_ROUTE if egress is None else TTL_EXPIRED, now)

    def _by_hash(self, packet: Packet) -> SwitchPort | None:
        """Does what `_route` would under plain ECMP, from the packed table."""
        destination = switch_of(packet.dst)
        if destination == self.prefix:
            return self._host_port(packet)
        if not 0 <= destination < len(self._table):
            return None
        entry = i64(self._table[destination])
        first, count = entry >> _COUNT_BITS, entry & (1 << _COUNT_BITS) - 1
        if count > 1:
            return self._next_hops[first + self._hash.of(packet) % count]
        return self._next_hops[first] if count else None

    def _route(self, packet: Packet, now: i64) -> SwitchPort | None:
        ports = None if self.first_rule is None else self._ports_by_rule(packet, True)
        by_rule = ports is not None
        if ports is None:
            destination = switch_of(packet.dst)
            if destination == self.prefix:
                return self._host_port(packet)
            if not 0 <= destination < len(self._table):
                return None
            ports = self.routes[destination]
        count: i64 = len(ports)
        if not count:
            return None
        if count == 1:
            egress = ports[0]
        elif self._users_choice is None:
            egress = self.balancer.choose(now, packet, ports)
        else:
            egress = self._ask_user(packet, ports, now)
        if self.latest_choices is not None and (count > 1 or by_rule):
            key = key_of(packet.dst, packet.dest_qp)
            if self.moved_flows is not None and self.latest_choices.get(key, egress) is not egress:
                self.moved_flows.add(key)
            self.latest_choices[key] = egress
        return egress

    def _ask_user(self, packet: Packet, ports: list[SwitchPort], now: i64) -> SwitchPort:
        choice: object = self._users_choice(
            self.balancer, now, packet, ports.copy()
        )  # so that it cannot damage the routes
        for port in ports:
            if port is choice:
                return port
        wrapper: Any = type(self.balancer).choose
        raise wrapper.refusal(choice, NOT_A_CANDIDATE)

    def candidates(self, probe: Packet, port_number: i64) -> list[SwitchPort]:
        """Returns the ports that a packet may take. It changes nothing in the switch."""
        probe.ingress_key = port_number * PRIORITIES + self.dscp_map.priority(probe.dscp)
        ports = self._ports_by_rule(probe, False)
        if ports is not None:
            return ports
        if switch_of(probe.dst) != self.prefix:
            return self.routes[switch_of(probe.dst)]
        port = self._host_port(probe)
        return [] if port is None else [port]

    def _ports_by_rule(self, packet: Packet, may_detour: bool) -> list[SwitchPort] | None:
        rule = self.first_rule
        while rule is not None:
            ports = rule.ports_for(packet, may_detour)
            if ports is not None:
                return ports
            rule = rule.next
        return None

    def _host_port(self, packet: Packet) -> SwitchPort | None:
        port = port_of(packet.dst)
        return self._next_hops[port] if 0 <= port < self._port_count else None
