# Generated from examples/unet.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Config:
    __keys__ = _bg.names(
        "widths",
        "image_size",
        "images",
        "batch_size",
        "epochs",
        "lr",
        "seed",
    )

    def to_dict(self) -> _bg.Json:
        return _bg.config_to_dict(
            self,
            widths=self.widths,
            image_size=self.image_size,
            images=self.images,
            batch_size=self.batch_size,
            epochs=self.epochs,
            lr=self.lr,
            seed=self.seed,
        )

    @classmethod
    def from_dict(cls, data: _bg.AnyJson, strict: bool = True) -> _bg.Self:
        read = _bg.ConfigReader(cls, data, strict)
        return read.build(
            widths=read("widths"),
            image_size=read("image_size"),
            images=read("images"),
            batch_size=read("batch_size"),
            epochs=read("epochs"),
            lr=read("lr"),
            seed=read("seed"),
        )


class UNet:
    class Record(_bg.TypedRecord):
        down: _bg.ChildList
        up: _bg.ChildList
        head: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        for down_item in self.down:
            down_item.visit(visitor)
        for up_item in self.up:
            up_item.visit(visitor)
        self.head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "down": [item.map(mapper) for item in self.down],
            "up": [item.map(mapper) for item in self.up],
            "head": self.head.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        for down_item in self.down:
            down_item.collect_devices(found)
        for up_item in self.up:
            up_item.collect_devices(found)
        self.head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            down=[item.into_record() for item in self.down],
            up=[item.into_record() for item in self.up],
            head=self.head.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "down": _bg.load_list(self.down, record.down),
            "up": _bg.load_list(self.up, record.up),
            "head": self.head.load_record(record.head),
        })
