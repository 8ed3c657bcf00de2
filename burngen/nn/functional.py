"""The layers' computations as plain functions, and the losses. Import this as `F`."""

from burngen.nn.attention import attention
from burngen.tensor import concat, linear, log_softmax, softmax, stack, where
from burngen.tensor.ops.activation import (
    elu,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log_sigmoid,
    prelu,
    relu,
    sigmoid,
    silu,
    softplus,
)
from burngen.tensor.ops.conv import conv1d, conv2d, conv_transpose2d
from burngen.tensor.ops.dropout import dropout
from burngen.tensor.ops.elementwise import tanh
from burngen.tensor.ops.lookup import embedding, one_hot
from burngen.tensor.ops.loss import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    mse_loss,
)
from burngen.tensor.ops.norm import group_norm, layer_norm, rms_norm
from burngen.tensor.ops.pool import adaptive_avg_pool2d, avg_pool2d, max_pool2d

__all__ = [
    "adaptive_avg_pool2d",
    "attention",
    "avg_pool2d",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "concat",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hard_sigmoid",
    "hard_swish",
    "huber_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "one_hot",
    "prelu",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "stack",
    "tanh",
    "where",
]
