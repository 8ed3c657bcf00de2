# Generated from burngen/nn/interpolate.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class _Interpolate:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant
        scale_factor: _bg.Constant
        mode: _bg.Constant
        align_corners: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            output_size=None,
            scale_factor=None,
            mode=None,
            align_corners=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })


class Interpolate1d:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant
        scale_factor: _bg.Constant
        mode: _bg.Constant
        align_corners: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            output_size=None,
            scale_factor=None,
            mode=None,
            align_corners=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })


class Interpolate2d:
    class Record(_bg.TypedRecord):
        output_size: _bg.Constant
        scale_factor: _bg.Constant
        mode: _bg.Constant
        align_corners: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            output_size=None,
            scale_factor=None,
            mode=None,
            align_corners=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "output_size": self.output_size,
            "scale_factor": self.scale_factor,
            "mode": self.mode,
            "align_corners": self.align_corners,
        })
