"""`Module`: the methods that every module has."""

from __future__ import annotations

import abc
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    BinaryIO,
    ClassVar,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from burngen.backend import Device, DeviceLike, tracing
from burngen.backend.context import context
from burngen.core import display, nested, records, surgery, tree
from burngen.core.assignment import assign, unassign
from burngen.core.builders import like
from burngen.core.calls import Hook
from burngen.core.classes import announce, watch_classes
from burngen.core.forward_errors import name_the_layer
from burngen.core.ids import ParamId
from burngen.core.must_use import warn_if_unused
from burngen.core.param import Param
from burngen.core.quantization import Quantizer, quantized, warn_if_wiped_out
from burngen.core.schema import Schema
from burngen.core.undeclared import check_decorated
from burngen.core.updating import update_in_place
from burngen.core.validation import explain
from burngen.core.visitors import Mapper, ModuleVisitor, ModuleVisitorMut, Visit
from burngen.core.walks import mapping, recording, visiting, watch_hand_written
from burngen.errors import DefinitionError
from burngen.saving import files
from burngen.saving.loading import load_field, loading
from burngen.tensor import Tensor

if TYPE_CHECKING:
    import numpy as np

    from burngen.record import Recorder
    from burngen.record.layouts import Layout

P = ParamSpec("P")
In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)


class Forward(Protocol[In, Out]):
    """Anything whose `forward` takes an `In` and returns an `Out`."""

    def forward(self, x: In, /) -> Out: ...


class _HasForward(Protocol[P, Out]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> Out: ...


class Module(metaclass=abc.ABCMeta):  # noqa: B024
    """The methods of a class decorated with `@module`.

    Subclassing is optional, since the decorator adds the methods anyway: it shows them to type
    checkers. A method that returns a module leaves the receiver as it was and shares its arrays.
    One that works in place returns None.
    """

    __burngen__: ClassVar[Schema] = Schema("Module", ())
    __inference__: ClassVar[bool] = False

    class Record(records.Record):
        """What `into_record` returns. Each module class has its own."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        announce(cls)

    if not TYPE_CHECKING:  # Type checkers would take these for permission to pass or set anything.

        def __new__(cls, /, *args, **kwargs):
            if "__burngen__" not in vars(cls):
                check_decorated(cls)
            if (args or kwargs) and cls.__init__ is object.__init__:
                raise DefinitionError(f"{cls.__name__}() takes no arguments: it has no fields.")
            new = object.__new__(cls)
            tracing.allow_changes([new])
            return new

        __setattr__ = assign
        __delattr__ = unassign

    def __call__(self: _HasForward[P, Out], /, *args: P.args, **kwargs: P.kwargs) -> Out:
        """Call `forward`."""
        if (trace := context.trace) is not None:
            trace.read(self)
        # The common call goes past the hook, which would cost a small layer a tenth of its time.
        own = type(self).__dict__.get("forward")
        function = own.function if type(own) is Hook and not context.listeners else None
        try:
            if function is not None and "forward" not in self.__dict__:
                if len(args) == 1 and not kwargs:
                    return function(self, args[0])  # type: ignore[no-any-return]
                return function(self, *args, **kwargs)  # type: ignore[no-any-return]
            forward: Callable[P, Out] | None = getattr(self, "forward", None)
            if forward is None:
                raise DefinitionError(
                    f"{type(self).__name__} cannot be called. Give it a forward method."
                )
            return forward(*args, **kwargs)
        except Exception as error:
            name_the_layer(error)
            raise

    # @module generates the next five for each class. These versions decide from each field's
    # value, and serve a hand-written method that leaves its fields to `Module`.

    @visiting
    def visit(self, visitor: ModuleVisitor) -> None:
        """Show `visitor` each parameter and running state once, in field order."""
        for name in self.__burngen__.holders:
            nested.visit_field(self, name, visitor)

    @mapping
    def map(self, mapper: Mapper) -> Self:
        """A new module holding what `mapper` gives for each tensor. What trained still trains.

        A plain function maps the float parameters only. The tape passes no gradient back through
        a map, unless that computes with a gradient from `create_graph`.
        """
        names = self.__burngen__.by_name
        return like(self, {name: nested.map_field(self, name, mapper) for name in names})

    def collect_devices(self, found: list[Device]) -> list[Device]:
        """Append the module's devices that `found` lacks, and return it."""
        for name in self.__burngen__.holders:
            nested.collect_field(self, name, found)
        return found

    @recording
    def into_record(self) -> records.Record:
        """A snapshot of the ids and values, which later changes do not reach."""
        names = self.__burngen__.by_name
        return self.Record(**{name: nested.record_field(self, name) for name in names})

    @loading
    def load_record(self, record: Any) -> Self:
        """A new module with the record's values and ids, on this one's devices and in its dtypes.

        Raises:
            LoadingError: The record does not fit. The message lists every difference.
        """
        names = self.__burngen__.by_name
        return like(self, {name: load_field(self, name, getattr(record, name)) for name in names})

    def visit_mut(self, visitor: ModuleVisitorMut) -> None:
        """Let `visitor` change each parameter and running state in place, all or nothing."""
        surgery.visit_in_place(self, visitor)

    def devices(self) -> list[Device]:
        """The devices of all tensors, without duplicates, in order of first sight."""
        found: list[Device] = []
        try:
            self.collect_devices(found)
        except (AttributeError, RecursionError) as error:
            explain(self, error)
            raise
        return found

    def to_device(self, device: DeviceLike) -> Self:
        """The module on `device`. It trains, and its gradients also flow back to this one."""
        moved = surgery.on_device(self, Device(device))
        warn_if_unused("to_device")
        return moved

    def fork(self, device: DeviceLike) -> Self:
        """A replica on `device` with a graph of its own, which feeds the same running states."""
        replica = surgery.forked(self, Device(device))
        warn_if_unused("fork")
        return replica

    @property
    def training(self) -> bool:
        """False for a module that `valid` returned. Each sub-module has its own mode."""
        return not self.__inference__

    def valid(self) -> Self:
        """A twin for inference: no parameter gradients, no dropout, stored statistics."""
        warn_if_unused("valid")
        return surgery.in_mode(self, inference=True)

    def train(self) -> Self:
        """A twin for training. What was frozen is still frozen."""
        warn_if_unused("train")
        return surgery.in_mode(self, inference=False)

    def no_grad(self) -> Self:
        """A twin in which no parameter requires a gradient, until `unfreeze`."""
        warn_if_unused("no_grad")
        return surgery.without_grad(self)

    def detach(self) -> Self:
        """A twin in which every tensor is cut from its graph. What trained still trains."""
        warn_if_unused("detach")
        return surgery.detached(self)

    def freeze(self, glob: str | Iterable[str] = "*") -> Self:
        """A twin in which the matching parameters and running states stay as they are.

        `glob` is an `fnmatch` pattern on dotted paths, or a list of them. A match takes its
        subtree, and a glob that matches nothing is an error.
        """
        frozen = surgery.with_frozen(self, glob, frozen=True)
        warn_if_unused("freeze")
        return frozen

    def unfreeze(self, glob: str | Iterable[str] = "*") -> Self:
        """A twin in which the matching parameters and running states train again."""
        thawed = surgery.with_frozen(self, glob, frozen=False)
        warn_if_unused("unfreeze")
        return thawed

    def num_params(self, *, trainable: bool = False) -> int:
        """The float elements that `visit` meets, running statistics included, as Burn counts.

        With `trainable=True`, only those that require a gradient, as PyTorch users count.
        """
        counter = _Counter(trainable)
        self.visit(Visit(counter, guards=True))
        return counter.total

    def named_params(self) -> list[tuple[str, Param]]:
        """Each `Param` with its dotted path, in field order. A tie appears at its first path."""
        return tree.named_params(self)

    def update_params(self, grads: Any, optimizer: Any) -> None:
        """Take one optimizer step in place, consuming `grads`."""
        update_in_place(self, grads, optimizer)

    def quantize_weights(self, quantizer: Quantizer | None = None) -> Self:
        """A module with weights of 8 or 4 bits, which stay so in memory and in files.

        It warns, with their paths, of tensors in which most weights are rounded to 0.
        """
        warn_if_unused("quantize_weights")
        small: Self = quantized(self, quantizer or Quantizer())
        warn_if_wiped_out(self.named_params(), small.named_params())
        return small

    def clone(self, new_ids: bool = False) -> Self:
        """An independent copy, as `copy.deepcopy` makes.

        Give `new_ids=True` to train the copy beside the original in one model.
        """
        return surgery.cloned(self, new_ids=new_ids)

    def state_dict(self, *, layout: Layout | None = None) -> dict[str, np.ndarray]:
        """A copy of each parameter, running state and persistent tensor, by dotted path.

        A tie appears at each of its paths, and a quantized weight as the floats it stands for.
        `layout` is as in `save_file`. The arrays remember it, and their layers' settings, for
        `load_state_dict`.

        A checkpoint keeps what they remember. So does a pickle or a deep copy in PyTorch's layout.
        In Burn's, the result is a plain `dict`, which `jax.tree` can walk, and such copies state no
        settings.
        """
        return files.state_dict(self, layout)

    def load_state_dict(
        self,
        state: Mapping[str, Any],
        *,
        layout: Layout | None = None,
        rename: Mapping[str, str] | None = None,
        ignore: str | Iterable[str] = (),
        strict: bool = True,
        only: str | Iterable[str] | None = None,
    ) -> None:
        """Take the arrays of a `state_dict` in place, all or nothing. Ids stay as they are.

        The options are those of `load_file`. Left out, the layout is the one that each array from
        `state_dict` or `record.load_tensors` remembers, and PyTorch's for PyTorch's tensors. Other
        arrays are in Burn's, but among arrays in PyTorch's, a square weight needs `layout`.
        """
        options = files.Options(rename=rename, ignore=ignore, strict=strict, only=only)
        files.load_state_dict(self, state, layout, options)

    @overload
    def save_file(
        self,
        path: str | os.PathLike[str],
        recorder: Recorder | None = None,
        *,
        layout: Layout | None = None,
        only: str | Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        config: object = None,
        shard_bytes: int | None = None,
    ) -> Path: ...
    @overload
    def save_file(
        self,
        path: BinaryIO,
        recorder: Recorder | None = None,
        *,
        layout: Layout | None = None,
        only: str | Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        config: object = None,
        shard_bytes: int | None = None,
    ) -> None: ...
    def save_file(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        recorder: Recorder | None = None,
        *,
        layout: Layout | None = None,
        only: str | Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        config: object = None,
        shard_bytes: int | None = None,
    ) -> Path | None:
        """Write the module's record to a file, atomically, and return the file's path.

        Every format but `.bin` also keeps the settings of built-in layers, which a load checks.
        A file that holds something else, such as a checkpoint or a config, is not replaced.

        - A record that is damaged can be saved over. A kill can leave a hidden `.NAME.*.tmp`.
        - A path that no glob of `layout` matches gets Burn's layout, or PyTorch's if the globs name
          only "burn". `rename` rules that change no name are an error.
        - Shards are saved all or nothing, and replace those of the save before. After a kill, the
          index leads to one whole model, perhaps under hidden names, which the next save clears
          away. A `model.safetensors` beside the index is an error, since transformers would load it
          instead.
        - A symbolic link is followed, but not for a shard, nor into a cache that names its files by
          their hash, as Hugging Face's does.

        Args:
            path: The recorder's extension is appended if it is missing. A binary file, such as
                an `io.BytesIO`, is written to as it is, and nothing is returned.
            recorder: One from `burngen.record`. Left out, the extension picks it, or else `.mpk`.
            layout: Whose names and weight layouts to write: "burn" (the default), "pytorch", or
                `{glob: layout}` for a mix.
            only: Save just the paths that these globs match.
            rename: Regular expressions and their replacements, which lead from the module's names
                in this layout to the file's. That is the opposite way to `load_file`'s.
            config: An instance of a `@config` class to keep in the file, where the class's `load`
                finds it. Every format but `.bin` can hold one.
            shard_bytes: For a path that ends in `.safetensors.index.json`, which gets shards beside
                it: the most tensor data in one, 5 GB if left out. A larger tensor gets its own.
        """
        return files.save_file(self, path, recorder, layout, only, rename, config, shard_bytes)

    def load_file(
        self,
        path: str | os.PathLike[str] | BinaryIO | bytes,
        recorder: Recorder | None = None,
        device: DeviceLike | None = None,
        *,
        layout: Layout | None = None,
        rename: Mapping[str, str] | None = None,
        ignore: str | Iterable[str] = (),
        strict: bool = True,
        only: str | Iterable[str] | None = None,
        keep_dtype: bool = False,
    ) -> Self:
        """A new module with the values and ids in a file, in this module's dtypes.

        - In a folder, it takes `model.safetensors`, else `pytorch_model.bin`, else the only other
          `.safetensors` file, or the index of one of these. Two of equal rank are an error, as are
          shards without their index, and weights beside PEFT's adapter.
        - A path that no glob of `layout` matches has the file's layout, so globs that would change
          nothing are an error. Where that layout is a guess, globs that name it must cover every
          path.
        - A value that is too large for the module's dtype is an error. A tensor that burngen cannot
          read, such as a sparse one, blocks only the loads that need it.
        - Settings are compared for each built-in layer of which a tensor is loaded, and for those
          without tensors that lie between two such in a `Sequential`, at its ends, or at the same
          path on both sides. `Dropout`, `Identity`, momentum, `padding_idx` and an encoding's
          longest sequence do not count. `F.gelu` counts as `nn.Gelu()`, and `padding="same"` as its
          numbers at stride 1. Beside a function of your own, layers are compared only by position.

        Args:
            path: Found as `save_file` names it, or else as it is. The content tells the format.
                A folder stands for the weights in it, as Hugging Face lays them out.
            recorder: Gives the extension to look for, the limits, and the key in a PyTorch file.
            device: Where the result goes. Left out, each tensor goes where this module's is.
            layout: "burn", "pytorch" or `{glob: layout}`. Left out, it is what the file says. If
                it does not say and no name or shape shows it, a square weight is an error.
            rename: Regular expressions and their replacements, applied in turn to each name.
            ignore: Globs for names in the file that the module has no place for, and for settings
                that may differ from the file's, such as "*.stride".
            strict: False loads what fits, and warns about the rest.
            only: Load just the paths that these globs match.
            keep_dtype: True gives each float that is loaded the file's dtype, in place of this
                module's. It is never held in another on the way.

        Raises:
            LoadingError: Lists every missing, unexpected and misshapen path, and every setting
                of a built-in layer that differs from the file's.
            RecorderError: The file cannot be read.
        """
        options = files.Options(
            rename=rename, ignore=ignore, strict=strict, only=only, keep_dtype=keep_dtype
        )
        loaded = files.load_file(self, path, recorder, device, layout, options)
        warn_if_unused("load_file")
        return loaded

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Without this, copy and pickle would ask a delegating __getattr__ before any field is set.
        vars(self).update(state)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


class _Counter(ModuleVisitor):
    def __init__(self, trainable: bool) -> None:
        self.total, self._trainable = 0, trainable

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        if tensor.is_require_grad or not self._trainable:
            self.total += math.prod(tensor.shape)


watch_classes(watch_hand_written)

RESERVED = frozenset(name for name in vars(Module) if not name.startswith("_"))
"""The names that no field may have. The list is closed: later additions are functions."""
