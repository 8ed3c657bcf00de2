# Generated from burngen/nn/positional.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class PositionalEncoding:
    class Record(_bg.TypedRecord):
        sinusoids: _bg.BareTensor
        max_sequence_size: _bg.Constant
        max_timescale: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "sinusoids": _bg.map_field(self, "sinusoids", mapper),
            "max_sequence_size": self.max_sequence_size,
            "max_timescale": self.max_timescale,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "sinusoids", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            sinusoids=_bg.record_field(self, "sinusoids"),
            max_sequence_size=None,
            max_timescale=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "sinusoids": _bg.load_field(self, "sinusoids", record.sinusoids),
            "max_sequence_size": self.max_sequence_size,
            "max_timescale": self.max_timescale,
        })


class RotaryEncoding:
    class Record(_bg.TypedRecord):
        freq_complex: _bg.BareTensor
        theta: _bg.Constant
        start_offset: _bg.Constant
        halves: _bg.Constant
        scaled_frequencies: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "freq_complex": _bg.map_field(self, "freq_complex", mapper),
            "theta": self.theta,
            "start_offset": self.start_offset,
            "halves": self.halves,
            "scaled_frequencies": self.scaled_frequencies,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "freq_complex", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            freq_complex=_bg.record_field(self, "freq_complex"),
            theta=None,
            start_offset=None,
            halves=None,
            scaled_frequencies=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "freq_complex": _bg.load_field(self, "freq_complex", record.freq_complex),
            "theta": self.theta,
            "start_offset": self.start_offset,
            "halves": self.halves,
            "scaled_frequencies": self.scaled_frequencies,
        })
