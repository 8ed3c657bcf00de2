# Generated from examples/demo.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Mlp:
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList
        scale: _bg.OptionalChild

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        for item in self.layers:
            item.visit(visitor)
        if self.scale is not None:
            self.scale.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layers": [item.map(mapper) for item in self.layers],
            "scale": None if self.scale is None else self.scale.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        for item in self.layers:
            item.collect_devices(found)
        if self.scale is not None:
            self.scale.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layers=[item.into_record() for item in self.layers],
            scale=None if self.scale is None else self.scale.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.load_list(self.layers, record.layers),
            "scale": _bg.load_child(self.scale, record.scale),
        })


class Block:
    class Record(_bg.TypedRecord):
        conv: _bg.Child
        norm: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.conv.visit(visitor)
        self.norm.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "conv": self.conv.map(mapper),
            "norm": self.norm.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.conv.collect_devices(found)
        self.norm.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(conv=self.conv.into_record(), norm=self.norm.into_record())

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "conv": self.conv.load_record(record.conv),
            "norm": self.norm.load_record(record.norm),
        })


class ConvNet:
    class Record(_bg.TypedRecord):
        blocks: _bg.ChildList
        dropout: _bg.Child
        head: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        for item in self.blocks:
            item.visit(visitor)
        self.dropout.visit(visitor)
        self.head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "blocks": [item.map(mapper) for item in self.blocks],
            "dropout": self.dropout.map(mapper),
            "head": self.head.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        for item in self.blocks:
            item.collect_devices(found)
        self.dropout.collect_devices(found)
        self.head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            blocks=[item.into_record() for item in self.blocks],
            dropout=self.dropout.into_record(),
            head=self.head.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "blocks": _bg.load_list(self.blocks, record.blocks),
            "dropout": self.dropout.load_record(record.dropout),
            "head": self.head.load_record(record.head),
        })
