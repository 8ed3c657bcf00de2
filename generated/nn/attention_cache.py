# Generated from burngen/nn/attention_cache.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class AttentionCache:
    class Record(_bg.TypedRecord):
        keys: _bg.BareTensor
        values: _bg.BareTensor
        position: _bg.BareTensor
        capacity: _bg.Constant
        follows_keys: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        pass

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "keys": _bg.map_field(self, "keys", mapper),
            "values": _bg.map_field(self, "values", mapper),
            "position": _bg.map_field(self, "position", mapper),
            "capacity": self.capacity,
            "follows_keys": self.follows_keys,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "keys", found)
        _bg.collect_field(self, "values", found)
        _bg.collect_field(self, "position", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            keys=_bg.record_field(self, "keys"),
            values=_bg.record_field(self, "values"),
            position=_bg.record_field(self, "position"),
            capacity=None,
            follows_keys=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "keys": _bg.load_field(self, "keys", record.keys),
            "values": _bg.load_field(self, "values", record.values),
            "position": _bg.load_field(self, "position", record.position),
            "capacity": self.capacity,
            "follows_keys": self.follows_keys,
        })
