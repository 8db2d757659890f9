"""The connections over which one host reads from another. As for WRITEs, the data goes from `near` to `far`."""

from collections.abc import Callable, Sequence

from fabric.cluster.base_network import Ports
from fabric.cluster.cluster import Path
from fabric.network.connection_group import ConnectionGroup
from fabric.network.connections import Connection, Connector, Numbers
from fabric.network.stalls import held_back_by
from fabric.nic.queue_pair import QueuePair
from fabric.server.host_memory import CopyEngine
from protocols.wire.message import Message


class ReadGroup(ConnectionGroup):
    """Its channel takes READs at the far ends. With `outward`, an answer is first copied out of the source's GPU."""

    reads = True

    def __init__(
        self,
        connector: Connector,
        traffic: str,
        src: str,
        dst: str,
        dscp: int,
        size: int,
        path: Path,
        outward: CopyEngine | None,
        reserved: Sequence[tuple[Ports, Numbers]],
    ) -> None:
        self._outward = outward
        super().__init__(connector, traffic, src, dst, dscp, size=size, path=path, reserved=reserved)

    def close_at(self, now: int) -> None:
        """The source learns out of band that the reader is done, so it stops its controller a little later."""
        super().close_at(now)
        self.network.clock.schedule_global(now, self._close_targets)

    def _close_targets(self, now: int) -> None:
        for connection in self.connections:
            connection.near.close()

    def _attach(self, connection: Connection) -> None:
        super()._attach(connection)
        connection.near.listen(self._answerer(connection.near), keep_data=False)

    def _answerer(self, target: QueuePair) -> Callable[[Message, int], None]:
        outward = self._outward
        if outward is None:
            return target.post
        return lambda request, now: outward.receive(target.post, request, now)

    def _give_up(self, connection: Connection, problem: str, time: int) -> None:
        """The reader sees only silence, so this adds what the source knows."""
        reason = held_back_by(connection.near)
        problem = f"{problem.partition(';')[0]}; at {self.src}, {reason}" if reason else problem
        super()._give_up(connection, problem, time)

    def _take_down(self, connection: Connection, now: int) -> list[Message]:
        self._destroy(connection)
        return connection.far.send_queue.take_all()
