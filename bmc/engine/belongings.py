"""The Python objects that a network can write to, so that a trial pass leaves no trace in them.

Hooks keep outputs in lists, closures and globals, and layers count their calls. After graph
capture these would hold fake tensors, and after a check the results of images nobody asked for.
"""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

CONTAINERS = (dict, list, set, deque)
_FOUNDATIONS = sys.stdlib_module_names | {"torch", "numpy", "PIL"}
_LIBRARIES = _FOUNDATIONS | {"timm", "torchvision", "transformers", "bmc"}
# A network may point at its trainer and so at a dataset, which no forward pass writes to.
_DEEPEST, _WIDEST = 8, 1000


def is_library(code: Any) -> bool:
    """Whether a class, function or module is not the user's own."""
    return _package(code) in _LIBRARIES


def has_plain_attributes(value: Any) -> bool:
    """False for loggers, locks, tensors and the like, whose insides are their own affair."""
    if isinstance(value, type | ModuleType):
        return not is_library(value)
    is_open = isinstance(value, nn.Module | SimpleNamespace) or type(value).__module__ == "argparse"
    return is_open or _package(type(value)) not in _FOUNDATIONS


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


class Belongings:
    """A shallow copy of every container and attribute table within reach of `root`."""

    def __init__(self, root: object) -> None:
        modules = list(root.modules()) if isinstance(root, nn.Module) else []
        self._buffers = [
            (buffer, buffer.clone())
            for buffer in (root.buffers() if isinstance(root, nn.Module) else [])
            if buffer.layout == torch.strided and not nn.parameter.is_lazy(buffer)
        ]
        self._places: dict[int, tuple[Any, dict]] = {}
        # The names of the globals to restore. The rest are left alone, since other threads may be
        # assigning them.
        self._globals: dict[int, set[str]] = {}
        hooks = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
        seen, layer = {}, [root, *modules, *hooks]
        for _ in range(_DEEPEST):
            fresh = {id(value): value for value in layer if id(value) not in seen}
            seen.update(fresh)
            layer = [part for value in fresh.values() for part in self._parts(value)]

    def changes(self) -> dict[int, set]:
        """The keys written since, by the id of their dict, list, cell, class or tensor."""
        changes: dict[int, set] = {
            id(buffer): {None} for buffer, before in self._buffers if not _same(buffer, before)
        }
        for number, (place, before) in self._places.items():
            now = _contents(place)
            keys = now.keys() ^ before.keys()
            keys |= {key for key in now.keys() & before.keys() if now[key] is not before[key]}
            if keys := keys & self._globals.get(number, keys):
                changes[number] = keys
        return changes

    def restore(self) -> None:
        changes = self.changes()
        for buffer, before in self._buffers:
            if id(buffer) in changes:
                buffer.data = before
        for number in changes.keys() & self._places.keys():
            _put_back(*self._places[number], changes[number])

    def _keep(self, place: Any) -> list:
        if id(place) not in self._places:
            self._places[id(place)] = place, _contents(place)
        contents = self._places[id(place)][1]
        return list(contents.values()) if len(contents) <= _WIDEST else []

    def _keep_globals(self, scope: dict, names: set[str]) -> list:
        self._keep(scope)
        self._globals.setdefault(id(scope), set()).update(names)
        return [scope[name] for name in names & scope.keys()]

    def _parts(self, value: Any) -> list:
        if isinstance(value, (*CONTAINERS, CellType)):
            return self._keep(value)
        if isinstance(value, tuple):
            return list(value[:_WIDEST])
        if isinstance(value, MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, FunctionType):
            return self._parts_of_function(value)
        # A lazy layer becomes an ordinary one in its first pass, and there is no way back.
        if isinstance(value, LazyModuleMixin | ModuleType) or not has_plain_attributes(value):
            return []
        if isinstance(value, type):
            return [*self._keep(value), *value.__bases__]
        return [type(value), *(self._keep(vars(value)) if hasattr(value, "__dict__") else [])]

    def _parts_of_function(self, function: FunctionType) -> list:
        attributes = self._keep(vars(function))  # with `__wrapped__`, if it is a decorator's
        if _package(function.__globals__.get("__name__")) in _LIBRARIES:
            return attributes
        names = {name for code in codes_in(function.__code__) for name in code.co_names}
        used = self._keep_globals(function.__globals__, names)
        for module in [one for one in used if isinstance(one, ModuleType) and not is_library(one)]:
            used += self._keep_globals(vars(module), names)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return [*attributes, *used, *defaults, *(function.__closure__ or ())]


@contextmanager
def left_as_found(root: object) -> Iterator[Belongings]:
    """Undo what the block writes to a network's or a function's buffers and Python objects."""
    belongings = Belongings(root)
    try:
        yield belongings
    finally:
        belongings.restore()


def _package(code: Any) -> str:
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", code)
    return str(name).partition(".")[0]


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and (
        first.equal(second) or bool(((first == second) | (first.isnan() & second.isnan())).all())
    )


def _contents(place: Any) -> dict:
    if isinstance(place, CellType):
        with suppress(ValueError):  # the closure's variable has no value yet
            return {0: place.cell_contents}
        return {}
    if isinstance(place, type):
        return dict(vars(place))
    if isinstance(place, set):
        return {id(member): member for member in place}
    return dict(place) if isinstance(place, dict) else dict(enumerate(place))


def _put_back(place: Any, before: dict, keys: set) -> None:
    if isinstance(place, CellType):
        place.cell_contents = before.get(0)
    elif isinstance(place, type):
        for key in keys - before.keys():
            delattr(place, key)
        for key in keys & before.keys():
            setattr(place, key, before[key])
    elif isinstance(place, dict):
        for key in keys - before.keys():
            del place[key]
        for key in [key for key in before if key in keys]:
            place[key] = before[key]
    else:
        place.clear()
        (place.update if isinstance(place, set) else place.extend)(before.values())
