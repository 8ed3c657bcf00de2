# Generated from burngen/nn/dropout.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Dropout:
    class Record(_bg.TypedRecord):
        prob: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"prob": self.prob})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(prob=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"prob": self.prob})
