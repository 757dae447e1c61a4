"""Large temporary tensors reuse their memory."""

import gc
import itertools

import torch

from schnetpack_savenet.compiler.cpu import workspace


def test_memory_comes_back_when_its_last_view_is_gone():
    like, size = torch.zeros(()), 2**18
    gc.collect()
    workspace.release()
    first = workspace.borrow(like, size)
    address, view = first.data_ptr(), first[5:]
    del first
    second = workspace.borrow(like, size)
    assert second.data_ptr() != address and address % workspace.ALIGNMENT == 0
    del view
    assert workspace.borrow(like, size - 100).data_ptr() == address


def test_memory_that_is_no_longer_asked_for_is_given_up():
    workspace.release()
    for size in itertools.chain([2**24], [2**17] * 300):
        workspace.borrow(torch.zeros(()), size)
    assert sum(map(len, workspace._FREE.values())) < 2**20
