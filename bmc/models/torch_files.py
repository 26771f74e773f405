"""Reading what `torch.save` wrote, in its zip format or the one from before PyTorch 1.6.

`torch.load(weights_only=True)` refuses the older format. There the data follow the pickle, so
torch's reader lets the file's instructions work on real tensors over memory that is not yet
filled, and never fills a storage that the file leaves out. Here a tensor is made only after the
pickle has ended, over bytes that were all read, and no instruction ever touches one.
"""

import os
import re
import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any

import torch
from torch import Tensor

from bmc.data.pickles import PERSISTENT, Record, Resolve, parsed, resolved

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_CHUNK_BYTES = 1 << 24
_STORAGES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Untyped": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
    "QInt8": torch.int8,
    "QUInt8": torch.uint8,
    "QInt32": torch.int32,
}
_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_EARLY_TENSOR = re.compile(r"torch\.(cuda\.)?[A-Z][a-z]+Tensor")


def read_torch_file(path: Path) -> Any:
    """Containers, numbers, arrays and CPU tensors. Any other object stays an inert `Record`."""
    with path.open("rb") as file:
        start = file.read(262)
        file.seek(0)
        if start.endswith(b"ustar"):
            raise UnpicklingError("it is a tar archive, as PyTorch wrote before 2017")
        return _read_zip(file) if start.startswith(b"PK\x03\x04") else _read_old(file)


def _read_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if members["data.pkl"].CRC == 0:
            # torch.save can be told to write 0 for every checksum. Deleting them makes zipfile skip
            # its check.
            for member in members.values():
                del member.CRC
        if "constants.pkl" in members:
            raise UnpicklingError("it is a TorchScript program")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise UnpicklingError("it is big-endian")
        storages: dict[str, Tensor] = {}

        def storage(key: str) -> Tensor:
            if key not in storages:
                member = members[f"data/{key}"]
                with archive.open(member) as data:
                    storages[key] = _read_bytes(data, member.file_size)
            return storages[key]

        return _with_tensors(parsed(BytesIO(archive.read(members["data.pkl"]))), storage)


def _read_old(file: IO[bytes]) -> Any:
    """Five pickles (magic, version, machine, content, storage keys), then each storage."""
    if parsed(file) != _OLD_MAGIC:
        raise UnpicklingError("torch.save did not write it")
    _, _, tree, keys = (parsed(file) for _ in range(4))
    widths = {found.args[2]: _dtype(found).itemsize for found in _storages_in(tree)}
    end = os.fstat(file.fileno()).st_size
    storages = {}
    for key in keys.items:
        count = int.from_bytes(_read_bytes(file, 8).numpy().tobytes(), "little")
        if count * widths[key] > end - file.tell():
            raise UnpicklingError("it is cut short")
        storages[key] = _read_bytes(file, count * widths[key])
    if widths.keys() != storages.keys():
        raise UnpicklingError("it lacks the data of a tensor")
    return _with_tensors(tree, storages.__getitem__)


def _storages_in(tree: Any) -> list[Record]:
    """All of them, also those inside objects that are never made."""
    found, seen, waiting = [], set(), [tree]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Record | tuple) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, tuple):
                waiting += value
            elif _is_storage(value):
                found.append(value)
            else:
                waiting += [value.args, value.state, *value.items, *value.pairs]
    return found


def _is_storage(record: Record) -> bool:
    return record.name == PERSISTENT and record.args[0] == "storage"


def _dtype(storage: Record) -> torch.dtype:
    return _STORAGES[storage.args[1].name.rpartition(".")[2].removesuffix("Storage")]


def _read_bytes(file: IO[bytes], count: int) -> Tensor:
    data = torch.empty(count, dtype=torch.uint8, device="cpu")
    view = memoryview(data.numpy())
    for start in range(0, count, _CHUNK_BYTES):
        wanted = min(_CHUNK_BYTES, count - start)
        if len(chunk := file.read(wanted)) != wanted:
            raise UnpicklingError("it is cut short")
        view[start : start + wanted] = chunk
    return data


def _with_tensors(tree: Any, storage: Callable[[str], Tensor]) -> Any:
    def elements(record: Record) -> Tensor:
        _, _, key, _, count, *part = record.args
        data, dtype = storage(key), _dtype(record)
        if len(data) != count * dtype.itemsize:
            raise UnpicklingError("a tensor's data are not of the declared size")
        values = data.view(dtype) if count else torch.empty(0, dtype=dtype)
        # Before PyTorch 0.4, a storage could be a part of another.
        return values.narrow(0, *part[0][1:]) if part and part[0] else values

    def make(record: Record, resolve: Resolve) -> Any:
        args = record.args
        match record.name.removeprefix("torch._utils."):
            case "_rebuild_tensor" | "_rebuild_tensor_v2":
                tensor = _strided(elements(args[0]), *resolve(args[1:4]))
                return _with_flags(tensor, resolve(args[6]) if args[6:] else None)
            case "_rebuild_tensor_v3":
                values = elements(args[0]).view(_DTYPES[args[6].name])
                return _strided(values, *resolve(args[1:4]))
            case "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return resolve(args[0])
            case "_rebuild_device_tensor_from_cpu_tensor" | "_rebuild_device_tensor_from_numpy":
                return torch.as_tensor(resolve(args[0])).to(_DTYPES[args[1].name])
            case "torch._tensor._rebuild_from_type_v2":
                return resolve(Record(args[0].name, args[2]))
            case "torch.nn.parameter.Parameter" if args or record.state:
                return resolve((args or record.state)[0])
            case "torch.Size" if args:
                return resolve(args[0])
            case name if _EARLY_TENSOR.fullmatch(name) and record.state:
                return _strided(elements(record.state[0]), *resolve(record.state[1:]))
        return record

    return resolved(tree, make)


def _strided(values: Tensor, offset: int, shape: tuple, strides: tuple) -> Tensor:
    if 0 in shape:
        return values.new_empty(shape)
    last = offset + sum((side - 1) * step for side, step in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or last >= len(values):
        raise UnpicklingError("a tensor reaches outside its data")
    return values.as_strided(shape, strides, values.storage_offset() + offset)


def _with_flags(tensor: Tensor, flags: dict | None) -> Tensor:
    """A view may be saved with its negation or conjugation still to be done."""
    if flags and flags.get("conj"):
        tensor = tensor.conj().resolve_conj()
    return -tensor if flags and flags.get("neg") else tensor
