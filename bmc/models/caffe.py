"""The arrays in Caffe's files, which are protobuf messages.

The few fields needed are read straight from the wire format, by their numbers in `caffe.proto`.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bmc.errors import BmcError

# A net's field of layers: (a layer's field of its name, of its blobs). The first is the V1 layout.
_LAYERS = {2: (4, 6), 100: (1, 7)}
_LEGACY_AXES, _FLOATS, _SHAPE, _DOUBLES = (1, 2, 3, 4), 5, 7, 8  # fields of a blob
_SIDES = 1  # field of a shape

_VARINT, _LENGTH_PREFIXED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types
_UNREADABLE = (ValueError, TypeError, LookupError)


def read_caffemodel(path: Path) -> dict[str, list[np.ndarray]]:
    """The float32 blobs of each layer that has any, in the file's order."""
    try:
        net = _fields(path.read_bytes())
        layers = {
            str(layer[name][-1], "utf-8"): [_array(blob) for blob in layer[blobs]]
            for number, (name, blobs) in _LAYERS.items()
            for layer in map(_fields, net[number])
            if layer[blobs]
        }
    except _UNREADABLE:
        layers = {}
    if not layers:
        raise BmcError(f"{path} is no Caffe weights file, or is cut short. Fetch it again.")
    return layers


def read_blob(path: Path) -> np.ndarray:
    """The array in a `.binaryproto` file."""
    try:
        return _array(path.read_bytes())
    except _UNREADABLE:
        raise BmcError(f"{path} is no Caffe array, or is cut short. Fetch it again.") from None


def _array(message: bytes) -> np.ndarray:
    blob = _fields(message)
    chunks, dtype = (blob[_FLOATS], "<f4") if blob[_FLOATS] else (blob[_DOUBLES], "<f8")
    sides = _fields(b"".join(blob[_SHAPE]))[_SIDES]
    shape = [*_integers(sides)] or [blob[axis][-1] for axis in _LEGACY_AXES]
    return np.frombuffer(b"".join(chunks), dtype).astype(np.float32).reshape(shape)


def _integers(values: list[Any]) -> Iterator[int]:
    """A repeated field's numbers, whether written one by one or packed together."""
    for value in values:
        if isinstance(value, int):
            yield value
            continue
        while value:
            number, value = _varint(value)
            yield number


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """Each field's values by its number: integers, or uncopied views of their bytes."""
    fields: defaultdict[int, list[Any]] = defaultdict(list)
    rest = memoryview(message)
    while rest:
        tag, rest = _varint(rest)
        number, wire_type = divmod(tag, 8)
        if number == 0:  # such as the zeros of a file that was never filled
            raise ValueError("no field has the number 0")
        if wire_type == _VARINT:
            value, rest = _varint(rest)
            fields[number].append(value)
            continue
        size, rest = (
            _varint(rest) if wire_type == _LENGTH_PREFIXED else (_FIXED_BYTES[wire_type], rest)
        )
        if size > len(rest):
            raise ValueError("a field runs past the end of its message")
        fields[number].append(rest[:size])
        rest = rest[size:]
    return fields


def _varint(data: memoryview) -> tuple[int, memoryview]:
    """The leading number and what follows it. Each byte has 7 bits, and a flag that more follow."""
    number = 0
    for index, byte in enumerate(data[:10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, data[index + 1 :]
    raise ValueError("a number does not end")
