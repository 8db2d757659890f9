"""The state of the ports in use and of the watched queue pairs at one time."""

import math
from numbers import Real
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from fabric.link.port import Port
from fabric.nic.queue_pair import QueuePair
from fabric.switch.port import SwitchPort
from protocols.cc.base import Controller

_PORT_FIELDS: Final = (
    "queue_bytes",
    "wire_bytes",
    "busy_time",
    "paused_time",
    "ever_paused",
    "marks",
    "trims",
    "drops",
)


class PlottedVariableError(Exception):
    pass


@final
class Sample:
    def __init__(self, time: int, ports: list[Port], senders: list[QueuePair], variables: list[str]) -> None:
        self.time = time
        # Ports are given by their place in `ports`.
        self.priority_paused_time: dict[tuple[int, int], int] = {}
        self.by_priority: dict[tuple[int, int], tuple[int, int]] = {}
        width: i64 = len(_PORT_FIELDS)
        values = vec[i64]([0] * (width * len(ports)))
        row: i64 = 0
        for place, port in enumerate(ports):  # in one pass, since each port has to be fetched from memory
            values[row] = port.queue_bytes
            values[row + 1] = port.wire_bytes()
            values[row + 2] = port.busy_time
            values[row + 3] = port.paused_time(time)
            values[row + 4] = port.ever_stopped
            if isinstance(port, SwitchPort):
                values[row + 5] = port.ecn_marks
                values[row + 6] = port.trims
                values[row + 7] = port.drops
            row += width
            if port.classes is not None and port.tx_frames:
                for priority, sent in port.by_priority().items():
                    queued = port.queues[priority].bytes if priority in port.queues else 0
                    self.by_priority[place, priority] = queued, sent.bytes + sent.frames * port.framing.gap
            if port.ever_stopped & port.ever_stopped - 1:  # several priorities
                for priority in port.changed_at:
                    self.priority_paused_time[place, priority] = port.priority_paused_time(priority, time)
        self._values = values
        self.sent_bytes: list[int] = [sender.tx_bytes for sender in senders]
        self.allowed_rate = [sender.endpoint._controller.rate for sender in senders]
        self.window = [sender.endpoint._window() for sender in senders]
        # None before the queue pair's first message and after its last.
        self.variables = [_read(sender.endpoint._controller, variables) for sender in senders]

    def of_all_ports(self, field: str, numbers: list[int], ports: int) -> list[int]:
        """Returns one field for all of a fabric's ports, given the number that each port in use has among them."""
        column: i64 = _PORT_FIELDS.index(field)
        width: i64 = len(_PORT_FIELDS)
        values = [0] * ports
        for place in range(len(self._values) // width):
            values[numbers[place]] = self._values[place * width + column]
        return values

    def where_not_zero(self, field: str, numbers: list[int]) -> dict[int, int]:
        """Returns one field by the port's number, for the ports at which it is not zero."""
        column: i64 = _PORT_FIELDS.index(field)
        width: i64 = len(_PORT_FIELDS)
        found: list[tuple[int, int]] = []
        for place in range(len(self._values) // width):
            if value := self._values[place * width + column]:
                found.append((numbers[place], int(value)))
        return dict(sorted(found))


def _read(controller: Controller, variables: list[str]) -> list[float] | None:
    if not controller._running:
        return None
    values = []
    for name in variables:
        value = getattr(controller, name, None) if name in controller.plotted else math.nan  # another entry's
        if not isinstance(value, Real):
            raise PlottedVariableError(f'"{name}" is in `plotted`, so start() must set it to a number; it is {value!r}')
        values.append(float(value))
    return values
