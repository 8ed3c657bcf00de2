"""A file past a limit is refused before it is parsed, and is never written."""

import io

import numpy as np
import pytest

import burngen as bg
from burngen import nn, record
from burngen.record import limits, source
from tests.record.models import FORMATS, NAMED, assert_same, bag, recorder_for
from tests.record.test_bad_files import encoded


def limited(format, **limit):
    return type(recorder_for(f".{format}"))(limits=record.Limits(**limit))


def nested(levels):
    model = nn.Linear(1, 1)
    for _ in range(levels):
        model = nn.Sequential(model)
    return model


@pytest.mark.parametrize("format", NAMED)
def test_too_many_tensors_are_counted_without_parsing_them(format, monkeypatch):
    """Only a count made beforehand knows of all 50: a parser would stop at 11."""
    monkeypatch.setattr(source, "_MANY_TENSORS", 5)
    data = encoded(bag(**{f"t{i}": [1.0] for i in range(50)}), format)
    with pytest.raises(bg.RecorderError, match="at least 50 tensors, and the limit is 10"):
        record.load_tensors(data, limited(format, tensors=10))
    assert len(record.load_tensors(data, limited(format, tensors=50))) == 50


def least(works):
    """The smallest limit under which `works` raises nothing."""
    low, high = 1, 1 << 16
    while low < high:
        try:
            works(middle := (low + high) // 2)
            high = middle
        except bg.RecorderError:
            low = middle + 1
    return low


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("limit", ["tensors", "depth", "header_bytes", "decompressed_bytes"])
def test_a_save_keeps_to_the_limits_of_a_load(format, limit):
    model = bag(a=[1.0, 2.0], b=[[3]], c=[True])
    data = encoded(model, format)
    saves = least(lambda n: model.save_file(io.BytesIO(), limited(format, **{limit: n})))
    assert saves == least(lambda n: model.load_file(data, limited(format, **{limit: n})))


def test_a_refused_save_leaves_the_old_file_and_says_how_to_go_on(tmp_path):
    path = nested(2).save_file(tmp_path / "m.mpk")
    before, model = path.read_bytes(), nested(70)
    with pytest.raises(bg.RecorderError, match=r"a load would refuse.*nesting.*BURNGEN_MAX_DEPTH"):
        model.save_file(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    deep = limited("mpk", depth=200)
    assert_same(nested(70).load_file(model.save_file(path, deep), deep), model)
    assert_same(nested(70).load_file(model.save_file(tmp_path / "m.bpk")), model)


def test_what_compresses_too_well_to_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_FREE_EXPANSION", 1 << 20)
    with pytest.raises(bg.RecorderError, match="BURNGEN_MAX_EXPANSION"):
        bag(w=np.zeros(1 << 20, "float32")).save_file(tmp_path / "m.mpk.gz")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("format", ["mpk", "bpk"])
def test_more_axes_than_a_reader_takes_are_not_saved(format):
    with pytest.raises(bg.RecorderError, match=r"params\.w has more than 32 axes"):
        encoded(bag(w=np.zeros((1,) * 33, "float32")), format)


@pytest.mark.parametrize("action", ["save_file", "load_file"])
def test_nesting_past_pythons_own_limit_is_a_clear_error(action):
    file = io.BytesIO(encoded(nested(1), "mpk"))
    with pytest.raises(bg.BurngenError, match=r"nests? .*deep"):
        getattr(nested(260), action)(file)
