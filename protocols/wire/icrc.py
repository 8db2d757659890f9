"""RoCE's invariant CRC: CRC-32 over the packet, with the fields that switches change set to ones."""

from typing import Final

from librt.strings import BytesWriter, read_u16_be
from mypy_extensions import i64
from zlib_ng.zlib_ng import crc32  # zlib's CRC, five times as fast

ETHERNET_BYTES: Final = 14
IPV4: Final = 0x0800
IPV6: Final = 0x86DD
ROCE_V1: Final = 0x8915

_AFTER_DUMMY_LRH: Final = crc32(b"\xff" * 8)


def icrc(frame: bytes) -> bytes:
    """Returns the ICRC of `frame`, which runs from the Ethernet header to the end of the pad."""
    return int(icrc_before(frame, len(frame))).to_bytes(4, "little")


def icrc_before(frame: bytes, end: i64) -> i64:
    """Returns the ICRC of a frame whose pad ends at `end`, as a number."""
    ethertype = i64(read_u16_be(frame, 12))
    bth: i64
    if ethertype == IPV4:
        bth = (frame[ETHERNET_BYTES] & 0xF) * 4 + 8
    elif ethertype in (IPV6, ROCE_V1):
        bth = 48 if ethertype == IPV6 else 40
    else:
        raise ValueError(f"EtherType {ethertype:#06x} does not carry RoCE")
    rest: i64 = ETHERNET_BYTES + bth + 5
    masked = BytesWriter()
    masked.write(frame[ETHERNET_BYTES:rest])
    if ethertype == IPV4:
        masked[1] = masked[8] = masked[10] = masked[11] = 0xFF  # TOS, TTL, checksum
    else:
        masked[0] |= 0x0F
        masked[1] = masked[2] = masked[3] = masked[7] = 0xFF  # traffic class, flow label, hop limit
    if ethertype != ROCE_V1:
        masked[bth - 2] = masked[bth - 1] = 0xFF  # UDP checksum
    masked[bth + 4] = 0xFF  # FECN, BECN
    return i64(crc32(frame[rest:end], crc32(masked.getvalue(), _AFTER_DUMMY_LRH)))
