"""When graphs are recorded and what they share, with stand-ins for CUDA. See also test_gpu.py."""

import weakref
from contextlib import nullcontext

import pytest
import torch

from bmc.engine.cuda_graphs import Recorder, Replayed


class Graph:
    """Its pool lasts only as long as a graph that holds it."""

    def capture_begin(self, pool, capture_error_mode):
        self.memory = pool() if pool else torch.empty(0)
        assert self.memory is not None

    def pool(self):
        return weakref.ref(self.memory)

    def capture_end(self):
        self.replays = 0

    def replay(self):
        self.replays += 1


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    return Recorder(torch.device("cpu"))


def failing_when_recorded(error):
    calls = []

    def function(values):
        calls.append(values)
        if len(calls) == 2:
            raise error
        return -values

    return function


def test_the_pool_outlives_the_programs_that_are_dropped(recorder):
    pools = []
    for _ in range(2):
        program = Replayed(torch.neg, recorder)
        assert [program(torch.ones(())) for _ in range(3)] == [-1] * 3
        assert program.graph.replays == 2
        pools.append(program.graph.pool())
        del program
    assert pools[0]() is pools[1]() is not None


def test_what_cannot_be_recorded_is_called_as_it_is(recorder, caplog):
    program = Replayed(failing_when_recorded(RuntimeError("not permitted")), recorder)
    assert [program(torch.tensor(value)) for value in range(4)] == [0, -1, -2, -3]
    assert program.graph is None
    assert caplog.text.count("without CUDA graphs: not permitted") == 1


def test_a_shortage_of_memory_is_left_to_the_caller(recorder):
    program = Replayed(failing_when_recorded(torch.OutOfMemoryError()), recorder)
    program(torch.ones(()))
    with pytest.raises(torch.OutOfMemoryError):
        program(torch.ones(()))
    assert recorder.works
