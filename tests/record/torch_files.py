"""Writes small files in PyTorch's two formats, sound or not, without PyTorch."""

import io
import pickle
import zipfile
from dataclasses import dataclass

import numpy as np

from burngen.record import Limits, pytorch
from burngen.record.source import Source

KINDS = {"float32": "Float", "int64": "Long", "bool": "Bool", "bfloat16": "BFloat16"}


@dataclass
class Name:
    dotted: str


class Call:
    def __init__(self, dotted, *arguments):
        self.function, self.arguments = Name(dotted), arguments


@dataclass(eq=False)
class Storage:
    values: np.ndarray
    device: str = "cpu"
    declared: int | None = None


def view(storage, offset, shape, strides, *flags):
    hooks = Call("collections.OrderedDict")
    rebuild = "torch._utils._rebuild_tensor_v2"
    return Call(rebuild, storage, offset, shape, strides, False, hooks, *flags)


def tensor(values, dtype="float32", **options):
    array = np.array(values, dtype)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return view(Storage(array.ravel(), **options), 0, array.shape, strides)


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol, legacy):
        super().__init__(file, protocol)
        self.storages, self.legacy = {}, legacy

    def persistent_id(self, obj):
        if not isinstance(obj, Storage):
            return None
        key = self.storages.setdefault(obj, str(len(self.storages)))
        kind = Name(f"torch.{KINDS[obj.values.dtype.name]}Storage")
        reference = ("storage", kind, key, obj.device, obj.declared or obj.values.size)
        return (*reference, None) if self.legacy else reference

    def save(self, obj, save_persistent_id=True):
        if isinstance(obj, Name):
            self.write("c{}\n{}\n".format(*obj.dotted.rsplit(".", 1)).encode())
        elif isinstance(obj, Call):
            self.save(obj.function)
            self.save(obj.arguments)
            self.write(pickle.REDUCE)
        else:
            super().save(obj, save_persistent_id)


def _dump(content, protocol, legacy):
    file = io.BytesIO()
    pickler = _Pickler(file, protocol, legacy)
    pickler.dump(content)
    return file.getvalue(), pickler.storages


def archive(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as out:
        for name, data in members.items():
            out.writestr(zipfile.ZipInfo(f"model/{name}"), data, compression)
    return file.getvalue()


def zip_members(content, protocol=2, order="little"):
    pickled, storages = _dump(content, protocol, legacy=False)
    members = {"data.pkl": pickled, "byteorder": order.encode()}
    for storage, key in storages.items():
        values = storage.values.view(f"u{storage.values.itemsize}")
        members[f"data/{key}"] = (values.byteswap() if order == "big" else values).tobytes()
    return members


def zip_file(content, protocol=2):
    return archive(zip_members(content, protocol))


def legacy_file(content, protocol=2):
    pickled, storages = _dump(content, protocol, legacy=True)
    head = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    parts = [*(pickle.dumps(item, protocol) for item in head), pickled]
    parts.append(pickle.dumps(list(storages.values())[::-1], protocol))
    for storage in reversed(storages):
        parts += [storage.values.size.to_bytes(8, "little"), storage.values.tobytes()]
    return b"".join(parts)


def read(data, key=None, **limits):
    """The arrays as the codec gives them: with the file's strides, and sharing its storages."""
    _, tensors = pytorch.read(Source(io.BytesIO(data), Limits(**limits), key))
    return {path: tensor.read() for path, tensor in tensors.items()}
