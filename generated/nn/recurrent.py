# Generated from burngen/nn/recurrent.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class GateController:
    class Record(_bg.TypedRecord):
        input_transform: _bg.Child
        hidden_transform: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.input_transform.visit(visitor)
        self.hidden_transform.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "input_transform": self.input_transform.map(mapper),
            "hidden_transform": self.hidden_transform.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.input_transform.collect_devices(found)
        self.hidden_transform.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            input_transform=self.input_transform.into_record(),
            hidden_transform=self.hidden_transform.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "input_transform": self.input_transform.load_record(record.input_transform),
            "hidden_transform": (
                self.hidden_transform.load_record(record.hidden_transform)
            ),
        })


class LstmState:
    class Record(_bg.TypedRecord):
        cell: _bg.BareTensor
        hidden: _bg.BareTensor

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "cell": _bg.map_field(self, "cell", mapper),
            "hidden": _bg.map_field(self, "hidden", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "cell", found)
        _bg.collect_field(self, "hidden", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            cell=_bg.record_field(self, "cell"),
            hidden=_bg.record_field(self, "hidden"),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "cell": _bg.load_field(self, "cell", record.cell),
            "hidden": _bg.load_field(self, "hidden", record.hidden),
        })


class Lstm:
    class Record(_bg.TypedRecord):
        input_gate: _bg.Child
        forget_gate: _bg.Child
        output_gate: _bg.Child
        cell_gate: _bg.Child
        d_hidden: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.input_gate.visit(visitor)
        self.forget_gate.visit(visitor)
        self.output_gate.visit(visitor)
        self.cell_gate.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "input_gate": self.input_gate.map(mapper),
            "forget_gate": self.forget_gate.map(mapper),
            "output_gate": self.output_gate.map(mapper),
            "cell_gate": self.cell_gate.map(mapper),
            "d_hidden": self.d_hidden,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.input_gate.collect_devices(found)
        self.forget_gate.collect_devices(found)
        self.output_gate.collect_devices(found)
        self.cell_gate.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            input_gate=self.input_gate.into_record(),
            forget_gate=self.forget_gate.into_record(),
            output_gate=self.output_gate.into_record(),
            cell_gate=self.cell_gate.into_record(),
            d_hidden=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "input_gate": self.input_gate.load_record(record.input_gate),
            "forget_gate": self.forget_gate.load_record(record.forget_gate),
            "output_gate": self.output_gate.load_record(record.output_gate),
            "cell_gate": self.cell_gate.load_record(record.cell_gate),
            "d_hidden": self.d_hidden,
        })


class BiLstm:
    class Record(_bg.TypedRecord):
        forward: _bg.Child
        reverse: _bg.Child
        d_hidden: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.forward.visit(visitor)
        self.reverse.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.map(mapper),
            "reverse": self.reverse.map(mapper),
            "d_hidden": self.d_hidden,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.forward.collect_devices(found)
        self.reverse.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            forward=self.forward.into_record(),
            reverse=self.reverse.into_record(),
            d_hidden=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.load_record(record.forward),
            "reverse": self.reverse.load_record(record.reverse),
            "d_hidden": self.d_hidden,
        })


class Gru:
    class Record(_bg.TypedRecord):
        update_gate: _bg.Child
        reset_gate: _bg.Child
        new_gate: _bg.Child
        d_hidden: _bg.Constant
        reset_after: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.update_gate.visit(visitor)
        self.reset_gate.visit(visitor)
        self.new_gate.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "update_gate": self.update_gate.map(mapper),
            "reset_gate": self.reset_gate.map(mapper),
            "new_gate": self.new_gate.map(mapper),
            "d_hidden": self.d_hidden,
            "reset_after": self.reset_after,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.update_gate.collect_devices(found)
        self.reset_gate.collect_devices(found)
        self.new_gate.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            update_gate=self.update_gate.into_record(),
            reset_gate=self.reset_gate.into_record(),
            new_gate=self.new_gate.into_record(),
            d_hidden=None,
            reset_after=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "update_gate": self.update_gate.load_record(record.update_gate),
            "reset_gate": self.reset_gate.load_record(record.reset_gate),
            "new_gate": self.new_gate.load_record(record.new_gate),
            "d_hidden": self.d_hidden,
            "reset_after": self.reset_after,
        })


class BiGru:
    class Record(_bg.TypedRecord):
        forward: _bg.Child
        reverse: _bg.Child
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.forward.visit(visitor)
        self.reverse.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.map(mapper),
            "reverse": self.reverse.map(mapper),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.forward.collect_devices(found)
        self.reverse.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            forward=self.forward.into_record(),
            reverse=self.reverse.into_record(),
            d_hidden=None,
            batch_first=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.load_record(record.forward),
            "reverse": self.reverse.load_record(record.reverse),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
        })


class Rnn:
    class Record(_bg.TypedRecord):
        gate: _bg.Child
        d_hidden: _bg.Constant
        batch_first: _bg.Constant
        reverse: _bg.Constant
        clip: _bg.Constant
        hidden_activation: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.gate.visit(visitor)
        self.hidden_activation.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gate": self.gate.map(mapper),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
            "reverse": self.reverse,
            "clip": self.clip,
            "hidden_activation": self.hidden_activation.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.gate.collect_devices(found)
        self.hidden_activation.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            gate=self.gate.into_record(),
            d_hidden=None,
            batch_first=None,
            reverse=None,
            clip=None,
            hidden_activation=self.hidden_activation.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gate": self.gate.load_record(record.gate),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
            "reverse": self.reverse,
            "clip": self.clip,
            "hidden_activation": (
                _bg.load_child(self.hidden_activation, record.hidden_activation)
            ),
        })


class BiRnn:
    class Record(_bg.TypedRecord):
        forward: _bg.Child
        reverse: _bg.Child
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.forward.visit(visitor)
        self.reverse.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.map(mapper),
            "reverse": self.reverse.map(mapper),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.forward.collect_devices(found)
        self.reverse.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            forward=self.forward.into_record(),
            reverse=self.reverse.into_record(),
            d_hidden=None,
            batch_first=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "forward": self.forward.load_record(record.forward),
            "reverse": self.reverse.load_record(record.reverse),
            "d_hidden": self.d_hidden,
            "batch_first": self.batch_first,
        })


class RecurrentStack:
    class Record(_bg.TypedRecord):
        layers: _bg.Nested
        dropout: _bg.Child
        batch_first: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        _bg.visit_field(self, "layers", visitor)
        self.dropout.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.map_field(self, "layers", mapper),
            "dropout": self.dropout.map(mapper),
            "batch_first": self.batch_first,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "layers", found)
        self.dropout.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layers=_bg.record_field(self, "layers"),
            dropout=self.dropout.into_record(),
            batch_first=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layers": _bg.load_field(self, "layers", record.layers),
            "dropout": self.dropout.load_record(record.dropout),
            "batch_first": self.batch_first,
        })
