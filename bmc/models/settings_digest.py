"""A hash of the code that a network or a transform may run, and of the values that code may read.

A recorded pass misses whatever matters only on a branch that it did not take. So the code is read
instead: from `forward` or `__call__`, through every method, function and attribute that it names.
What the code also writes (counters, caches, kept outputs) is left out, since it changes with use.
"""

import dis
import hashlib
import inspect
import re
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bmc.engine.belongings import CONTAINERS, codes_in, has_plain_attributes, is_library
from bmc.models.fingerprints import tensors_digest

_ENTRIES = {"forward", "__call__", "__getitem__", "__getattr__"}
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR"}
_LOADS = {"LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF"}
_FILLERS = {"append", "appendleft", "extend", "insert", "setdefault", "update", "add", "clear"}
_DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")
_LITERALS = (type(None), bool, int, float, complex, str, bytes, slice, range, torch.dtype, np.dtype)
_VALUES = (Enum, np.generic, Number, date, time, timedelta, re.Pattern, bytearray, array)
_BOOKKEEPING = frozenset(vars(nn.Module())) | {"__dict__", "__class__", "__module__", "__doc__"}


def settings_digest(root: object, changes: Mapping[int, set]) -> str:
    """`changes` is what a call of `root` was seen to write; see `Belongings.changes`."""
    walk = _Walk(changes)
    # A walk finds code that reads more attributes, which may hold more code. So it is repeated
    # until it finds no new name.
    while True:
        known = walk.knowledge()
        text = walk.text(root)
        if walk.knowledge() == known:
            return hashlib.sha256(text.encode()).hexdigest()[:16]
        walk.seen.clear()


class _Names(NamedTuple):
    read: frozenset[str]
    assigned: frozenset[str]
    filled: frozenset[str]
    """Containers that are added to, as in `self.cache[key] = value`."""


@lru_cache(maxsize=4096)
def _names_in(outer: CodeType) -> _Names:
    read, assigned, filled = set(), set(), set()
    for code in codes_in(outer):
        read |= {*code.co_names, *(one for one in code.co_consts if isinstance(one, str))}
        steps = list(dis.get_instructions(code))
        # Source position of an expression such as `self.cache`: its last name, `cache`.
        starting_at: dict[Any, str] = {}
        for step, following in pairwise(steps):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in _STORES:
                assigned.add(step.argval)
            elif step.opname == "STORE_SUBSCR" and start in starting_at:
                filled.add(starting_at[start])
            elif step.opname in _LOADS:
                starting_at[start] = step.argval
                if following.opname == "LOAD_ATTR" and following.argval in _FILLERS:
                    filled.add(step.argval)
    return _Names(frozenset(read), frozenset(assigned), frozenset(filled))


class _Walk:
    def __init__(self, changes: Mapping[int, set]) -> None:
        self.changes = changes
        self.read = set(_ENTRIES)
        # The names that code writes to, keyed by the class that the code belongs to. Hooks and
        # other plain functions are under None.
        self.assigned: dict[type | None, set[str]] = defaultdict(set)
        self.filled: dict[type | None, set[str]] = defaultdict(set)
        self.computes_names: set[type | None] = set()
        self.seen: dict[int, tuple[int, Any]] = {}
        self._tensors: dict[int, tuple[str, Tensor]] = {}

    def knowledge(self) -> int:
        written = *self.assigned.values(), *self.filled.values()
        return len(self.read) + len(self.computes_names) + sum(map(len, written))

    def text(self, value: Any, owner: type | None = None) -> str:
        if isinstance(value, torch.device) or (isinstance(value, str) and _DEVICE.fullmatch(value)):
            return "device"
        if isinstance(value, (*_LITERALS, *_VALUES)):
            return repr(value)
        if id(value) in self.changes and isinstance(value, (*CONTAINERS, Tensor)):
            return "state"
        if isinstance(value, Tensor):
            if id(value) not in self._tensors:
                self._tensors[id(value)] = tensors_digest([value.to_dense()]), value
            return self._tensors[id(value)][0]
        if isinstance(value, np.ndarray | Image.Image):
            values = np.asarray(value)
            if values.dtype.hasobject:
                return self.text(values.tolist())
            return f"{values.dtype}{values.shape}{hashlib.sha256(values.tobytes()).hexdigest()}"
        if hasattr(type(value), "to_dict") and hasattr(type(value), "__array__"):  # of pandas
            return self.text(value.to_dict())
        if isinstance(value, set | frozenset):
            return f"{{{','.join(sorted(map(self.text, value)))}}}"
        if isinstance(value, tuple):
            return f"({','.join(map(self.text, value))})"
        if isinstance(value, FunctionType):
            self._learn(value, owner)
        if id(value) in self.seen:
            return f"#{self.seen[id(value)][0]}"
        self.seen[id(value)] = len(self.seen), value
        return f"[{','.join(self._parts(value, owner))}]"

    def _parts(self, value: Any, owner: type | None) -> Iterator[str]:
        if isinstance(value, Mapping):
            yield from (f"{self.text(key)}:{self.text(part)}" for key, part in value.items())
        elif isinstance(value, list | deque):
            yield from map(self.text, value)
        elif isinstance(value, MethodType):
            yield self.text(value.__func__, type(value.__self__))
            yield self.text(value.__self__)
        elif isinstance(value, partial):
            yield self.text((value.func, value.args, value.keywords))
        elif isinstance(value, property | staticmethod | classmethod | cached_property):
            for name in ("fget", "__func__", "func"):
                yield self.text(getattr(value, name, None), owner)
        elif isinstance(value, FunctionType):
            yield from self._function(value, owner)
        elif isinstance(value, type | ModuleType):
            yield value.__name__ if is_library(value) else ""
            if not is_library(value):
                yield from self._attributes(value, value if isinstance(value, type) else None)
        elif has_plain_attributes(value):
            yield from self._instance(value)
        elif inspect.isroutine(value) or isinstance(value, np.ufunc):
            yield getattr(value, "__name__", "")
            yield self.text(getattr(value, "__wrapped__", None), owner)
        else:
            yield type(value).__name__

    def _instance(self, value: Any) -> Iterator[str]:
        kind = type(value)
        yield kind.__name__ if is_library(kind) else ""
        for base in kind.__mro__:
            if base is not nn.Module and (issubclass(base, nn.Module) or _is_open(base)):
                yield from self._attributes(base, kind)
        yield from self._attributes(value, kind)
        if isinstance(value, nn.Module):
            yield self.text((*value._forward_pre_hooks.values(), *value._forward_hooks.values()))
            yield from (f"{name}={self.text(one)}" for name, one in value._modules.items())

    def _attributes(self, holder: Any, owner: type | None) -> Iterator[str]:
        table = getattr(holder, "__dict__", {})
        values = dict(table)
        if not isinstance(holder, type):
            slots = getattr(type(holder), "__slots__", ())
            values |= {name: getattr(holder, name) for name in slots if hasattr(holder, name)}
        if isinstance(holder, nn.Module):  # the other buffers are in the weights' hash
            values |= {n: holder._buffers.get(n) for n in holder._non_persistent_buffers_set}
        written = self.changes.get(id(holder if isinstance(holder, type) else table), set())
        if isinstance(holder, nn.Module):
            written = written | self.changes.get(id(holder._buffers), set())
        wants_all = owner in self.computes_names and not isinstance(holder, type)
        for name in sorted(values.keys() - _BOOKKEEPING - written - {"__init__"}):
            is_cached = isinstance(getattr(type(holder), name, None), cached_property)
            is_wanted = name in self.read or wants_all
            if is_wanted and not is_cached and not self._is_state(name, values[name], owner):
                yield f"{name}={self.text(values[name], owner)}"

    def _is_state(self, name: str, value: Any, owner: type | None) -> bool:
        if name in self.assigned[owner] or name in self.assigned[None]:
            return True
        is_filled = name in self.filled[owner] or name in self.filled[None]
        return is_filled and isinstance(value, CONTAINERS)

    def _learn(self, function: FunctionType, owner: type | None) -> None:
        for one in (function, inspect.unwrap(function)):
            # A library's free functions write to their own objects, not to the user's.
            if isinstance(one, FunctionType) and (owner is not None or not is_library(one)):
                names = _names_in(one.__code__)
                self.read |= names.read
                self.assigned[owner] |= names.assigned
                self.filled[owner] |= names.filled
                if not is_library(one) and names.read & {"getattr", "vars", "__dict__"}:
                    self.computes_names.add(owner)

    def _function(self, function: FunctionType, owner: type | None) -> Iterator[str]:
        if hasattr(function, "__wrapped__"):
            yield self.text(function.__wrapped__, owner)
        if is_library(function.__globals__.get("__name__")):
            # Only the name, since a library's code changes with every release.
            yield function.__qualname__
            return
        code, scope = function.__code__, function.__globals__
        yield from self._instructions(code)
        yield self.text((function.__defaults__, function.__kwdefaults__))
        names = _names_in(code).read & scope.keys() - self.changes.get(id(scope), set())
        outside = {name: scope[name] for name in sorted(names - _BOOKKEEPING) if name[:2] != "__"}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.changes and name != "__class__":
                with suppress(ValueError):  # the closure's variable has no value yet
                    outside[name] = cell.cell_contents
        for name, value in outside.items():
            if not self._is_state(name, value, owner):
                yield self.text(value)

    def _instructions(self, outer: CodeType) -> Iterator[str]:
        """Without comments, docstrings, line numbers and the names of locals."""
        for code in codes_in(outer):
            for step in dis.get_instructions(code):
                if step.opcode in dis.hasconst or step.opcode in dis.hasname:
                    yield f"{step.opname} {self.text(step.argval)}"
                elif step.opname != "NOP":
                    yield f"{step.opname} {step.arg}"


def _is_open(kind: type) -> bool:
    return not is_library(kind) or kind.__module__.startswith(("timm", "torchvision", "bmc"))
