"""A user's code. Type checkers reject the lines that are marked so, and nothing else."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, assert_type

import parts
from parts import Block as Layer

import burngen as bg
from burngen import Param, Tensor, nn

if TYPE_CHECKING:
    from parts import Hidden

Pair = tuple[nn.Linear, Param]


@bg.module(derive=["size.py.jinja"])
class Net(bg.Module):
    head: nn.Linear
    blocks: list[Layer]
    encoder: nn.TransformerEncoder | None
    pair: Pair
    hidden: "Hidden"
    later: "dict[str, Later]"
    activation: Callable[[Tensor], Tensor]
    table: Tensor = bg.field(persistent=True)
    config: parts.BlockConfig = bg.field(default=parts.BlockConfig(1))


@bg.module
class Later(bg.Module):
    @bg.module
    class Inner(bg.Module):
        mean: bg.RunningState

    inner: Inner
    a_field_whose_name_is_long_enough_to_need_a_second_line: "Later | nn.Conv2d | None"


@bg.module
class Wider(Net):
    extra: nn.Conv2d | None = None


@bg.module
class Scaled(nn.Linear):
    scale: Param | None = None


@bg.module
class Shadowing(parts.Block):
    nn: parts.Hidden


@bg.module
class OwnRecord(bg.Module):
    weight: Param

    def into_record(self) -> Any:
        return bg.Module.into_record(self)


def accepted(net: Net, wider: Wider, scaled: Scaled, own: OwnRecord, anything: bg.Module) -> None:
    record: Net.Record = net.into_record()
    assert_type(net.load_record(record), Net)
    assert_type(record.head, nn.Linear.Record)
    assert_type(record.head.weight.val(), Tensor)
    assert_type(record.blocks[0].mixer.query.weight.id, bg.ParamId)
    assert_type(record.blocks[0].norm, nn.LayerNorm.Record | nn.RmsNorm.Record)
    assert_type(record.encoder, nn.TransformerEncoder.Record | None)
    assert_type(record.pair[1].val(), Tensor)
    assert_type(record.hidden.weight.val(), Tensor)
    assert_type(record.later["a"].inner.mean.val(), Tensor)
    assert_type(record.table, Tensor)
    assert_type(record.config, None)
    assert_type(net.head.load_record(record.head), nn.Linear)
    assert_type(wider.load_record(wider.into_record()).into_record().head, nn.Linear.Record)
    assert_type(scaled.into_record().weight.val(), Tensor)
    assert_type(own.load_record(own.into_record()), OwnRecord)
    assert_type(anything.load_record(record).into_record().whatever, Any)
    assert_type(net.load_record(bg.record.DefaultFileRecorder().load("net")), Net)
    assert_type(wider.size(), int)
    assert_type(parts.WideConfig.load("net.bpk").factor, float)
    assert_type(parts.WideConfig.from_dict(parts.WideConfig(1).to_dict()), parts.WideConfig)


def rejected(net: Net, wider: Wider, block: Layer, config: parts.WideConfig) -> None:
    record = net.into_record()
    print(record.haed)  # rejected
    print(record.head.wieght)  # rejected
    print(record.blocks[0].mixer.query.wieght)  # rejected
    record.haed = record.head  # rejected
    record.head.bias.val()  # rejected
    net.load_record(block.into_record())  # rejected
    net.load_record(wider.into_record())  # rejected
    wider.load_record(record)  # rejected
    net.head.load_record(record)  # rejected
    Wider("head")  # rejected
    config.size = 2  # rejected
    parts.WideConfig("1")  # rejected
