# Generated from burngen/nn/sequential.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Sequential:
    class Record(_bg.TypedRecord):
        layers: _bg.Nested

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        _bg.visit_field(self, "layers", visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"layers": _bg.map_field(self, "layers", mapper)})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "layers", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(layers=_bg.record_field(self, "layers"))

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"layers": _bg.load_field(self, "layers", record.layers)})


class Flatten:
    class Record(_bg.TypedRecord):
        start: _bg.Constant
        end: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"start": self.start, "end": self.end})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(start=None, end=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"start": self.start, "end": self.end})


class Identity:
    class Record(_bg.TypedRecord):
        pass

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record()

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {})
