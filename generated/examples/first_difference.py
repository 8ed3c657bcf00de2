# Generated from examples/first_difference.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Block:
    class Record(_bg.TypedRecord):
        up: _bg.Child
        act: _bg.Child
        down: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.up.visit(visitor)
        self.act.visit(visitor)
        self.down.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "up": self.up.map(mapper),
            "act": self.act.map(mapper),
            "down": self.down.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.up.collect_devices(found)
        self.act.collect_devices(found)
        self.down.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            up=self.up.into_record(),
            act=self.act.into_record(),
            down=self.down.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "up": self.up.load_record(record.up),
            "act": self.act.load_record(record.act),
            "down": self.down.load_record(record.down),
        })
