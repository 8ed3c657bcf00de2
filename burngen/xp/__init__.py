"""The Python array API standard's real-valued functions, on tensors and on the tape.

`Tensor.__array_namespace__` returns this package. So it imports from the files of `burngen.tensor`,
never from that package as a whole, which would close a circle.
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from burngen.tensor.dtypes import as_dtype as _as_dtype
from burngen.tensor.ops.arithmetic import add as add
from burngen.tensor.ops.arithmetic import bitwise_and as bitwise_and
from burngen.tensor.ops.arithmetic import bitwise_or as bitwise_or
from burngen.tensor.ops.arithmetic import bitwise_xor as bitwise_xor
from burngen.tensor.ops.arithmetic import divide as divide
from burngen.tensor.ops.arithmetic import equal as equal
from burngen.tensor.ops.arithmetic import floor_divide as floor_divide
from burngen.tensor.ops.arithmetic import greater as greater
from burngen.tensor.ops.arithmetic import greater_equal as greater_equal
from burngen.tensor.ops.arithmetic import less as less
from burngen.tensor.ops.arithmetic import less_equal as less_equal
from burngen.tensor.ops.arithmetic import maximum as maximum
from burngen.tensor.ops.arithmetic import minimum as minimum
from burngen.tensor.ops.arithmetic import multiply as multiply
from burngen.tensor.ops.arithmetic import not_equal as not_equal
from burngen.tensor.ops.arithmetic import remainder as remainder
from burngen.tensor.ops.arithmetic import subtract as subtract
from burngen.tensor.ops.elementwise import abs as abs
from burngen.tensor.ops.elementwise import ceil as ceil
from burngen.tensor.ops.elementwise import cos as cos
from burngen.tensor.ops.elementwise import exp as exp
from burngen.tensor.ops.elementwise import expm1 as expm1
from burngen.tensor.ops.elementwise import floor as floor
from burngen.tensor.ops.elementwise import isfinite as isfinite
from burngen.tensor.ops.elementwise import log as log
from burngen.tensor.ops.elementwise import log1p as log1p
from burngen.tensor.ops.elementwise import negative as negative
from burngen.tensor.ops.elementwise import round as round
from burngen.tensor.ops.elementwise import sign as sign
from burngen.tensor.ops.elementwise import sin as sin
from burngen.tensor.ops.elementwise import sqrt as sqrt
from burngen.tensor.ops.elementwise import tanh as tanh
from burngen.tensor.ops.special import acos as acos
from burngen.tensor.ops.special import acosh as acosh
from burngen.tensor.ops.special import asin as asin
from burngen.tensor.ops.special import asinh as asinh
from burngen.tensor.ops.special import atan as atan
from burngen.tensor.ops.special import atan2 as atan2
from burngen.tensor.ops.special import atanh as atanh
from burngen.tensor.ops.special import bitwise_left_shift as bitwise_left_shift
from burngen.tensor.ops.special import bitwise_right_shift as bitwise_right_shift
from burngen.tensor.ops.special import copysign as copysign
from burngen.tensor.ops.special import cosh as cosh
from burngen.tensor.ops.special import hypot as hypot
from burngen.tensor.ops.special import log2 as log2
from burngen.tensor.ops.special import log10 as log10
from burngen.tensor.ops.special import logaddexp as logaddexp
from burngen.tensor.ops.special import signbit as signbit
from burngen.tensor.ops.special import sinh as sinh
from burngen.tensor.ops.special import tan as tan
from burngen.xp._creation import arange as arange
from burngen.xp._creation import asarray as asarray
from burngen.xp._creation import empty as empty
from burngen.xp._creation import empty_like as empty_like
from burngen.xp._creation import eye as eye
from burngen.xp._creation import from_dlpack as from_dlpack
from burngen.xp._creation import full as full
from burngen.xp._creation import full_like as full_like
from burngen.xp._creation import linspace as linspace
from burngen.xp._creation import meshgrid as meshgrid
from burngen.xp._creation import ones as ones
from burngen.xp._creation import ones_like as ones_like
from burngen.xp._creation import zeros as zeros
from burngen.xp._creation import zeros_like as zeros_like
from burngen.xp._dtypes import __array_namespace_info__ as __array_namespace_info__
from burngen.xp._dtypes import astype as astype
from burngen.xp._dtypes import can_cast as can_cast
from burngen.xp._dtypes import finfo as finfo
from burngen.xp._dtypes import iinfo as iinfo
from burngen.xp._dtypes import isdtype as isdtype
from burngen.xp._dtypes import result_type as result_type
from burngen.xp._elementwise import bitwise_invert as bitwise_invert
from burngen.xp._elementwise import clip as clip
from burngen.xp._elementwise import conj as conj
from burngen.xp._elementwise import isinf as isinf
from burngen.xp._elementwise import isnan as isnan
from burngen.xp._elementwise import logical_and as logical_and
from burngen.xp._elementwise import logical_not as logical_not
from burngen.xp._elementwise import logical_or as logical_or
from burngen.xp._elementwise import logical_xor as logical_xor
from burngen.xp._elementwise import nextafter as nextafter
from burngen.xp._elementwise import positive as positive
from burngen.xp._elementwise import pow as pow
from burngen.xp._elementwise import real as real
from burngen.xp._elementwise import reciprocal as reciprocal
from burngen.xp._elementwise import square as square
from burngen.xp._elementwise import trunc as trunc
from burngen.xp._reductions import all as all
from burngen.xp._reductions import any as any
from burngen.xp._reductions import count_nonzero as count_nonzero
from burngen.xp._reductions import cumulative_prod as cumulative_prod
from burngen.xp._reductions import cumulative_sum as cumulative_sum
from burngen.xp._reductions import diff as diff
from burngen.xp._reductions import matmul as matmul
from burngen.xp._reductions import max as max
from burngen.xp._reductions import mean as mean
from burngen.xp._reductions import min as min
from burngen.xp._reductions import prod as prod
from burngen.xp._reductions import std as std
from burngen.xp._reductions import sum as sum
from burngen.xp._reductions import tensordot as tensordot
from burngen.xp._reductions import var as var
from burngen.xp._reductions import vecdot as vecdot
from burngen.xp._searching import argmax as argmax
from burngen.xp._searching import argmin as argmin
from burngen.xp._searching import argsort as argsort
from burngen.xp._searching import nonzero as nonzero
from burngen.xp._searching import searchsorted as searchsorted
from burngen.xp._searching import sort as sort
from burngen.xp._searching import unique_all as unique_all
from burngen.xp._searching import unique_counts as unique_counts
from burngen.xp._searching import unique_inverse as unique_inverse
from burngen.xp._searching import unique_values as unique_values
from burngen.xp._shapes import broadcast_arrays as broadcast_arrays
from burngen.xp._shapes import broadcast_to as broadcast_to
from burngen.xp._shapes import concat as concat
from burngen.xp._shapes import expand_dims as expand_dims
from burngen.xp._shapes import flip as flip
from burngen.xp._shapes import matrix_transpose as matrix_transpose
from burngen.xp._shapes import moveaxis as moveaxis
from burngen.xp._shapes import permute_dims as permute_dims
from burngen.xp._shapes import repeat as repeat
from burngen.xp._shapes import reshape as reshape
from burngen.xp._shapes import roll as roll
from burngen.xp._shapes import squeeze as squeeze
from burngen.xp._shapes import stack as stack
from burngen.xp._shapes import take as take
from burngen.xp._shapes import take_along_axis as take_along_axis
from burngen.xp._shapes import tile as tile
from burngen.xp._shapes import tril as tril
from burngen.xp._shapes import triu as triu
from burngen.xp._shapes import unstack as unstack
from burngen.xp._shapes import where as where

__array_api_version__ = "2024.12"

newaxis = None
bool = _as_dtype("bool")
int8 = _as_dtype("int8")
int16 = _as_dtype("int16")
int32 = _as_dtype("int32")
int64 = _as_dtype("int64")
uint8 = _as_dtype("uint8")
uint16 = _as_dtype("uint16")
uint32 = _as_dtype("uint32")
uint64 = _as_dtype("uint64")
float16 = _as_dtype("float16")
float32 = _as_dtype("float32")
float64 = _as_dtype("float64")

__all__ = [name for name in dir() if not name.startswith("_")]
