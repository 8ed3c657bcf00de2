# Generated from burngen/nn/attention.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class MultiHeadAttention:
    class Record(_bg.TypedRecord):
        query: _bg.Child
        key: _bg.Child
        value: _bg.Child
        output: _bg.Child
        dropout: _bg.Child
        activation: _bg.Child
        d_model: _bg.Constant
        n_heads: _bg.Constant
        d_k: _bg.Constant
        min_float: _bg.Constant
        quiet_softmax: _bg.Constant
        n_heads_kv: _bg.Constant
        kdim: _bg.Constant
        vdim: _bg.Constant
        score_scale: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.query.visit(visitor)
        self.key.visit(visitor)
        self.value.visit(visitor)
        self.output.visit(visitor)
        self.dropout.visit(visitor)
        self.activation.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "query": self.query.map(mapper),
            "key": self.key.map(mapper),
            "value": self.value.map(mapper),
            "output": self.output.map(mapper),
            "dropout": self.dropout.map(mapper),
            "activation": self.activation.map(mapper),
            "d_model": self.d_model,
            "n_heads": self.n_heads,
            "d_k": self.d_k,
            "min_float": self.min_float,
            "quiet_softmax": self.quiet_softmax,
            "n_heads_kv": self.n_heads_kv,
            "kdim": self.kdim,
            "vdim": self.vdim,
            "score_scale": self.score_scale,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.query.collect_devices(found)
        self.key.collect_devices(found)
        self.value.collect_devices(found)
        self.output.collect_devices(found)
        self.dropout.collect_devices(found)
        self.activation.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            query=self.query.into_record(),
            key=self.key.into_record(),
            value=self.value.into_record(),
            output=self.output.into_record(),
            dropout=self.dropout.into_record(),
            activation=self.activation.into_record(),
            d_model=None,
            n_heads=None,
            d_k=None,
            min_float=None,
            quiet_softmax=None,
            n_heads_kv=None,
            kdim=None,
            vdim=None,
            score_scale=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "query": self.query.load_record(record.query),
            "key": self.key.load_record(record.key),
            "value": self.value.load_record(record.value),
            "output": self.output.load_record(record.output),
            "dropout": self.dropout.load_record(record.dropout),
            "activation": self.activation.load_record(record.activation),
            "d_model": self.d_model,
            "n_heads": self.n_heads,
            "d_k": self.d_k,
            "min_float": self.min_float,
            "quiet_softmax": self.quiet_softmax,
            "n_heads_kv": self.n_heads_kv,
            "kdim": self.kdim,
            "vdim": self.vdim,
            "score_scale": self.score_scale,
        })
