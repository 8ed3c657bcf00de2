# Generated from burngen/nn/linear.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Linear:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
        })


class TiedLinear:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
        })
