# Generated from burngen/nn/conv.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class _Conv:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.map_field(self, "padding", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.load_field(self, "padding", record.padding),
        })


class Conv1d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.map_field(self, "padding", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.load_field(self, "padding", record.padding),
        })


class Conv2d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.map_field(self, "padding", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.load_field(self, "padding", record.padding),
        })


class Conv3d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.map_field(self, "padding", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": _bg.load_field(self, "padding", record.padding),
        })


class _ConvTranspose:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
            padding_out=None,
            channels=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })


class ConvTranspose1d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
            padding_out=None,
            channels=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })


class ConvTranspose2d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
            padding_out=None,
            channels=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })


class ConvTranspose3d:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        bias: _bg.OptionalChild
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)
        if self.bias is not None:
            self.bias.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "bias": None if self.bias is None else self.bias.map(mapper),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        if self.bias is not None:
            self.bias.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            weight=self.weight.into_record(),
            bias=None if self.bias is None else self.bias.into_record(),
            stride=None,
            kernel_size=None,
            dilation=None,
            groups=None,
            padding=None,
            padding_out=None,
            channels=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "bias": _bg.load_child(self.bias, record.bias),
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": self.padding,
            "padding_out": self.padding_out,
            "channels": self.channels,
        })
