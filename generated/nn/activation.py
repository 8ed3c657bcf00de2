# Generated from burngen/nn/activation.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Relu:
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


class Relu6:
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


class LeakyRelu:
    class Record(_bg.TypedRecord):
        negative_slope: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"negative_slope": self.negative_slope})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(negative_slope=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"negative_slope": self.negative_slope})


class PRelu:
    class Record(_bg.TypedRecord):
        alpha: _bg.Child
        alpha_value: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.alpha.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "alpha": self.alpha.map(mapper),
            "alpha_value": self.alpha_value,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.alpha.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(alpha=self.alpha.into_record(), alpha_value=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "alpha": self.alpha.load_record(record.alpha),
            "alpha_value": self.alpha_value,
        })


class Elu:
    class Record(_bg.TypedRecord):
        alpha: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"alpha": self.alpha})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(alpha=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"alpha": self.alpha})


class Selu:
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


class Gelu:
    class Record(_bg.TypedRecord):
        approximate: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"approximate": self.approximate})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(approximate=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"approximate": self.approximate})


class Sigmoid:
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


class HardSigmoid:
    class Record(_bg.TypedRecord):
        alpha: _bg.Constant
        beta: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"alpha": self.alpha, "beta": self.beta})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(alpha=None, beta=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"alpha": self.alpha, "beta": self.beta})


class Tanh:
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


class Hardtanh:
    class Record(_bg.TypedRecord):
        min_val: _bg.Constant
        max_val: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"min_val": self.min_val, "max_val": self.max_val})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(min_val=None, max_val=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"min_val": self.min_val, "max_val": self.max_val})


class Mish:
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


class Silu:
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


class HardSwish:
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


class Softplus:
    class Record(_bg.TypedRecord):
        beta: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"beta": self.beta})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(beta=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"beta": self.beta})


class Softmax:
    class Record(_bg.TypedRecord):
        axis: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"axis": self.axis})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(axis=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"axis": self.axis})


class LogSoftmax:
    class Record(_bg.TypedRecord):
        axis: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"axis": self.axis})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(axis=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"axis": self.axis})


class GLU:
    class Record(_bg.TypedRecord):
        dim: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"dim": self.dim})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(dim=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"dim": self.dim})


class SwiGlu:
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child
        linear_outer: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.linear_inner.visit(visitor)
        self.linear_outer.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "linear_inner": self.linear_inner.map(mapper),
            "linear_outer": self.linear_outer.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.linear_inner.collect_devices(found)
        self.linear_outer.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            linear_inner=self.linear_inner.into_record(),
            linear_outer=self.linear_outer.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "linear_inner": self.linear_inner.load_record(record.linear_inner),
            "linear_outer": self.linear_outer.load_record(record.linear_outer),
        })
