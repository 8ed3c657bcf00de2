# Generated from examples/scanned_blocks.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Block:
    class Record(_bg.TypedRecord):
        norm: _bg.Child
        linear: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.norm.visit(visitor)
        self.linear.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "norm": self.norm.map(mapper),
            "linear": self.linear.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.norm.collect_devices(found)
        self.linear.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            norm=self.norm.into_record(),
            linear=self.linear.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "norm": self.norm.load_record(record.norm),
            "linear": self.linear.load_record(record.linear),
        })


class Scanned:
    class Record(_bg.TypedRecord):
        blocks: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.blocks.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"blocks": self.blocks.map(mapper)})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.blocks.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(blocks=self.blocks.into_record())

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"blocks": self.blocks.load_record(record.blocks)})
