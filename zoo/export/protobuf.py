"""The protobuf wire format, as far as needed to take a network out of an ONNX file without `onnx`."""

from collections import defaultdict
from typing import Any

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def decode_message(data: bytes | memoryview) -> dict[int, list[Any]]:
    """Return the values of each field by its number: an int for a varint, otherwise a view of `data`."""
    view, offset = memoryview(data), 0
    fields: dict[int, list[Any]] = defaultdict(list)
    while offset < len(view):
        tag, offset = _decode_varint(view, offset)
        if tag & 7 in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[tag & 7]
        elif tag & 7 == _LENGTH_DELIMITED:
            length, offset = _decode_varint(view, offset)
        elif tag & 7 == _VARINT and tag:
            value, offset = _decode_varint(view, offset)
            fields[tag >> 3].append(value)
            continue
        else:
            raise ValueError(f"invalid tag {tag}")
        fields[tag >> 3].append(view[offset : offset + length])
        offset += length
    if offset > len(view):
        raise ValueError("the message is truncated")
    return fields


def encode_message(fields: dict[int, list[Any]]) -> bytes:
    """The inverse of `decode_message`, for varints and length-delimited fields."""
    parts = []
    for number, values in fields.items():
        for value in values:
            if isinstance(value, int):
                parts += [_encode_varint(number << 3 | _VARINT), _encode_varint(value)]
            else:
                parts += [_encode_varint(number << 3 | _LENGTH_DELIMITED), _encode_varint(len(value)), value]
    return b"".join(parts)


def _decode_varint(view: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (view[offset + index] & 127) << 7 * index
        if view[offset + index] < 128:
            return value, offset + index + 1
    raise ValueError("a varint exceeds 64 bits")


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
