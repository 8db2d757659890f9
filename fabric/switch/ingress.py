"""A switch's ingress side: admission to the shared buffer, and the pauses that protect it."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from fabric.engine.event_queue import Timer
from fabric.link.port import FlowControl, Port
from protocols.link.buffer import Account, SharedBuffer
from protocols.link.pfc import pause_time
from protocols.wire.opcodes import ACKNOWLEDGE
from protocols.wire.packet import CNP_DSCP, CNP_PRIORITY, PRIORITIES, Packet


@final
class PriorityGroup(Account):
    """One lossless priority of one port. XOFF is repeated halfway through its quanta, until XON."""

    def __init__(self, port: Port, priority: int, limits: Account, quanta: int) -> None:
        super().__init__(limits.headroom, limits.alpha, limits.xoff, limits.xon_offset, limits.reserve)
        self.pausing = False
        self.port = port
        self.priority = priority
        self.quanta = quanta
        self._refresh = Timer(port.event_queue, self.pause)

    def pause(self, now: int) -> None:
        self.pausing = True
        self._refresh.schedule(now + pause_time(self.quanta, self.port.pause_rate) // 2)
        self.port.flow_control.send_pause(self.priority, self.quanta, now)

    def resume(self, now: i64) -> None:
        self.pausing = False
        self._refresh.cancel()
        self.port.flow_control.send_pause(self.priority, 0, now)


@final
class Ingress:
    def __init__(self, buffer: SharedBuffer, replies_obey_pauses: bool) -> None:
        self.buffer: Final = buffer
        self.replies_obey_pauses = replies_obey_pauses
        self.groups = vec[PriorityGroup | None]()  # by port and priority; None where lossy
        self.credits: list[FlowControl] = []  # by port, where links have credits

    def add_port(self, port: Port, lossless: dict[int, Account], quanta: int) -> None:
        """Opens the accounts of a port. Ports must be added in the order of their numbers."""
        for priority in range(PRIORITIES):
            limits = lossless.get(priority)
            group = None if limits is None else PriorityGroup(port, priority, limits, quanta)
            self.groups = append(self.groups, group)

    def close_accounts(self) -> None:
        self.groups = vec[PriorityGroup | None]()

    def account(self, ingress_key: i64) -> Account | None:
        return self.groups[ingress_key]

    def admit(self, packet: Packet, now: i64) -> bool:
        group = self.groups[packet.ingress_key]
        if group is None:
            is_control = packet.dscp == CNP_DSCP or packet.ingress_key % PRIORITIES == CNP_PRIORITY
            return self.buffer.admit_lossy(packet.frame_bytes, is_control)
        admitted = self.buffer.admit(group, packet.frame_bytes)
        if not admitted and not self.replies_obey_pauses and packet.opcode >= ACKNOWLEDGE:
            # No headroom is enough for ACKs that a pause does not stop.
            admitted = self.buffer.admit_over_threshold(group, packet.frame_bytes)
        # Only a departure ends a pause, so an account that holds nothing must not begin one.
        if not group.pausing and (self.buffer.must_pause(group) or (not admitted and group.held)):
            group.pause(now)
        return admitted

    def release(self, ingress_key: i64, size: i64, now: i64) -> None:
        group = self.groups[ingress_key]
        if group is None:
            self.buffer.release_lossy(size)
            return
        self.buffer.release(group, size)
        if group.pausing and self.buffer.may_resume(group):
            group.resume(now)
