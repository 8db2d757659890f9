"""Finds queues that wait for each other in a circle.

It starts from all switch queues that have long been paused, and sets aside each one whose pause would end if all
queues outside the set drained. What remains can never move.
"""

from collections import Counter
from collections.abc import Iterator

from fabric.engine.clock import GLOBAL_DELAY
from fabric.engine.event_queue import Timer
from fabric.network.network import Network
from protocols.units import US
from protocols.wire.packet import PRIORITIES
from topologies.layout import LinkEnd

DETECTION_TIME = 500 * US

QueueId = tuple[LinkEnd, int]  # a port and a priority


class DeadlockDetector:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._timer = Timer(network.clock.globals, self._look)

    def look_soon(self, now: int) -> None:
        self._timer.schedule_by(now + GLOBAL_DELAY)

    def _look(self, now: int) -> None:
        network = self.network
        cycle = self._cycle(now)
        if not cycle:
            return
        ports = ", ".join(f"{end.node} port {end.port} (to {end.peer}, priority {n})" for end, n in cycle)
        where = " ".join(end.node for end, _ in cycle)
        if not any(each[1:3] == ("deadlock", where) and each.time > now - DETECTION_TIME for each in network.log):
            network.record(now, "deadlock", where, ports)
        if not network.settings.watchdog.enabled and not network.finished:
            kind = "credit" if network.settings.layer.has_credits else "PFC"
            remedy = "set watchdog.enabled = true, or use routes without a cycle"
            network.clock.fail(now, f"{kind} deadlock: each of these waits for the next: {ports}; {remedy}")

    def _cycle(self, now: int) -> list[QueueId]:
        stuck = {queue: self._bytes_by_ingress(queue) for queue in self._long_paused(now)}
        while True:
            at_switch: dict[str, list[QueueId]] = {}
            for queue in stuck:
                at_switch.setdefault(queue[0].node, []).append(queue)
            held_at = {name: sum((stuck[queue] for queue in own), Counter[int]()) for name, own in at_switch.items()}
            free = [queue for queue in stuck if not self._stays_paused(queue, held_at.get(queue[0].peer))]
            if not free:
                break
            for queue in free:
                del stuck[queue]
        path = list(stuck)[:1]
        while path and path[-1] not in path[:-1]:
            key = _ingress_key(path[-1])
            path.append(max(at_switch[path[-1][0].peer], key=lambda queue: stuck[queue][key]))
        return path[path.index(path[-1]) : -1] if path else []

    def _long_paused(self, now: int) -> Iterator[QueueId]:
        for name, switch in self.network.switches.items():
            for port in switch.ports:
                end = self.network.layout.ends[name][port.number]
                for priority, since in port.changed_at.items() if end.peer in self.network.switches else ():
                    if (port.paused_priorities & port.backlog) >> priority & 1 and now - since >= DETECTION_TIME:
                        yield end, priority

    def _bytes_by_ingress(self, queue: QueueId) -> Counter[int]:
        end, priority = queue
        port = self.network.switches[end.node].ports[end.port]
        held: Counter[int] = Counter()
        for packet in port.queue(priority).packets():
            held[packet.ingress_key] += port.flow_control.occupancy(packet.frame_bytes)
        return held

    def _stays_paused(self, queue: QueueId, stuck_at_peer: Counter[int] | None) -> bool:
        end, key = queue[0], _ingress_key(queue)
        if stuck_at_peer is None or not stuck_at_peer[key]:
            return False
        peer = self.network.switches[end.peer]
        if peer.ports[end.peer_port].flow_control.is_exhausted_by(stuck_at_peer[key]):
            return True
        if (group := peer.ingress.groups[key]) is None:
            return False
        # Only a departure ends a pause, however far the threshold has risen.
        if group.pausing and stuck_at_peer[key] == group.held + group.in_headroom:
            return True
        freed = sum(port.queue_bytes for port in peer.ports) - stuck_at_peer.total()
        return peer.ingress.buffer.stays_paused(group, stuck_at_peer[key], freed)


def _ingress_key(queue: QueueId) -> int:
    return queue[0].peer_port * PRIORITIES + queue[1]
