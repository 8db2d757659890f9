"""The send queue and the receive queue of a connection, which turn messages into packets and back.

Every transport uses them. Packets are numbered from zero without bound, and only the PSN on the wire wraps.
"""

from typing import final

from mypy_extensions import i64

from protocols.wire.message import NO_IMMEDIATE, Message
from protocols.wire.opcodes import (
    LAST_DATA_OPCODE,
    READ,
    SEND,
    WRITE,
    data_opcode,
    ends_message,
    has_immediate,
    has_reth,
    starts_message,
)
from protocols.wire.packet import PSN_MASK, Packet


class SendQueue:
    """Holds each posted message until all its packets are acknowledged."""

    def __init__(self, mtu: i64, first_psn: i64) -> None:
        self.mtu = mtu
        self.first_psn = first_psn
        self.oldest: Message | None = None
        self.newest: Message | None = None
        # Counts of packets: acked <= sent <= posted.
        self.acked: i64 = 0
        self.sent: i64 = 0
        self.posted: i64 = 0
        self.acked_bytes: i64 = 0
        self.posted_bytes: i64 = 0
        self.retransmits: i64 = 0

    def post(self, message: Message) -> None:
        message.first_packet, message.first_byte = self.posted, self.posted_bytes
        self.posted += (message.size + self.mtu - 1) // self.mtu if message.size else i64(1)
        self.posted_bytes += message.size
        message.end_packet = self.posted
        newest = self.newest
        if newest is None:
            self.oldest = message
        else:
            newest.next = message
        self.newest = message

    @final
    def message_holding(self, number: i64) -> Message | None:
        message = self.oldest
        while message is not None and message.end_packet <= number:
            message = message.next
        return message

    @final
    def packet(self, number: i64) -> Packet:
        """Returns a new data packet with that number. Asking for it again counts as a retransmission."""
        message = self.message_holding(number)
        if message is None or not self.acked <= number <= self.sent:
            raise ValueError(
                f"packet {number} cannot be sent: {self.posted} are posted, {self.sent} sent, {self.acked} acknowledged"
            )
        return self.segment(message, number)

    @final
    def segment(self, message: Message, number: i64) -> Packet:
        offset = (number - message.first_packet) * self.mtu
        last = number + 1 == message.end_packet
        opcode = data_opcode(message.operation, offset == 0, last, message.immediate != NO_IMMEDIATE)
        packet = Packet(opcode)
        packet.psn = (self.first_psn + number) & PSN_MASK
        packet.payload_bytes = message.size - offset if last else self.mtu
        if message.data:
            packet.payload = message.part(offset, packet.payload_bytes)
        if has_reth(opcode):
            packet.address = message.address
            packet.message_bytes = message.size
        if has_immediate(opcode):
            packet.immediate = message.immediate
        if number < self.sent:
            self.retransmits += 1
        else:
            self.sent = number + 1
        return packet

    @final
    def acknowledge(self, count: i64) -> None:
        """Notes that the first `count` packets have arrived. A count that is already known is ignored."""
        if count > self.sent:
            raise ValueError(f"{count} packets cannot be acknowledged, since only {self.sent} were sent")
        if count <= self.acked:
            return
        self.acked = count
        message = self.message_holding(count)
        if message is None:
            self.acked_bytes = self.posted_bytes
        else:
            self.acked_bytes = message.first_byte + (count - message.first_packet) * self.mtu

    @final
    def pop_acknowledged(self) -> Message | None:
        message = self.oldest
        if message is None or message.end_packet > self.acked:
            return None
        self.oldest = message.next
        if message.next is None:
            self.newest = None
        message.next = None
        return message

    @final
    def take_all(self) -> list[Message]:
        """Removes and returns the unacknowledged messages, when the connection is given up."""
        messages = []
        while (message := self.oldest) is not None:
            self.oldest, message.next = message.next, None
            messages.append(message)
        self.newest = None
        return messages


class ReceiveQueue:
    """Joins data packets into messages."""

    def __init__(self) -> None:
        self.keeps_data = False
        self.accepted: i64 = 0  # packets
        self.messages: i64 = 0
        self.received_bytes: i64 = 0
        self.completed: list[Message] = []  # until the NIC takes them
        self._address: i64 = 0
        self._size: i64 = 0
        self._pieces: list[bytes] = []

    def accept(self, packet: Packet) -> None:
        """Takes the next data packet. Each packet must be given once, and in order."""
        if packet.trimmed:
            raise ValueError("a trimmed packet has lost its payload, so it cannot be accepted; ask for it again")
        if starts_message(packet.opcode):
            self._address = packet.address
            self._size = 0
        self.accepted += 1
        self._size += packet.payload_bytes
        self.received_bytes += packet.payload_bytes
        if self.keeps_data:
            self._pieces.append(packet.payload)
        if ends_message(packet.opcode):
            self.messages += 1
            operation = WRITE if packet.opcode >= WRITE else SEND
            immediate = packet.immediate if has_immediate(packet.opcode) else NO_IMMEDIATE
            self.completed.append(Message(operation, self._size, b"".join(self._pieces), self._address, immediate))
            self._pieces.clear()
            self._size = 0

    @final
    def accept_response(self, response: Packet, address: i64, is_last: bool) -> None:
        """Takes the next response to a READ of that address."""
        self.accepted += 1
        self._size += response.payload_bytes
        self.received_bytes += response.payload_bytes
        if self.keeps_data:
            self._pieces.append(response.payload)
        if is_last:
            self.messages += 1
            self.completed.append(Message(READ, self._size, b"".join(self._pieces), address))
            self._pieces.clear()
            self._size = 0

    @final
    def forget_partial_message(self, mtu: i64) -> i64:
        """Discards the message that is partly here, and returns how many of its packets had come."""
        self.received_bytes -= self._size
        return self._size // mtu


@final
class CheckedReceiveQueue(ReceiveQueue):
    """A receive queue that refuses a packet out of its turn, for transports that keep no PSNs of their own."""

    def __init__(self, first_psn: i64) -> None:
        super().__init__()
        self.first_psn = first_psn

    def accept(self, packet: Packet) -> None:
        if packet.opcode > LAST_DATA_OPCODE:
            raise ValueError("only a data packet can be accepted")
        if packet.psn != (self.first_psn + self.accepted) & PSN_MASK:
            number = (packet.psn - self.first_psn) & PSN_MASK
            raise ValueError(f"packet {number} cannot be accepted, since packet {self.accepted} is next")
        super().accept(packet)
