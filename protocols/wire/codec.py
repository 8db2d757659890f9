"""The fast codec: packets to and from Ethernet frames, without the FCS.

The Scapy layers in `protocols.layers` are the readable reference; tests hold the two to the same bytes.
"""

from struct import Struct
from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u32_le, write_u16_be, write_u32_be, write_u32_le
from mypy_extensions import i64

from protocols.wire import uet_codec
from protocols.wire.frame_errors import BadIcrcError, FrameError, TruncatedFrameError
from protocols.wire.framing import ROCE_V1_HEADER_BYTES
from protocols.wire.icrc import ETHERNET_BYTES, IPV4, ROCE_V1, icrc_before
from protocols.wire.opcodes import ACKNOWLEDGE, CNP, extension_bytes, has_aeth, has_immediate, has_reth
from protocols.wire.packet import (
    HEADER_BYTES,
    HEADER_WORDS_MASK,
    PRIORITIES,
    PSN_MASK,
    ROCE_PORT,
    TRIMMED_FLAG,
    Packet,
    PauseFrame,
    frame_bytes,
)
from protocols.wire.telemetry import COUNT_MASK, HOP_BYTES, MAX_HOPS, TELEMETRY_BYTES, TELEMETRY_FLAG, Stamp
from protocols.wire.uet_packet import UET_PORT, UetPacket

NEXT_HEADER_BTH: Final = 0x1B
IPV4_AS_GID: Final = bytes(10) + b"\xff\xff"
PFC_DESTINATION: Final = bytes.fromhex("0180c2000001")
PFC_TYPE_AND_OPCODE: Final = bytes.fromhex("88080101")
PFC_BYTES: Final = 34  # without the pad
MIN_ENCODED_BYTES: Final = 60

_PFC: Final = Struct("!H8H")
_PFC_WORD: Final = 0x88080101
_IP: Final = 14  # where each header begins
_UDP_HEADER: Final = 34
_HEADERS_END: Final = 42
_HEADERS_V1: Final = Struct("!6s6sH IHBB 12sI 12sI")  # Ethernet, GRH
_HEADERS_V1_END: Final = 54
_BTH_BYTES: Final = 12
_RETH: Final = Struct("!qII")
_HOP: Final = Struct("!IIH")
_DONT_FRAGMENT: Final = 0x4000
_UDP: Final = 17


def encode(packet: Packet, macs: bytes) -> bytes:
    """Returns a RoCEv2, UET or PFC frame. `macs` is the link's destination address followed by its source address."""
    if isinstance(packet, PauseFrame):
        return _encode_pause(packet, macs)
    if isinstance(packet, UetPacket):
        return _encode_uet(packet, macs)
    size = _transport_bytes(packet)
    frame = _headers(packet, macs, ROCE_PORT, 32 + size, 12 + size)
    _write_transport(frame, packet)
    while len(frame) < MIN_ENCODED_BYTES:
        frame.append(0)
    return frame.getvalue()


def _write_16(frame: BytesWriter, value: i64) -> None:
    write_u16_be(frame, int(value))  # a cast would cut a value that does not fit, and this raises ValueError


def _write_32(frame: BytesWriter, value: i64) -> None:
    write_u32_be(frame, int(value))


def _read_16(frame: bytes, at: i64) -> i64:
    return i64(read_u16_be(frame, at))


def _read_32(frame: bytes, at: i64) -> i64:
    return i64(read_u32_be(frame, at))


def _headers(packet: Packet, macs: bytes, dst_port: i64, ip_length: i64, udp_length: i64) -> BytesWriter:
    """Begins a frame with its Ethernet, IPv4 and UDP headers."""
    tos: i64 = packet.dscp << 2 | packet.ecn
    frame = BytesWriter()
    frame.write(macs)
    _write_16(frame, IPV4)
    frame.append(0x45)  # version 4, with no options
    frame.append(tos)
    _write_16(frame, ip_length)
    _write_32(frame, _DONT_FRAGMENT)  # after an identification of zero
    frame.append(packet.ttl)
    frame.append(_UDP)
    _write_16(frame, _ip_checksum(packet, tos, ip_length))
    _write_32(frame, packet.src)
    _write_32(frame, packet.dst)
    _write_16(frame, packet.src_port)
    _write_16(frame, dst_port)
    _write_16(frame, udp_length)
    _write_16(frame, 0)  # no checksum
    return frame


def _encode_uet(packet: UetPacket, macs: bytes) -> bytes:
    body = uet_codec.encode_body(packet)
    udp_length: i64 = 12 + len(body)
    if packet.trimmed:
        end: i64 = uet_codec.TRIMMED_END
        return (_headers(packet, macs, UET_PORT, end - ETHERNET_BYTES, udp_length).getvalue() + body)[:end]
    frame = _headers(packet, macs, UET_PORT, 20 + udp_length, udp_length).getvalue() + body
    return frame + uet_codec.crc(frame[uet_codec.CRC_FROM :])


def encode_v1(packet: Packet, macs: bytes) -> bytes:
    """Returns a RoCEv1 frame. It is bridged, so it has the endpoints' Ethernet addresses and a fixed hop limit."""
    if isinstance(packet, PauseFrame):
        return _encode_pause(packet, macs)
    headers = _HEADERS_V1.pack(
        endpoint_mac(packet.dst), endpoint_mac(packet.src), ROCE_V1,
        6 << 28 | packet.dscp << 22, _transport_bytes(packet) + 4, NEXT_HEADER_BTH, 64,
        IPV4_AS_GID, packet.src, IPV4_AS_GID, packet.dst,
    )  # fmt: skip
    frame = BytesWriter()
    frame.write(headers)
    _write_transport(frame, packet)
    return frame.getvalue()


def endpoint_mac(address: int) -> bytes:
    return b"\x02\xff" + address.to_bytes(4, "big")


def _transport_bytes(packet: Packet) -> i64:
    """Returns the length from the BTH to the end of the pad."""
    size: i64 = _BTH_BYTES + extension_bytes(packet.opcode) + len(packet.header) + (packet.payload_bytes + 3 & ~3)
    return size if packet.telemetry is None else size + TELEMETRY_BYTES


def _write_transport(frame: BytesWriter, packet: Packet) -> None:
    """Adds all from the BTH to the ICRC."""
    pad: i64 = -packet.payload_bytes & 3
    frame.append(packet.opcode)
    frame.append(pad << 4)
    _write_16(frame, 0xFFFF)  # the default partition
    _write_32(frame, packet.dest_qp | i64(packet.becn) << 30)
    _write_32(frame, packet.psn | reserved_bits(packet) << 24 | i64(packet.ack_request) << 31)
    _write_extensions(frame, packet)
    if packet.telemetry is not None:
        frame.write(_encode_telemetry(packet.telemetry))
    frame.write(packet.header)
    frame.write(packet.payload)
    if zeros := pad if packet.payload else packet.payload_bytes + pad:
        frame.write(bytes(zeros))
    write_u32_le(frame, int(icrc_before(frame.getvalue(), len(frame))))


def reserved_bits(packet: Packet) -> i64:
    """Returns the BTH's seven reserved bits, which announce what we add to RoCE."""
    bits: i64 = len(packet.header) >> 2
    return bits | (0 if packet.telemetry is None else TELEMETRY_FLAG) | (TRIMMED_FLAG if packet.trimmed else 0)


def _ip_checksum(packet: Packet, tos: i64, ip_length: i64) -> i64:
    total: i64 = 0x4500 + tos + ip_length + _DONT_FRAGMENT + (packet.ttl << 8) + _UDP
    total += packet.src + packet.dst
    while total > 0xFFFF:
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF


def _write_extensions(frame: BytesWriter, packet: Packet) -> None:
    if has_aeth(packet.opcode):
        _write_32(frame, i64(packet.syndrome) << 24 | packet.msn)
    elif packet.opcode == CNP:
        frame.write(bytes(16))
    elif has_reth(packet.opcode):
        frame.write(_RETH.pack(packet.address, packet.rkey, packet.message_bytes))
    if has_immediate(packet.opcode):
        _write_32(frame, packet.immediate)


def _encode_telemetry(stamps: list[Stamp]) -> bytes:
    hops = [
        _HOP.pack(stamp.time << 8 | stamp.sent >> 12, (stamp.sent & 0xFFF) << 20 | stamp.queue, stamp.rate)
        for stamp in stamps
    ]
    return (bytes([0, len(stamps)]) + b"".join(hops)).ljust(TELEMETRY_BYTES, b"\0")


def _encode_pause(pause: PauseFrame, macs: bytes) -> bytes:
    enabled = sum(1 << priority for priority in pause.quanta)
    timers = [pause.quanta.get(priority, 0) for priority in range(PRIORITIES)]
    frame = PFC_DESTINATION + macs[6:] + PFC_TYPE_AND_OPCODE + _PFC.pack(enabled, *timers)
    return frame.ljust(MIN_ENCODED_BYTES, b"\0")


def decode_pause(frame: bytes) -> PauseFrame:
    enabled, *timers = _PFC.unpack_from(frame, 16)
    return PauseFrame({n: timers[n] for n in range(PRIORITIES) if enabled >> n & 1})


def decode(frame: bytes) -> Packet:
    return _decode(frame, True)


def decode_in_switch(frame: bytes) -> Packet:
    """Decodes a frame without checking its ICRC, which only the NIC at the end of its way does."""
    return _decode(frame, False)


def _decode(frame: bytes, checks_icrc: bool) -> Packet:
    if len(frame) < _HEADERS_END + _BTH_BYTES + 4:
        raise TruncatedFrameError(f"a frame of {len(frame)} bytes is too short")
    if _read_32(frame, 12) == _PFC_WORD:
        return decode_pause(frame)
    ethertype, dst_port = _read_16(frame, 12), _read_16(frame, _UDP_HEADER + 2)
    if ethertype == ROCE_V1:
        return _decode_v1(frame, checks_icrc)
    is_udp = ethertype == IPV4 and frame[_IP] == 0x45 and frame[_IP + 9] == _UDP
    if not is_udp or (dst_port != ROCE_PORT and dst_port != UET_PORT):
        raise FrameError("neither RoCE or UET over IPv4, nor PFC")
    ip_end = _IP + _read_16(frame, _IP + 2)
    if dst_port == ROCE_PORT:
        packet = _decode_transport(frame, _HEADERS_END, ip_end - 4, HEADER_BYTES, checks_icrc)
    else:
        packet = uet_codec.decode_body(frame, ip_end, _UDP_HEADER + _read_16(frame, _UDP_HEADER + 4))
    tos: i64 = frame[_IP + 1]
    packet.dscp = tos >> 2
    packet.ecn = tos & 3
    packet.ttl = frame[_IP + 8]
    packet.src = _read_32(frame, _IP + 12)
    packet.dst = _read_32(frame, _IP + 16)
    packet.src_port = _read_16(frame, _UDP_HEADER)
    return packet


def _decode_v1(frame: bytes, checks_icrc: bool) -> Packet:
    if len(frame) < _HEADERS_V1_END + _BTH_BYTES + 4:
        raise TruncatedFrameError("the frame is shorter than its headers say")
    _, _, _, class_word, length, _, _, _, src, _, dst = _HEADERS_V1.unpack_from(frame)
    icrc_at: i64 = _HEADERS_V1_END + length - 4
    packet = _decode_transport(frame, _HEADERS_V1_END, icrc_at, ROCE_V1_HEADER_BYTES, checks_icrc)
    packet.src, packet.dst, packet.dscp = src, dst, class_word >> 22 & 63
    return packet


def _decode_transport(frame: bytes, bth_at: i64, icrc_at: i64, header_bytes: i64, checks_icrc: bool) -> Packet:
    packet = Packet(frame[bth_at])
    pad: i64 = frame[bth_at + 1] >> 4 & 3
    qp_word, psn_word = _read_32(frame, bth_at + 4), _read_32(frame, bth_at + 8)
    extensions_end: i64 = bth_at + _BTH_BYTES + extension_bytes(packet.opcode)
    telemetry_bytes: i64 = TELEMETRY_BYTES if psn_word >> 24 & TELEMETRY_FLAG else 0
    own_header: i64 = 4 * (psn_word >> 24 & HEADER_WORDS_MASK)
    start, end = extensions_end + telemetry_bytes + own_header, icrc_at - pad
    check_frame(frame, packet.opcode, icrc_at, end - start, checks_icrc)
    packet.dest_qp = qp_word & PSN_MASK
    packet.becn = qp_word >> 30 & 1 == 1
    packet.psn = psn_word & PSN_MASK
    packet.ack_request = psn_word >> 31 == 1
    packet.trimmed = psn_word >> 24 & TRIMMED_FLAG != 0
    _decode_extensions(packet, frame, bth_at + _BTH_BYTES, extensions_end)
    if telemetry_bytes:
        packet.telemetry = _decode_telemetry(frame, extensions_end)
    if own_header:
        packet.header = frame[start - own_header : start]
    packet.payload = frame[start:end]
    packet.payload_bytes = end - start
    packet.frame_bytes = frame_bytes(packet.opcode, packet.payload_bytes, start - extensions_end, header_bytes)
    return packet


def check_frame(frame: bytes, opcode: i64, icrc_at: i64, payload_bytes: i64, checks_icrc: bool = True) -> None:
    """Raises FrameError unless a RoCE frame is whole, intact and of a kind that the model knows."""
    if opcode > ACKNOWLEDGE and opcode != CNP:
        raise FrameError(f"opcode {opcode:#04x} is not supported")
    if payload_bytes < 0 or icrc_at + 4 > len(frame):
        raise TruncatedFrameError("the frame is shorter than its headers say")
    if checks_icrc and icrc_before(frame, icrc_at) != i64(read_u32_le(frame, icrc_at)):
        raise BadIcrcError("bad ICRC")


def _decode_extensions(packet: Packet, frame: bytes, start: i64, end: i64) -> None:
    if has_aeth(packet.opcode):
        packet.syndrome = frame[start]
        packet.msn = _read_32(frame, start) & PSN_MASK
    if has_reth(packet.opcode):
        packet.address, packet.rkey, packet.message_bytes = _RETH.unpack_from(frame, start)
    if has_immediate(packet.opcode):
        packet.immediate = _read_32(frame, end - 4)


def _decode_telemetry(frame: bytes, start: i64) -> list[Stamp]:
    stamps = []
    for index in range(min(frame[start] << 8 | frame[start + 1], MAX_HOPS)):
        high, low, rate = _HOP.unpack_from(frame, start + 2 + index * HOP_BYTES)
        stamps.append(Stamp(high >> 8, (high & 0xFF) << 12 | low >> 20, low & COUNT_MASK, rate))
    return stamps
