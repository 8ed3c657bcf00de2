# Generated from burngen/nn/pool.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class _MaxPool:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        dilation: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            dilation=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })


class MaxPool1d:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        dilation: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            dilation=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })


class MaxPool2d:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        dilation: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            dilation=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        })


class _AvgPool:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        count_include_pad: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            count_include_pad=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })


class AvgPool1d:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        count_include_pad: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            count_include_pad=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })


class AvgPool2d:
    class Record(_bg.TypedRecord):
        stride: _bg.Constant
        kernel_size: _bg.Constant
        padding: _bg.MutableConstant
        count_include_pad: _bg.Constant
        ceil_mode: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.map_field(self, "padding", mapper),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            stride=None,
            kernel_size=None,
            padding=None,
            count_include_pad=None,
            ceil_mode=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "stride": self.stride,
            "kernel_size": self.kernel_size,
            "padding": _bg.load_field(self, "padding", record.padding),
            "count_include_pad": self.count_include_pad,
            "ceil_mode": self.ceil_mode,
        })


class AdaptiveAvgPool1d:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"output_size": self.output_size})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(output_size=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"output_size": self.output_size})


class AdaptiveAvgPool2d:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"output_size": self.output_size})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(output_size=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"output_size": self.output_size})
