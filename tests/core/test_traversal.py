"""The five generated methods, on decorated classes and on the output of `burngen gen`."""

import copy
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import Param, Tensor
from tests.core.helpers import disguised, ids, leaf, mixed, values, visited

pytestmark = pytest.mark.usefixtures("backend")


def test_visit_calls_the_method_for_each_dtype_in_field_order(zoo):
    model = mixed(zoo)
    assert visited(model) == [
        ("float", model.weight.id, [1, 2]),
        ("int", model.steps.id, [3, 4]),
        ("bool", model.mask.id, [True, False]),
        ("float", model.mean.id, [5]),
    ]


def test_visit_state_takes_running_states_apart(zoo):
    class States:
        seen = ()

        def visit_state(self, id, tensor):
            self.seen += (id,)

    model, visitor = mixed(zoo), States()
    model.visit(visitor)
    assert visitor.seen == (model.mean.id,)


def test_no_disguise_hides_a_parameter(zoo):
    model = disguised(zoo)
    assert values(model) == list(range(16))
    assert model.num_params() == len(model.named_params()) == len(model.state_dict()) == 16
    assert values(model.map(lambda t: t + 100)) == list(range(100, 116))
    other = disguised(zoo, 50)
    loaded = model.load_record(other.into_record())
    assert (values(loaded), ids(loaded)) == (list(range(50, 66)), ids(other))
    assert values(model) == list(range(16))


def test_map_keeps_containers_and_their_constants(zoo):
    mapped = disguised(zoo).map(lambda t: t)
    assert type(mapped.named) is zoo.Two and mapped.named.second == 5
    assert type(mapped.sequence) is tuple
    assert mapped.deep["a"][0][1] == 3 and mapped.deep["a"][1] is None
    assert mapped.anything["x"][1] == "text"


def test_a_function_maps_float_params_and_a_mapper_everything(zoo):
    class Double(bg.ModuleMapper):
        def map_float(self, id, tensor):
            return tensor * 2

        map_int = map_float

        def map_bool(self, id, tensor):
            return ~tensor

    model = mixed(zoo)
    assert values(model.map(lambda t: t * 2)) == [[2, 4], [3, 4], [True, False], [5]]
    mapped = model.map(Double())
    assert values(mapped) == [[2, 4], [6, 8], [False, True], [10]]
    assert (ids(mapped), mapped.table.tolist(), mapped.colour) == (ids(model), [6], zoo.Colour.RED)


def test_what_trained_still_trains_after_a_map_and_nothing_else(zoo):
    model = zoo.Pair(leaf(zoo, 2), leaf(zoo, 3)).freeze("left")
    with bg.no_grad():
        mapped = model.map(lambda t: t + 1)
    grads = mapped(Tensor(1.0)).backward()
    assert mapped.right.weight.grad(grads).item() == 3
    assert not mapped.left.weight.is_require_grad
    assert model.right.weight.grad(grads) is None


def test_a_derived_module_shares_nothing_that_can_change(zoo):
    model = zoo.Stack([mixed(zoo)], [1, 2])
    for twin in (model.map(lambda t: t), model.valid(), model.load_record(model.into_record())):
        twin.sizes.append(3)
        twin.blocks[0].table.inplace(1, lambda t, n: t + n)
        twin.blocks[0].weight.inplace(1, lambda t, n: t + n)
        twin.blocks[0].mean.update(Tensor([9.0]))
        twin.blocks.clear()
    assert model.sizes == [1, 2] and model.blocks[0].table.tolist() == [6]
    assert values(model) == values(mixed(zoo))


def test_a_record_has_an_attribute_for_each_field(zoo):
    model = mixed(zoo)
    record = model.into_record()
    assert type(record) is zoo.Mixed.Record
    assert (record.weight.id, record.weight.val().tolist()) == (model.weight.id, [1, 2])
    assert (record.mean.id, record.kept.tolist()) == (model.mean.id, [7])
    assert [record.table, record.repeat, record.shape, record.config] == [None] * 4
    deep = disguised(zoo).into_record().deep
    assert deep["a"][1] is None and deep["b"][0][0].weight.val().item() == 6


def test_a_record_is_a_snapshot(zoo):
    model = mixed(zoo)
    record = model.into_record()
    model.load_state_dict(mixed(zoo, 10.0).state_dict())
    model.kept.inplace(1, lambda t, n: t + n)
    restored = model.load_record(pickle.loads(pickle.dumps(record)))
    assert values(restored) == values(mixed(zoo)) and restored.kept.tolist() == [7]


def test_load_record_takes_persistent_tensors_only_and_keeps_constants(zoo):
    source = mixed(zoo, 10.0)
    source.repeat = 5
    loaded = mixed(zoo).load_record(source.into_record())
    assert (loaded.table.tolist(), loaded.kept.tolist(), loaded.repeat) == ([6], [17], 1)


def test_load_record_converts_to_the_receivers_dtype_or_refuses(zoo):
    half = zoo.Leaf(Param(Tensor(0.0, dtype="float16")))
    assert half.load_record(leaf(zoo, 1.5).into_record()).weight.dtype == np.float16
    with pytest.raises(bg.LoadingError, match=r"weight: .*1000000.* float16 cannot hold"):
        half.load_record(leaf(zoo, 1e6).into_record())
    with pytest.raises(bg.LoadingError, match="dtype int32, the record has float32"):
        zoo.Leaf(Param(1)).load_record(leaf(zoo, 1.5).into_record())


def test_a_record_that_does_not_fit_gets_one_complete_report(zoo):
    model = zoo.Stack([leaf(zoo, 1, 2), leaf(zoo, 3), zoo.Leaf(Param([1.0, 2.0]))])
    other = zoo.Stack([leaf(zoo, 1), leaf(zoo, 3, 4), leaf(zoo, 5), leaf(zoo, 6)])
    with pytest.raises(bg.LoadingError) as caught:
        model.load_record(other.into_record())
    assert str(caught.value).splitlines()[:6] == [
        "this record does not fit Stack.",
        "  blocks: the module has 3 items, the record has 4",
        "  blocks.0.bias: missing from the record",
        "  blocks.2.weight: the module has shape (2,), the record has ()",
        "  blocks.1.bias: unexpected, not in the module",
        "  blocks.3.weight: unexpected, not in the module",
    ]


@pytest.mark.parametrize(
    "mine, theirs",
    [
        (lambda z: None, lambda z: leaf(z, 1)),
        (lambda z: leaf(z, 1), lambda z: None),
        (lambda z: [], lambda z: [leaf(z, 1)]),
        (lambda z: [1], lambda z: leaf(z, 1)),
        (lambda z: {"a": leaf(z, 1)}, lambda z: {"a": leaf(z, 1), "b": leaf(z, 1)}),
        (lambda z: z.Later(Param(1.0)), lambda z: z.Other(Param(1.0))),
        (lambda z: Param(1.0), lambda z: leaf(z, 1)),
    ],
)
def test_a_field_decided_by_value_loads_strictly_too(zoo, mine, theirs):
    with pytest.raises(bg.LoadingError, match="value"):
        zoo.Anything(mine(zoo)).load_record(zoo.Anything(theirs(zoo)).into_record())


def test_inherited_fields_come_first_and_once(zoo):
    model = zoo.Diamond(Param(0.0), Param(1.0), zoo.Last(Param(2.0)), Param(3.0))
    assert [path for path, _ in model.named_params()] == ["top", "right", "left.weight", "own"]
    assert values(model.map(lambda t: t + 1)) == [1, 2, 3, 4]


def test_a_class_may_refer_to_itself(zoo):
    chain = zoo.Chain(Param(1.0), zoo.Chain(Param(2.0), zoo.Chain(Param(3.0))))
    assert values(chain.load_record(chain.into_record())) == [1, 2, 3]


def test_classes_in_a_function(zoo):
    inner, outer = zoo.local_classes()
    model = outer(inner(Param(1.0)), [inner(Param(2.0))])
    assert values(model.map(lambda t: -t)) == [-1, -2]
    assert "self.inner.visit(visitor)" in bg.source(outer)


def test_the_base_class_is_optional(zoo, backend):
    model = zoo.Plain(leaf(zoo, 3))
    assert isinstance(model, bg.Module) and model(Tensor(1.0)).item() == 6
    assert not model.valid().training and model.devices() == [backend]
    with pytest.raises(bg.BurngenError, match=r"Plain\.typo is not a declared field"):
        model.typo = 1


def test_field_names_shadow_nothing(zoo):
    params = [Param(float(n)) for n in range(12)]
    model = zoo.Awkward(*params[:9], [params[9]], [zoo.Leaf(params[10])], params[11])
    assert values(model.map(lambda t: t).load_record(model.into_record())) == list(range(12))


def test_what_the_user_wrote_is_kept(zoo):
    model = zoo.Custom(2.0)
    model.extras.append(leaf(zoo, 3))
    zoo.Custom.visits.clear()
    assert values(zoo.Anything(model)) == [2, 3] and zoo.Custom.visits == ["custom"]
    model.weight = Param(4.0)
    assert model.leaf.weight.item() == 4 and model.activation(5) == 5
    assert "def visit" not in bg.source(zoo.Custom) and zoo.Custom(1.0).extras == []


def test_super_reaches_a_method_that_still_maps_the_subclasses_fields(zoo):
    mapped = zoo.Extended(Param(1.0)).map(lambda t: t + 1)
    assert values(mapped) == [2, 11] and mapped(Tensor(1.0)).item() == 13


DERIVATIONS = {
    "map": lambda m: m.map(lambda t: t + 0),
    "record": lambda m: m.load_record(m.into_record()),
    "valid": lambda m: m.valid().train(),
    "freeze": lambda m: m.freeze("blocks.0").unfreeze("*"),
    "no_grad": lambda m: m.no_grad(),
    "detach": lambda m: m.detach(),
    "to_device": lambda m: m.to_device("numpy"),
    "fork": lambda m: m.fork("numpy"),
    "clone": lambda m: m.clone(),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
    "quantize": lambda m: m.quantize_weights(bg.Quantizer()),
    "replace": lambda m: bg.replace(m, "sizes", [1]),
    "zip_map": lambda m: bg.zip_map(lambda a, b: (a + b) / 2, m, m),
    "split": lambda m: bg.merge(*bg.split(m)),
}


@pytest.mark.parametrize("derive", DERIVATIONS.values(), ids=DERIVATIONS)
def test_ties_ids_and_values_survive_every_method(zoo, derive):
    shared, state = leaf(zoo, 1), bg.RunningState(2.0)
    model = zoo.Stack(
        [shared, zoo.Other(shared.weight), zoo.Anything({"a": [shared, state, state]})]
    )
    derived = derive(model)
    first, second, third = derived.blocks
    assert first.weight is second.weight and third.value["a"][0] is first
    assert third.value["a"][1] is third.value["a"][2]
    assert visited(derived) == [("float", shared.weight.id, 1), ("float", state.id, 2)]
    assert derived.num_params() == 2


def test_a_tie_is_mapped_once_and_takes_only_one_value(zoo):
    shared, calls = leaf(zoo, 1), []
    model = zoo.Pair(shared, shared)
    assert values(model.map(lambda t: calls.append(t) or t * 2)) == [2] and len(calls) == 1
    with pytest.raises(bg.LoadingError, match=r"right\.weight: tied to left\.weight"):
        model.load_record(zoo.Pair(leaf(zoo, 1), leaf(zoo, 2)).into_record())


def test_clones_in_one_module_are_never_merged(zoo):
    original = leaf(zoo, 1)
    model = zoo.Pair(original, original.clone()).map(lambda t: t)
    assert model.left.weight is not model.right.weight and model.num_params() == 2
    assert ids(original.clone(new_ids=True)) != ids(original)
