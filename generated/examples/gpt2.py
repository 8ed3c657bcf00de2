# Generated from examples/gpt2.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Attention:
    class Record(_bg.TypedRecord):
        c_attn: _bg.Child
        c_proj: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.c_attn.visit(visitor)
        self.c_proj.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "c_attn": self.c_attn.map(mapper),
            "c_proj": self.c_proj.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.c_attn.collect_devices(found)
        self.c_proj.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            c_attn=self.c_attn.into_record(),
            c_proj=self.c_proj.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "c_attn": self.c_attn.load_record(record.c_attn),
            "c_proj": self.c_proj.load_record(record.c_proj),
        })


class Block:
    class Record(_bg.TypedRecord):
        ln_1: _bg.Child
        attn: _bg.Child
        ln_2: _bg.Child
        mlp: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.ln_1.visit(visitor)
        self.attn.visit(visitor)
        self.ln_2.visit(visitor)
        self.mlp.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "ln_1": self.ln_1.map(mapper),
            "attn": self.attn.map(mapper),
            "ln_2": self.ln_2.map(mapper),
            "mlp": self.mlp.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.ln_1.collect_devices(found)
        self.attn.collect_devices(found)
        self.ln_2.collect_devices(found)
        self.mlp.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            ln_1=self.ln_1.into_record(),
            attn=self.attn.into_record(),
            ln_2=self.ln_2.into_record(),
            mlp=self.mlp.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "ln_1": self.ln_1.load_record(record.ln_1),
            "attn": self.attn.load_record(record.attn),
            "ln_2": self.ln_2.load_record(record.ln_2),
            "mlp": self.mlp.load_record(record.mlp),
        })


class Gpt2:
    class Record(_bg.TypedRecord):
        wte: _bg.Child
        wpe: _bg.Child
        h: _bg.ChildList
        ln_f: _bg.Child
        head: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.wte.visit(visitor)
        self.wpe.visit(visitor)
        for item in self.h:
            item.visit(visitor)
        self.ln_f.visit(visitor)
        self.head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "wte": self.wte.map(mapper),
            "wpe": self.wpe.map(mapper),
            "h": [item.map(mapper) for item in self.h],
            "ln_f": self.ln_f.map(mapper),
            "head": self.head.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.wte.collect_devices(found)
        self.wpe.collect_devices(found)
        for item in self.h:
            item.collect_devices(found)
        self.ln_f.collect_devices(found)
        self.head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            wte=self.wte.into_record(),
            wpe=self.wpe.into_record(),
            h=[item.into_record() for item in self.h],
            ln_f=self.ln_f.into_record(),
            head=self.head.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "wte": self.wte.load_record(record.wte),
            "wpe": self.wpe.load_record(record.wpe),
            "h": _bg.load_list(self.h, record.h),
            "ln_f": self.ln_f.load_record(record.ln_f),
            "head": self.head.load_record(record.head),
        })
