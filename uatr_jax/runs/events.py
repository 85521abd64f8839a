"""Scalars in TensorBoard's file format: `Event` protocol buffers, framed as TFRecords.

The libraries that write it import PyTorch or TensorFlow where there is one, which takes seconds.
"""

import struct
import time
from collections.abc import Mapping

# The numbers of the fields in TensorBoard's event.proto and summary.proto, and their wire types.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = 1, 2, 3, 5
_VALUE, _TAG, _SIMPLE_VALUE = 1, 1, 2
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5
_ALL_BITS = 0xFFFFFFFF


def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ (0x82F63B78 if byte & 1 else 0)
    return byte


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as a TFRecord has it."""
    crc = _ALL_BITS
    for byte in data:
        crc = _REMAINDERS[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= _ALL_BITS
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ALL_BITS)


def _varint(number: int) -> bytes:
    rest, low = divmod(number, 128)
    return bytes([low + 128]) + _varint(rest) if rest else bytes([low])


def _field(number: int, wire_type: int, content: bytes) -> bytes:
    size = _varint(len(content)) if wire_type == _SIZED else b""
    return bytes([number << 3 | wire_type]) + size + content


def _record(fields: bytes) -> bytes:
    event = _field(_WALL_TIME, _FIXED_64, struct.pack("<d", time.time())) + fields
    size = struct.pack("<Q", len(event))
    return size + _checksum(size) + event + _checksum(event)


def file_name() -> str:
    """TensorBoard knows a rewritten log from the one before by its later name."""
    return f"events.out.tfevents.{int(time.time())}.uatr-jax"


def opening() -> bytes:
    return _record(_field(_FILE_VERSION, _SIZED, b"brain.Event:2"))


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    summary = b""
    for name, value in values.items():
        tag = _field(_TAG, _SIZED, name.encode())
        number = _field(_SIMPLE_VALUE, _FIXED_32, struct.pack("<f", value))
        summary += _field(_VALUE, _SIZED, tag + number)
    return _record(_field(_STEP, _VARINT, _varint(step)) + _field(_SUMMARY, _SIZED, summary))
