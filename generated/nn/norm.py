# Generated from burngen/nn/norm.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class LayerNorm:
    class Record(_bg.TypedRecord):
        gamma: _bg.Child
        beta: _bg.OptionalChild
        epsilon: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.gamma.visit(visitor)
        if self.beta is not None:
            self.beta.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.map(mapper),
            "beta": None if self.beta is None else self.beta.map(mapper),
            "epsilon": self.epsilon,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.gamma.collect_devices(found)
        if self.beta is not None:
            self.beta.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            gamma=self.gamma.into_record(),
            beta=None if self.beta is None else self.beta.into_record(),
            epsilon=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.load_record(record.gamma),
            "beta": _bg.load_child(self.beta, record.beta),
            "epsilon": self.epsilon,
        })


class RmsNorm:
    class Record(_bg.TypedRecord):
        gamma: _bg.Child
        epsilon: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.gamma.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.map(mapper),
            "epsilon": self.epsilon,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.gamma.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(gamma=self.gamma.into_record(), epsilon=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.load_record(record.gamma),
            "epsilon": self.epsilon,
        })


class GroupNorm:
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild
        beta: _bg.OptionalChild
        num_groups: _bg.Constant
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        if self.gamma is not None:
            self.gamma.visit(visitor)
        if self.beta is not None:
            self.beta.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gamma": None if self.gamma is None else self.gamma.map(mapper),
            "beta": None if self.beta is None else self.beta.map(mapper),
            "num_groups": self.num_groups,
            "num_channels": self.num_channels,
            "epsilon": self.epsilon,
            "affine": self.affine,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        if self.gamma is not None:
            self.gamma.collect_devices(found)
        if self.beta is not None:
            self.beta.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            gamma=None if self.gamma is None else self.gamma.into_record(),
            beta=None if self.beta is None else self.beta.into_record(),
            num_groups=None,
            num_channels=None,
            epsilon=None,
            affine=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gamma": _bg.load_child(self.gamma, record.gamma),
            "beta": _bg.load_child(self.beta, record.beta),
            "num_groups": self.num_groups,
            "num_channels": self.num_channels,
            "epsilon": self.epsilon,
            "affine": self.affine,
        })


class InstanceNorm:
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild
        beta: _bg.OptionalChild
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        if self.gamma is not None:
            self.gamma.visit(visitor)
        if self.beta is not None:
            self.beta.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gamma": None if self.gamma is None else self.gamma.map(mapper),
            "beta": None if self.beta is None else self.beta.map(mapper),
            "num_channels": self.num_channels,
            "epsilon": self.epsilon,
            "affine": self.affine,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        if self.gamma is not None:
            self.gamma.collect_devices(found)
        if self.beta is not None:
            self.beta.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            gamma=None if self.gamma is None else self.gamma.into_record(),
            beta=None if self.beta is None else self.beta.into_record(),
            num_channels=None,
            epsilon=None,
            affine=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gamma": _bg.load_child(self.gamma, record.gamma),
            "beta": _bg.load_child(self.beta, record.beta),
            "num_channels": self.num_channels,
            "epsilon": self.epsilon,
            "affine": self.affine,
        })


class LocalResponseNorm:
    class Record(_bg.TypedRecord):
        size: _bg.Constant
        alpha: _bg.Constant
        beta: _bg.Constant
        k: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "size": self.size,
            "alpha": self.alpha,
            "beta": self.beta,
            "k": self.k,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            size=None,
            alpha=None,
            beta=None,
            k=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "size": self.size,
            "alpha": self.alpha,
            "beta": self.beta,
            "k": self.k,
        })


class BatchNorm:
    class Record(_bg.TypedRecord):
        gamma: _bg.Child
        beta: _bg.Child
        running_mean: _bg.Child
        running_var: _bg.Child
        momentum: _bg.Constant
        epsilon: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.gamma.visit(visitor)
        self.beta.visit(visitor)
        self.running_mean.visit(visitor)
        self.running_var.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.map(mapper),
            "beta": self.beta.map(mapper),
            "running_mean": self.running_mean.map(mapper),
            "running_var": self.running_var.map(mapper),
            "momentum": self.momentum,
            "epsilon": self.epsilon,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.gamma.collect_devices(found)
        self.beta.collect_devices(found)
        self.running_mean.collect_devices(found)
        self.running_var.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            gamma=self.gamma.into_record(),
            beta=self.beta.into_record(),
            running_mean=self.running_mean.into_record(),
            running_var=self.running_var.into_record(),
            momentum=None,
            epsilon=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "gamma": self.gamma.load_record(record.gamma),
            "beta": self.beta.load_record(record.beta),
            "running_mean": self.running_mean.load_record(record.running_mean),
            "running_var": self.running_var.load_record(record.running_var),
            "momentum": self.momentum,
            "epsilon": self.epsilon,
        })
