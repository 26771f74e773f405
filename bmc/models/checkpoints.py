"""Finding a checkpoint's weights, without running code from it or dropping a tensor unsaid."""

import logging
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bmc.data.pickles import Record
from bmc.errors import BmcError
from bmc.models.torch_files import read_torch_file

log = logging.getLogger(__name__)

State = dict[str, Tensor]

# The keys that weights are saved under, in order of preference. As in timm's loader, averaged
# weights come before the others.
_AVERAGED = ("state_dict_ema", "model_ema")
_CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net")
# Entries that record training, and so cannot be a part of the network.
_BOOKKEEPING = re.compile(
    r"optim|sched|hyper_?param|hparam|(?<![a-z])(opt|amp|lr|epochs?|steps?|iter(ation)?s?|rng|"
    r"random|seed|loss(es)?|criterion|^best$|score|acc(uracy)?|prec|top|f1|auc|metrics?|history|val|"
    r"callbacks|loops|args|cfg|config|meta)(?![a-z])",
    re.IGNORECASE,
)
# What a wrapper may hold beside the network: a loss's class weights, and a count of EMA updates.
_TRAINING_ONLY = re.compile(r"\w*(criterion|loss)(_fn|_func|_module)?\.(pos_)?weight|n_averaged")
# Left in the names by DataParallel and torch.compile.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_LONGEST_LIST = 40


class WrongWeightsError(BmcError):
    """A readable checkpoint of some other network, from which `misfits` tensors differ."""

    def __init__(self, message: str, misfits: int = 1) -> None:
        super().__init__(message)
        self.misfits = misfits


def read_checkpoint(path: Path) -> Any:
    """The content of a PyTorch or safetensors file, on the CPU."""
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return read_torch_file(path)
    except Exception as error:  # Damaged files raise a dozen kinds.
        reason = str(error).partition("\n")[0][:100] or type(error).__name__
        raise BmcError(
            f"{path} is damaged, or is no PyTorch or safetensors checkpoint ({reason}). "
            "Get it again, or save it with torch.save(model.state_dict(), path)."
        ) from error


def state_in(checkpoint: Any, path: Path) -> State:
    """The named tensors of a plain state dict, or of a training checkpoint that holds one."""
    entries = {str(k): v for k, v in checkpoint.items()} if isinstance(checkpoint, Mapping) else {}
    if "progress" in entries and "recipe" in entries:
        raise BmcError(f"{path} is an unfinished training run. Run bmc-train again to end it.")
    averaged = [k for k in _AVERAGED if isinstance(entries.get(k), Mapping | Record) and entries[k]]
    plain = [k for k in _CONTAINERS if any(_leaves(entries.get(k), Tensor | np.ndarray))]
    if taken := next(iter(averaged + plain), None):
        rest = {key: value for key, value in entries.items() if key != taken}
        state = _tensors(entries[taken], path)
    else:
        rest = {key: value for key, value in entries.items() if _is_beside_bare_state(key, value)}
        state = _tensors({key: entries[key] for key in entries if key not in rest}, path)
    if not state:
        raise BmcError(
            f"{path} holds no state dict. A whole pickled model is not loaded, since that runs "
            "code. Save it with torch.save(model.state_dict(), path)."
        )

    # Plain weights may go unused where their average is taken. Any other unused tensor may be a
    # part of the network, and so is an error.
    replaced = averaged + plain[:1]
    unknown = {k: v for k, v in rest.items() if k not in replaced and not _BOOKKEEPING.search(k)}
    if unused := [name for name, _ in _leaves(unknown, Tensor)]:
        raise BmcError(
            f"{path} holds tensors beside {taken} that would go unused: {_listed(unused, ())}. "
            "Save one state dict, of the whole network, and name a model that has all its layers."
        )
    left = ", ".join(key for key, value in rest.items() if _holds_tensors(value))
    if averaged or left:
        weights = f"the EMA weights, {taken}," if averaged else taken or "the weights"
        log.warning("Taking %s from %s%s.", weights, path, left and f", and leaving out {left}")
    return state


def _is_beside_bare_state(key: str, value: Any) -> bool:
    if isinstance(value, Mapping | np.ndarray):
        return "." not in key and bool(_BOOKKEEPING.search(key))
    return not isinstance(value, Tensor | Record)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple | deque):
        return any(map(_holds_tensors, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Tensor)


def _leaves(entry: Any, kind: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of one kind in nested dictionaries, under dotted names."""
    for key, value in entry.items() if isinstance(entry, Mapping) else ():
        if isinstance(value, kind):
            yield f"{prefix}{key}", value
        else:
            yield from _leaves(value, kind, f"{prefix}{key}.")


def _tensors(entry: Any, path: Path) -> State:
    for name, record in _leaves(entry, Record):
        if record.name.startswith("torch._utils._rebuild"):
            raise BmcError(
                f"{name} in {path} is a quantised, sparse or data-less tensor. Save the "
                "network's ordinary floating-point weights."
            )
    return {name: torch.as_tensor(value) for name, value in _leaves(entry, Tensor | np.ndarray)}


def read_state(path: Path) -> State:
    return state_in(read_checkpoint(path), path)


def renamed_for(network: nn.Module, state: State, source: Path) -> State:
    """`state` under the network's own names, whatever wrapped the network when it was saved."""
    own = list(network.state_dict())
    if state.keys() == set(own):
        return state
    wanted = {_WRAPPERS.sub("", name): name for name in own}
    found = {_WRAPPERS.sub("", name): name for name in reversed(state)}
    required = [name for name in wanted if not name.endswith("num_batches_tracked")]
    prefixes = [name.removesuffix(r) for r in required[:1] for name in found if name.endswith(r)]
    prefix = max(
        reversed(prefixes), key=lambda p: sum(p + name in found for name in required), default=""
    )
    origins = {mine: found[prefix + n] for n, mine in wanted.items() if prefix + n in found}

    absent = [name for name in own if name not in origins and not name.endswith("batches_tracked")]
    used = set(origins.values())
    others = [name for name in state if name not in used]
    harmless = [name for name in others if _TRAINING_ONLY.fullmatch(name) and state[name].ndim < 2]
    unused = [name for name in others if name not in harmless]
    reasons = [f"it lacks {len(absent)} of its tensors, such as {absent[0]}"] if absent else []
    if unused:
        reasons.append(f"it has tensors too many: {_listed(unused, used)}")
    if reasons:
        raise _wrong(source, ", and ".join(reasons), len(absent) + len(unused))
    if harmless:
        log.warning("Leaving out %s from %s: only training needs it.", ", ".join(harmless), source)
    return {name: state[origin] for name, origin in origins.items()}


def _listed(names: list[str], used: Collection[str]) -> str:
    """Every name. In a long list, a module none of whose tensors is used stands for them all."""
    if len(names) <= _LONGEST_LIST:
        return ", ".join(names)

    def modules(name: str) -> list[str]:
        return [name[: dot.end()] for dot in re.finditer(r"\.", name)]

    partly_used = {module for name in used for module in modules(name)}
    groups = dict.fromkeys(
        next((f"{m}*" for m in modules(name) if m not in partly_used), name) for name in names
    )
    return ", ".join(groups)


def load_state(network: nn.Module, state: State, source: Path) -> None:
    state = renamed_for(network, state, source)
    complete = network.state_dict()  # Carries the version marks that some networks ask for.
    for name, own in complete.items():
        if name in state and state[name].shape != own.shape:
            raise _wrong(source, f"{name} is {list(state[name].shape)}, not {list(own.shape)}")
    complete.update(state)
    network.load_state_dict(complete)


def _wrong(source: Path, reason: str, misfits: int = 1) -> WrongWeightsError:
    return WrongWeightsError(
        f"{source} does not fit this model: {reason}. Name the model that it was saved from.",
        misfits,
    )


class _SkipRandomInit(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and func.__name__.endswith(("normal_", "uniform_")):
            target.detach().zero_()
            return target
        return func(*args, **kwargs)


@contextmanager
def awaiting_weights() -> Iterator[None]:
    """Build a network whose every parameter is about to be loaded: no time or randomness spent."""
    with torch.random.fork_rng(devices=[]), _SkipRandomInit():
        yield
