"""Our NIC as the server of perftest's `ib_read_bw`, which it then reads back.

Over TCP, the client sends each message and waits for the server's of the same form. An echo so agrees on the version
and the sizes, and only the description of the queue pair must be our own. Each of the client's READs gets new random
bytes. Before the client may close, our NIC reads its buffer, which must hold the last of them.
"""

import socket
from ipaddress import IPv4Address
from threading import Event

from experiments.running.live.session import Session
from experiments.tools.rdma.guest import TIMEOUT_SECONDS, Guest, GuestError
from experiments.tools.rdma.pingpong import DSCP, PORT, RETRIES, timeout_on
from fabric.backends.namespaces import inside
from fabric.network.connections import Connector
from fabric.nic.queue_pair import QueuePair
from protocols.rc.read_endpoints import Reader
from protocols.wire.codec import IPV4_AS_GID
from protocols.wire.message import Message
from protocols.wire.opcodes import READ

# A queue pair is described as "LID:READS:QPN:PSN:RKEY:ADDRESS:", the GID's 16 bytes, and "SRQ:", all in hexadecimal.
_FIELDS = 24
_QPN, _PSN, _RKEY, _ADDRESS, _GID = 2, 3, 4, 5, slice(6, 22)


class ReadBwServer:
    def __init__(self, session: Session, host: str, client: Guest, size: int, reads: int) -> None:
        self.session, self.client, self.size, self.reads = session, client, size, reads
        self.served = self.read_back = self.intact = 0
        self._host = host
        self._random = session.network.random("read_bw")
        self._latest = b""
        self._ended = Event()
        self.target, self.reader = session.driver.call(self._open)

    def _open(self) -> tuple[QueuePair, QueuePair]:
        network, far = self.session.network, self.client.end
        near = next(near for near, other in network.layout.port_pairs(self._host, self.client.host) if other == far)
        connector = Connector(network)
        serving = connector.join("ib_read_bw", near, far, DSCP, reads=True)
        reading = connector.join("ib_read_bw", far, near, DSCP, reads=True)
        for queue_pair in (serving.far, reading.near):
            queue_pair.destroy()  # the guest has the real one
        serving.near.listen(self._answer, keep_data=False)
        reading.far.listen(self._on_data, keep_data=True)
        reading.far.on_failure = lambda *_: self._ended.set()
        return serving.near, reading.far

    def run(self, command: str) -> str:
        """Runs the client's command against our address, and returns its output."""
        address = str(IPv4Address(self.target.port.address))
        try:
            with inside(self.session.net[self._host].pid):
                listener = socket.create_server((address, PORT))
            with listener:
                listener.settimeout(TIMEOUT_SECONDS)
                self.client.start(f"{command} {address}")
                link, _ = listener.accept()
            with link:
                link.settimeout(TIMEOUT_SECONDS)
                while message := link.recv(4096):
                    link.sendall(self._reply_to(message))
                    if message.startswith(b"done"):
                        break
        except (OSError, ValueError) as error:
            raise GuestError(f"{self._host} could not agree on a connection with ib_read_bw: {error}") from None
        return self.client.finish()

    def _reply_to(self, message: bytes) -> bytes:
        fields = message.split(b":")
        if len(fields) != _FIELDS:
            return message
        number, psn, rkey, address = (int(fields[place], 16) for place in (_QPN, _PSN, _RKEY, _ADDRESS))
        ours, call = self.target, self.session.driver.call
        if not self.served:
            call(lambda: self._connect(number, psn))
        elif not self._ended.is_set():
            # The client describes the second half of its buffer, and reads into the first.
            call(lambda: self._read_back(rkey, address - self.size))
            self._ended.wait(TIMEOUT_SECONDS)
            self._ended.set()
        fields[_QPN], fields[_PSN] = b"%06x" % ours.number, b"%06x" % self.reader.send_queue.first_psn
        fields[_GID] = [b"%02x" % byte for byte in IPV4_AS_GID + IPv4Address(ours.port.address).packed]
        return b":".join(fields)

    def _connect(self, number: int, psn: int) -> None:
        self.target.peer_number = self.reader.peer_number = number
        self.target.send_queue.first_psn = psn

    def _answer(self, request: Message, now: int) -> None:
        self.served += 1
        self._latest = self._random.randbytes(request.size)
        self.target.post(Message(READ, request.size, self._latest), now)

    def _read_back(self, rkey: int, address: int) -> None:
        # The guest knows one queue pair of ours, and each of the model's either serves READs or issues them.
        self.target.close()
        self.session.network.nics[self._host].set_queue_pair(self.target.number, self.reader)
        reader = self.reader.endpoint
        assert isinstance(reader, Reader)
        reader.requester.rkey, reader.timeout, reader.retries = rkey, timeout_on(self.session), RETRIES
        self.reader.post(Message(READ, self.size, address=address), self.session.network.clock.now)

    def _on_data(self, message: Message, now: int) -> None:
        self.read_back += 1
        self.intact += message.data == self._latest
        if self.read_back < self.reads:
            self.reader.post(Message(READ, self.size, address=message.address), now)
        else:
            self._ended.set()
