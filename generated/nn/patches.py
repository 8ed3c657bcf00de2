# Generated from burngen/nn/patches.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class PixelShuffle:
    class Record(_bg.TypedRecord):
        upscale_factor: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"upscale_factor": self.upscale_factor})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(upscale_factor=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"upscale_factor": self.upscale_factor})


class PixelUnshuffle:
    class Record(_bg.TypedRecord):
        downscale_factor: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {"downscale_factor": self.downscale_factor})

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(downscale_factor=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {"downscale_factor": self.downscale_factor})


class Unfold4d:
    class Record(_bg.TypedRecord):
        kernel_size: _bg.Constant
        stride: _bg.Constant
        dilation: _bg.Constant
        padding: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "kernel_size": self.kernel_size,
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            kernel_size=None,
            stride=None,
            dilation=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "kernel_size": self.kernel_size,
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
        })


class Fold4d:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant
        kernel_size: _bg.Constant
        stride: _bg.Constant
        dilation: _bg.Constant
        padding: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "kernel_size": self.kernel_size,
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            output_size=None,
            kernel_size=None,
            stride=None,
            dilation=None,
            padding=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "kernel_size": self.kernel_size,
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
        })
