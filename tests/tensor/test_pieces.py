"""`chunk`, `split_sizes` and `expand`, which mean what they do in Burn and PyTorch."""

import itertools

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export
from burngen.errors import ArgumentError, ExportError, ShapeError
from tests.export.programs import single
from tests.gradients import check_gradients


def listed(pieces):
    assert type(pieces) is tuple
    return [piece.tolist() for piece in pieces]


def test_the_last_piece_may_be_shorter(backend):
    x = Tensor.arange(5)
    assert listed(x.chunk(2)) == [[0, 1, 2], [3, 4]]
    assert listed(x.chunk(4)) == listed(x.split_sizes(2)) == [[0, 1], [2, 3], [4]]
    assert listed(x.split_sizes([1, 0, 4])) == [[0], [], [1, 2, 3, 4]]
    assert listed(bg.jit(lambda x: x[None].chunk(2, -1))(x)) == [[[0, 1, 2]], [[3, 4]]]


def test_expand_keeps_an_axis_at_minus_one(backend):
    x = Tensor([[1], [2]])
    assert x.expand(-1, 2).tolist() == x.expand([2, 2]).tolist() == [[1, 1], [2, 2]]
    assert bg.jit(lambda x: x.expand(3, -1, -1))(x).shape == (3, 2, 1)


def test_gradients(backend):
    x = np.random.default_rng(0).normal(size=(1, 5))
    check_gradients(lambda x: x.chunk(2, 1)[1] * x.split_sizes([2, 3], 1)[0].expand(3, -1), x)


def test_the_pieces_are_pytorchs():
    torch = pytest.importorskip("torch")
    for size, number in itertools.product(range(14), range(1, 9)):
        ours, theirs = Tensor.arange(size), torch.arange(size)
        assert listed(ours.chunk(number)) == listed(theirs.chunk(number))
        assert listed(ours.split_sizes(number)) == listed(theirs.split(number))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.chunk(0), ArgumentError, "chunks must be at least 1"),
        (lambda x: x.chunk(2, dim=1), TypeError, "axis= for dim="),
        (lambda x: x.split_sizes(0), ShapeError, "into sizes of 0"),
        (lambda x: x.split_sizes([1, 1], 1), ShapeError, r"axis 1 of \(2, 3\) into sizes"),
        (lambda x: x.split_sizes([3, -1]), ShapeError, "into sizes"),
        (lambda x: x.expand(3), ShapeError, "expand: cannot stretch"),
        (lambda x: x.expand(4, 3), ShapeError, "expand: cannot stretch"),
        (lambda x: x.expand(-1, 2, 3), ShapeError, "expand: cannot stretch"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(Tensor.ones((2, 3)))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("x.split_sizes(2, 1)", "number of results would vary"),
        ("x.chunk(x.shape[0], 2)", "number of results would vary"),
        ("x.chunk(4, 1)", "fewer than 4 chunks"),
    ],
)
def test_an_export_has_a_fixed_number_of_pieces(line, words, tmp_path):
    program, path = single(line), tmp_path / "net.onnx"
    with pytest.raises(ExportError, match=words):
        export.to_onnx(program.model(tmp_path), path, program.inputs(), dynamic=program.dynamic)
