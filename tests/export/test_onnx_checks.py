"""An input that Python rejects fails in onnxruntime too, with the reason in the error."""

import numpy as np
import onnx
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.nn import functional as F
from tests.export.onnx_support import operators, session_of

ROWS = {"x": {0: "n"}}
WORDS = nn.Embedding(5, 2, device="numpy")


def exported(function, folder, dynamic, **inputs):
    """The file of a model that calls `function`, as a function of arrays by name."""

    @bg.module
    class Net(bg.Module):
        def forward(self, x, y=None, z=None):
            return function(*(each for each in (x, y, z) if each is not None))

    session = session_of(export.to_onnx(Net(), folder / "net.onnx", inputs, dynamic=dynamic))
    return lambda **arrays: session.run(None, arrays)[0]


def ints(values):
    return np.array(values, np.int32)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (WORDS, [0, 4], [[-1, 2], [5], [1, 2, -6]]),
        (lambda x: F.one_hot(x, 3), [0, 2], [[3], [-1]]),
        (lambda x: Tensor.arange(4)[x], [-4, 3], [[4], [-5]]),
        (lambda x: Tensor.arange(6).narrow(0, x[0], 2), [4], [[5], [-1]]),
        (lambda x: F.cross_entropy(Tensor.ones((x.shape[0], 3)), x), [0, 2], [[0, -1], [3]]),
        (lambda x: (WORDS(x), x + 1)[1], [0, 4], [[-1]]),
        (lambda x: WORDS(x - 1).sum(), [1, 5], [[0], [6]]),
    ],
)
def test_a_value_out_of_range_fails(function, good, bad, tmp_path):
    run = exported(function, tmp_path, ROWS, x=ints([1, 2]))
    with bg.use_backend("numpy"):
        np.testing.assert_allclose(run(x=ints(good)), function(Tensor(good)), atol=1e-6)
        for values in bad:
            with pytest.raises(IndexError):
                function(Tensor(values))
            with pytest.raises(Exception, match="Bad input"):
                run(x=ints(values))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: 7 // x + 7 % x, ints([-2, 3]), ints([1, 0])),
        (lambda x: 2**x, ints([0, 30]), ints([-1])),
        (lambda x: x.astype("int8"), np.float32([-128.5, 127.5]), np.float32([128])),
        (lambda x: x.astype("int64"), np.float32([-(2**63)]), np.float32([2**63])),
        (lambda x: x.astype("int32"), ones(1), np.float32([np.nan])),
        (lambda x: x * (6 // (x.shape[0] - 1)), ones(4), ones(1)),
    ],
)
def test_arithmetic_that_python_rejects_fails(function, good, bad, tmp_path):
    run = exported(function, tmp_path, ROWS, x=np.ones(2, good.dtype))
    with bg.use_backend("numpy"):
        np.testing.assert_array_equal(run(x=good), function(Tensor(good)))
        with pytest.raises((bg.BurngenError, ZeroDivisionError)):
            function(Tensor(bad))
    with pytest.raises(Exception, match="Bad input"):
        run(x=bad)


def test_the_error_names_the_layer_and_the_fault(tmp_path):
    model = nn.Sequential(WORDS, nn.Relu())
    session = session_of(export.to_onnx(model, tmp_path / "net.onnx", Tensor([1, 2])))
    with pytest.raises(Exception, match=r"in layers\.0: embedding: an index is out of range"):
        session.run(None, {"x": ints([7])})


def test_a_failed_assert_fails_with_its_words(tmp_path):
    def pairs(x):
        if x.shape[0] > 8:
            raise ValueError("Too many rows.")
        assert x.shape[0] % 2 == 0, "Rows come in pairs."
        return x[: x.shape[0] // 2 * 2] * 2

    run = exported(pairs, tmp_path, ROWS, x=ones(2))
    assert [len(run(x=ones(n))) for n in (0, 4, 8)] == [0, 4, 8]
    for n, words in [(3, "Rows come in pairs"), (10, "Too many rows")]:
        with pytest.raises(Exception, match=words):
            run(x=ones(n))


def test_axes_with_one_label_must_agree_even_where_they_would_broadcast(tmp_path):
    run = exported(lambda x, y: x + y, tmp_path, None, x=ones(2, 3), y=ones(2, 3))
    with pytest.raises(Exception, match="`batch` must be the size of axis 0 of x, axis 0 of y"):
        run(x=ones(4, 3), y=ones(1, 3))


def test_a_sum_of_labels_must_hold(tmp_path):
    dynamic = {"x": {0: "past"}, "y": {0: "new"}, "z": {0: "past + new"}}
    example = {"x": ones(2), "y": ones(3), "z": ones(5)}
    run = exported(lambda x, y, z: bg.concat([x, y]) * z, tmp_path, dynamic, **example)
    assert len(run(x=ones(0), y=ones(2), z=ones(2))) == 2
    with pytest.raises(Exception, match=r"`new \+ past` must be the size of axis 0 of z"):
        run(x=ones(1), y=ones(2), z=ones(1))


def test_a_size_of_0_that_python_rejects_fails_before_anything_divides_by_it(tmp_path):
    def repeated(x, y):
        assert x.shape[0] % y.shape[0] == 0
        return x.reshape(x.shape[0] // y.shape[0], y.shape[0]) + y

    run = exported(repeated, tmp_path, {"x": {0: "n"}, "y": {0: "m"}}, x=ones(4), y=ones(2))
    assert run(x=ones(6), y=ones(3)).shape == (2, 3)
    with pytest.raises(Exception, match="`m` must be 1 or more"):
        run(x=ones(4), y=ones(0))


def test_the_output_depends_on_every_guard_so_that_no_tool_prunes_one(tmp_path):
    exported(lambda x, y: (WORDS(y), x * 2)[1], tmp_path, None, x=ones(2), y=ints([1, 2]))
    pruned = tmp_path / "pruned.onnx"
    onnx.utils.extract_model(tmp_path / "net.onnx", pruned, ["x", "y"], ["output"])
    with pytest.raises(Exception, match="embedding: an index"):
        session_of(pruned).run(None, {"x": ones(1), "y": ints([-1])})


def test_a_model_that_rejects_nothing_has_no_guard(tmp_path):
    assert operators(export.to_onnx(nn.Linear(2, 3), tmp_path / "net.onnx", ones(4, 2))) == ["Gemm"]
