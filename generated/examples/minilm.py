# Generated from examples/minilm.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class MiniLm:
    class Record(_bg.TypedRecord):
        words: _bg.Child
        positions: _bg.Child
        token_types: _bg.Child
        norm: _bg.Child
        encoder: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.words.visit(visitor)
        self.positions.visit(visitor)
        self.token_types.visit(visitor)
        self.norm.visit(visitor)
        self.encoder.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "words": self.words.map(mapper),
            "positions": self.positions.map(mapper),
            "token_types": self.token_types.map(mapper),
            "norm": self.norm.map(mapper),
            "encoder": self.encoder.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.words.collect_devices(found)
        self.positions.collect_devices(found)
        self.token_types.collect_devices(found)
        self.norm.collect_devices(found)
        self.encoder.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            words=self.words.into_record(),
            positions=self.positions.into_record(),
            token_types=self.token_types.into_record(),
            norm=self.norm.into_record(),
            encoder=self.encoder.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "words": self.words.load_record(record.words),
            "positions": self.positions.load_record(record.positions),
            "token_types": self.token_types.load_record(record.token_types),
            "norm": self.norm.load_record(record.norm),
            "encoder": self.encoder.load_record(record.encoder),
        })
