"""The layers' computations as plain functions, and the losses. Import this as `F`."""

import typing as _typing

from burngen.nn.attend import attention as attention
from burngen.nn.attend import scaled_dot_product_attention as scaled_dot_product_attention
from burngen.tensor import concat as concat
from burngen.tensor import linear as linear
from burngen.tensor import log_softmax as log_softmax
from burngen.tensor import softmax as softmax
from burngen.tensor import stack as stack
from burngen.tensor import where as where
from burngen.tensor.ops.activation import elu as elu
from burngen.tensor.ops.activation import gelu as gelu
from burngen.tensor.ops.activation import glu as glu
from burngen.tensor.ops.activation import hard_sigmoid as hard_sigmoid
from burngen.tensor.ops.activation import hard_swish as hard_swish
from burngen.tensor.ops.activation import hardtanh as hardtanh
from burngen.tensor.ops.activation import leaky_relu as leaky_relu
from burngen.tensor.ops.activation import log_sigmoid as log_sigmoid
from burngen.tensor.ops.activation import mish as mish
from burngen.tensor.ops.activation import prelu as prelu
from burngen.tensor.ops.activation import relu6 as relu6
from burngen.tensor.ops.activation import selu as selu
from burngen.tensor.ops.activation import softplus as softplus
from burngen.tensor.ops.conv import conv1d as conv1d
from burngen.tensor.ops.conv import conv2d as conv2d
from burngen.tensor.ops.conv import conv3d as conv3d
from burngen.tensor.ops.conv import conv_transpose1d as conv_transpose1d
from burngen.tensor.ops.conv import conv_transpose2d as conv_transpose2d
from burngen.tensor.ops.conv import conv_transpose3d as conv_transpose3d
from burngen.tensor.ops.ctc import ctc_loss as ctc_loss
from burngen.tensor.ops.dropout import dropout as dropout
from burngen.tensor.ops.interpolation import interpolate as interpolate
from burngen.tensor.ops.lookup import embedding as embedding
from burngen.tensor.ops.lookup import one_hot as one_hot
from burngen.tensor.ops.loss import binary_cross_entropy as binary_cross_entropy
from burngen.tensor.ops.loss import (
    binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
)
from burngen.tensor.ops.loss import cross_entropy as cross_entropy
from burngen.tensor.ops.loss import huber_loss as huber_loss
from burngen.tensor.ops.loss import kl_div as kl_div
from burngen.tensor.ops.loss import l1_loss as l1_loss
from burngen.tensor.ops.loss import mse_loss as mse_loss
from burngen.tensor.ops.loss import smooth_l1_loss as smooth_l1_loss
from burngen.tensor.ops.norm import group_norm as group_norm
from burngen.tensor.ops.norm import layer_norm as layer_norm
from burngen.tensor.ops.norm import local_response_norm as local_response_norm
from burngen.tensor.ops.norm import rms_norm as rms_norm
from burngen.tensor.ops.padding import pad as pad
from burngen.tensor.ops.patches import fold4d as fold4d
from burngen.tensor.ops.patches import pixel_shuffle as pixel_shuffle
from burngen.tensor.ops.patches import pixel_unshuffle as pixel_unshuffle
from burngen.tensor.ops.patches import unfold4d as unfold4d
from burngen.tensor.ops.pool import adaptive_avg_pool1d as adaptive_avg_pool1d
from burngen.tensor.ops.pool import adaptive_avg_pool2d as adaptive_avg_pool2d
from burngen.tensor.ops.pool import avg_pool1d as avg_pool1d
from burngen.tensor.ops.pool import avg_pool2d as avg_pool2d
from burngen.tensor.ops.pool import max_pool1d as max_pool1d
from burngen.tensor.ops.pool import max_pool2d as max_pool2d
from burngen.tensor.ops.vectors import cosine_similarity as cosine_similarity
from burngen.tensor.ops.vectors import normalize as normalize

if _typing.TYPE_CHECKING:
    # These are rows of the table, which mypy would not let share a dict with the other functions.
    from burngen.tensor import Tensor

    def relu(x: Tensor) -> Tensor: ...
    def sigmoid(x: Tensor) -> Tensor: ...
    def silu(x: Tensor) -> Tensor: ...
    def tanh(x: Tensor) -> Tensor: ...
else:
    from burngen.tensor.ops.activation import relu as relu
    from burngen.tensor.ops.activation import sigmoid as sigmoid
    from burngen.tensor.ops.activation import silu as silu
    from burngen.tensor.ops.elementwise import tanh as tanh

__all__ = [name for name in dir() if not name.startswith("_")]
