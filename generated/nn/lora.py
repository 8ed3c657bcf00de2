# Generated from burngen/nn/lora.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class LoraAdapter:
    class Record(_bg.TypedRecord):
        a: _bg.Child
        b: _bg.Child
        scale: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.a.visit(visitor)
        self.b.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "a": self.a.map(mapper),
            "b": self.b.map(mapper),
            "scale": self.scale,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.a.collect_devices(found)
        self.b.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            a=self.a.into_record(),
            b=self.b.into_record(),
            scale=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "a": self.a.load_record(record.a),
            "b": self.b.load_record(record.b),
            "scale": self.scale,
        })
