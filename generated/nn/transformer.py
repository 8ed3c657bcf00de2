# Generated from burngen/nn/transformer.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class TransformerEncoderLayer:
    class Record(_bg.TypedRecord):
        mha: _bg.Child
        pwff: _bg.Child
        norm_1: _bg.Child
        norm_2: _bg.Child
        dropout: _bg.Child
        norm_first: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.mha.visit(visitor)
        self.pwff.visit(visitor)
        self.norm_1.visit(visitor)
        self.norm_2.visit(visitor)
        self.dropout.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "mha": self.mha.map(mapper),
            "pwff": self.pwff.map(mapper),
            "norm_1": self.norm_1.map(mapper),
            "norm_2": self.norm_2.map(mapper),
            "dropout": self.dropout.map(mapper),
            "norm_first": self.norm_first,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.mha.collect_devices(found)
        self.pwff.collect_devices(found)
        self.norm_1.collect_devices(found)
        self.norm_2.collect_devices(found)
        self.dropout.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            mha=self.mha.into_record(),
            pwff=self.pwff.into_record(),
            norm_1=self.norm_1.into_record(),
            norm_2=self.norm_2.into_record(),
            dropout=self.dropout.into_record(),
            norm_first=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "mha": self.mha.load_record(record.mha),
            "pwff": self.pwff.load_record(record.pwff),
            "norm_1": self.norm_1.load_record(record.norm_1),
            "norm_2": self.norm_2.load_record(record.norm_2),
            "dropout": self.dropout.load_record(record.dropout),
            "norm_first": self.norm_first,
        })


class Stack:
    class Record(_bg.TypedRecord):
        layers: _bg.Nested
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        _bg.visit_field(self, "layers", visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.map_field(self, "layers", mapper),
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "n_heads": self.n_heads,
            "n_layers": self.n_layers,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
            "quiet_softmax": self.quiet_softmax,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "layers", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layers=_bg.record_field(self, "layers"),
            d_model=None,
            d_ff=None,
            n_heads=None,
            n_layers=None,
            dropout=None,
            norm_first=None,
            quiet_softmax=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.load_field(self, "layers", record.layers),
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "n_heads": self.n_heads,
            "n_layers": self.n_layers,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
            "quiet_softmax": self.quiet_softmax,
        })


class TransformerEncoder:
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        for item in self.layers:
            item.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layers": [item.map(mapper) for item in self.layers],
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "n_heads": self.n_heads,
            "n_layers": self.n_layers,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
            "quiet_softmax": self.quiet_softmax,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        for item in self.layers:
            item.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layers=[item.into_record() for item in self.layers],
            d_model=None,
            d_ff=None,
            n_heads=None,
            n_layers=None,
            dropout=None,
            norm_first=None,
            quiet_softmax=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.load_list(self.layers, record.layers),
            "d_model": self.d_model,
            "d_ff": self.d_ff,
            "n_heads": self.n_heads,
            "n_layers": self.n_layers,
            "dropout": self.dropout,
            "norm_first": self.norm_first,
            "quiet_softmax": self.quiet_softmax,
        })
