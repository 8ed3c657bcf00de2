# Generated from examples/resnet.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Block:
    class Record(_bg.TypedRecord):
        conv1: _bg.Child
        bn1: _bg.Child
        conv2: _bg.Child
        bn2: _bg.Child
        downsample: _bg.OptionalChild

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.conv1.visit(visitor)
        self.bn1.visit(visitor)
        self.conv2.visit(visitor)
        self.bn2.visit(visitor)
        if self.downsample is not None:
            self.downsample.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "conv1": self.conv1.map(mapper),
            "bn1": self.bn1.map(mapper),
            "conv2": self.conv2.map(mapper),
            "bn2": self.bn2.map(mapper),
            "downsample": (
                None
                if self.downsample is None
                else self.downsample.map(mapper)
            ),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.conv1.collect_devices(found)
        self.bn1.collect_devices(found)
        self.conv2.collect_devices(found)
        self.bn2.collect_devices(found)
        if self.downsample is not None:
            self.downsample.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            conv1=self.conv1.into_record(),
            bn1=self.bn1.into_record(),
            conv2=self.conv2.into_record(),
            bn2=self.bn2.into_record(),
            downsample=(
                None
                if self.downsample is None
                else self.downsample.into_record()
            ),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "conv1": self.conv1.load_record(record.conv1),
            "bn1": self.bn1.load_record(record.bn1),
            "conv2": self.conv2.load_record(record.conv2),
            "bn2": self.bn2.load_record(record.bn2),
            "downsample": _bg.load_child(self.downsample, record.downsample),
        })


class ResNet18:
    class Record(_bg.TypedRecord):
        conv1: _bg.Child
        bn1: _bg.Child
        layer1: _bg.Child
        layer2: _bg.Child
        layer3: _bg.Child
        layer4: _bg.Child
        fc: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.conv1.visit(visitor)
        self.bn1.visit(visitor)
        self.layer1.visit(visitor)
        self.layer2.visit(visitor)
        self.layer3.visit(visitor)
        self.layer4.visit(visitor)
        self.fc.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "conv1": self.conv1.map(mapper),
            "bn1": self.bn1.map(mapper),
            "layer1": self.layer1.map(mapper),
            "layer2": self.layer2.map(mapper),
            "layer3": self.layer3.map(mapper),
            "layer4": self.layer4.map(mapper),
            "fc": self.fc.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.conv1.collect_devices(found)
        self.bn1.collect_devices(found)
        self.layer1.collect_devices(found)
        self.layer2.collect_devices(found)
        self.layer3.collect_devices(found)
        self.layer4.collect_devices(found)
        self.fc.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            conv1=self.conv1.into_record(),
            bn1=self.bn1.into_record(),
            layer1=self.layer1.into_record(),
            layer2=self.layer2.into_record(),
            layer3=self.layer3.into_record(),
            layer4=self.layer4.into_record(),
            fc=self.fc.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "conv1": self.conv1.load_record(record.conv1),
            "bn1": self.bn1.load_record(record.bn1),
            "layer1": self.layer1.load_record(record.layer1),
            "layer2": self.layer2.load_record(record.layer2),
            "layer3": self.layer3.load_record(record.layer3),
            "layer4": self.layer4.load_record(record.layer4),
            "fc": self.fc.load_record(record.fc),
        })
