"""Each row of `spellings.txt`, under each of its names, against PyTorch itself.

A case is a PyTorch expression over the tensors of `inputs`. `«a b»` stands for a case with each.
"""

import functools
import itertools
import re
import runpy
from importlib import resources
from unittest import mock

import numpy as np
import pytest
import torch

from burngen import BurngenError, port
from burngen.backend import use_backend
from burngen.port import spellings
from tests.port.support import arrays, as_burngen, assert_agree, load

# PyTorch warns of several forms that models still use.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:<run_path>")

SOURCE = """\
import einops
import numpy as np
import torch
from torch import inf, nan
from torch.distributions import Categorical, Normal
from torch.nn import functional as F
from torch.nn.functional import scaled_dot_product_attention as attend


class Cases(torch.nn.Module):
    def forward(self, x, y, i, k, b, m, v, g, w):
{body}
"""
DYNAMIC = {name: {0: "n"} for name in "xyikbg"}


def inputs(n):
    """`i` has ties and both signs, `k` indexes any axis but the first, and `g` is an image."""
    generator = torch.Generator().manual_seed(n)
    normal = functools.partial(torch.randn, generator=generator)
    whole = functools.partial(torch.randint, size=(n, 4, 5), generator=generator)
    return {
        "x": 2 * normal(n, 4, 5),
        "y": normal(n, 4, 5),
        "i": whole(-3, 4),
        "k": whole(0, 4),
        "b": whole(0, 2) > 0,
        "m": normal(4, 5),
        "v": normal(5),
        "g": normal(n, 4, 6, 7),
        "w": normal(4, 2, 3, 2),
    }


CASES = {
    "attributes": """
        x.«shape ndim mT data»; m.T
        x.«size dim ndimension numel nelement detach»()
        x.size(-1); x.size(dim=0); len(x); x.shape[1:].numel(); torch.numel(x)
        x.detach().requires_grad; i.to(x.dtype); i.to(torch.get_default_dtype())
        i.sum().item(); i[0].tolist(); i.numpy()
        x.reshape(torch.Size([-1, 2]))
        [torch.is_tensor(one) for one in (x, 2)]; [one.is_floating_point() for one in (x, i, b)]
        x * torch.finfo(x.dtype).eps * 1e7; torch.iinfo(torch.int16).max
    """,
    "dtypes": """
        x.«contiguous clone cpu long int bool»()
        torch.autograd.Variable(x)
        x.to(i); i.to(x); x.to(torch.bool); x.to(dtype=torch.int32, device=x.device)
        x.to("cpu"); i.to(x.device, torch.float32); x.to(device=i.device, non_blocking=True)
        x.type(«torch.long torch.LongTensor»); i.type(torch.FloatTensor); x.type_as(i)
        x.type(i.type())
        b.float(); k.byte(); (i / 7).«half bfloat16»().float()
        x.clone().copy_(v); i.clone().copy_(y); x.clone().zero_()
        x.clone().fill_(2); i.clone().fill_(2.5); x.clone().fill_(v[0]); b.clone().fill_(1)
    """,
    "new": """
        torch.«zeros ones»(len(x), 2); torch.ones((2,), dtype=torch.bool); torch.ones(size=[3])
        torch.zeros(x.shape, device=x.device); torch.zeros(*x.shape[1:]); torch.ones(())
        torch.empty(2, 3).fill_(1); torch.empty_like(i, dtype=x.dtype).zero_()
        torch.full((2, len(x)), «3 1.5 True»); torch.full([2], 3, dtype=x.dtype)
        torch.«zeros_like ones_like»(i); torch.ones_like(x, dtype=torch.long)
        torch.full_like(«x i», -2.5); torch.full_like(b, 2, dtype=x.dtype)
        i.new_«zeros ones»(2, 3); x.new_ones(v.shape, dtype=torch.bool); x.new_empty(2).zero_()
        x.new_full((2,), 3); x.new_tensor([1, 2]); x.new_tensor(3, dtype=torch.long)
        x.new(2, 3).zero_(); i.new(v.size()).fill_(2); x.new([2, 3]); x.new(3).zero_()
        torch.«as_tensor tensor»(x); torch.«as_tensor tensor»(i, dtype=torch.float32)
        torch.«as_tensor tensor»([[1, len(x)]]); torch.tensor(0.5); torch.tensor([True])
        torch.from_numpy(np.arange(len(x))); torch.scalar_tensor(3)
        torch.«Tensor FloatTensor LongTensor»([2, 3])
        torch.«Tensor FloatTensor LongTensor»(2, 3).zero_(); torch.Tensor(v.size()).zero_()
        torch.arange(len(x)); torch.arange(2.5); torch.arange(3, dtype=x.dtype)
        torch.arange(7, -2, -3); torch.arange(0, 1, 0.3); torch.arange(start=1, end=4)
        torch.linspace(0, 2, len(x)); torch.linspace(1, -1, steps=1)
        torch.eye(len(x)); torch.eye(2, 3, dtype=torch.long)
        torch.meshgrid(v, m[:, 0]); torch.meshgrid([v, m[:, 0]], indexing="xy")
        torch.nn.Transformer.generate_square_subsequent_mask(len(x))
    """,
    "distributions": """
        F.«dropout dropout1d dropout2d»(x, 0.3, False); F.dropout3d(g, training=False)
        Categorical(logits=x).log_prob(k[..., 0]); Categorical(x.abs()).log_prob(k[..., 0])
        Categorical(logits=x.masked_fill(v == v.max(), -inf)).entropy()
        Categorical(k * (v != v.max()) + (v == v.min()) * 0.5).«entropy() log_prob(k[...,0])»
        Normal(x, v.exp()).log_prob(y); Normal(x, 2.0).entropy(); Normal(0, 2).log_prob(x)
    """,
    "shapes": """
        x.«view reshape»(-1, 10); x.view(size=(-1, 2)); torch.reshape(x, shape=[-1])
        x.view(*x.shape[:-1], 1, -1); x.view(x.size()[:1] + (20,)); x.view(-1)
        x.«view_as reshape_as»(y.mT)
        x.permute(2, 0, 1); x.permute((-1, 0, 1)); torch.permute(x, dims=[1, 2, 0])
        x.«transpose swapaxes swapdims»(-1, 0); m.t(); v.t()
        x.«movedim moveaxis»(0, -1); x.movedim((0, 1), (2, 0))
        x.flatten(); g.flatten(1, -2); torch.flatten(g, start_dim=2); x.ravel(); v[0].flatten()
        g.unflatten(«2 -2», (-1, 2)); x.mT.unflatten(-1, [2, 2])
        x.unsqueeze(«0 -1 -2»); m[None, :, None].squeeze(); x[:, :1].squeeze(-2)
        x.squeeze(1); x[None, :, :1].squeeze((0, 2)); x.squeeze(0)
        x[:, :1].expand(2, -1, 3, -1); v.«expand broadcast_to»((2, 5)); v.expand_as(x)
        torch.broadcast_tensors(m, i[..., :1])
        m.«repeat tile»(2, 1, 3); v.repeat(2); m.tile((2,)); m.repeat([1, len(x)])
        x.repeat_interleave(2, dim=-2); m.repeat_interleave(2); v.repeat_interleave(k[0, 0], 0)
        x.flip(-1); x.flip(0, 2); torch.flip(x, dims=[1]); torch.flip(b, (0, 1))
        x.roll(2); x.roll(-7, 1); torch.roll(x, shifts=(1, -2), dims=(0, -1))
        x.«tril triu»(-1); b.triu(diagonal=1); torch.tril(i)
        x.narrow(-1, 1, 3); x.narrow(1, -3, 2); x.narrow(1, -2, 2); x.select(-1, -2)
        torch.«cat concat concatenate»([x, y[:, :1]], 1); torch.cat((i, y), axis=-1)
        torch.stack([x, y], -2); torch.stack((v, v))
        torch.«hstack vstack»([x, y]); torch.«hstack vstack»((v, v))
        x.chunk(«2 4», -1); x.chunk(3, dim=1); m.chunk(9)
        x.split(2, -1); torch.split(x, [1, 3], dim=1); m.split(split_size=3); x.unbind(-2)
        F.pad(x, (1, 2)); F.pad(x, [0, 1, 2, 0], value=-1.5); F.pad(x, (-1, 2, 1, -2))
        F.pad(g, (1, 2, 3, 0), «"reflect" "replicate" "circular"»); F.pad(b, (1, 0), value=True)
        v.diag(); b[0, 0].diag(); v.masked_fill(v > 0, inf).diag(); x.diag_embed()
        m.«diag diagonal»(); m.T.diag()
    """,
    "indexing": """
        x.gather(«1 -1», k); torch.gather(x, dim=2, index=k[..., :2])
        x.gather(«1 -1», k[:1, :1, :3]); x.take_along_dim(k[:1], 1)
        x.index_select(-1, k[0, 0]); x.index_select(1, k[0, 0, 0])
        x.masked_fill(b[:, :1], -inf); i.masked_fill(b, -1e4); x.masked_fill(b, v[0])
        b.masked_fill(i > 0, 1); x.clone().masked_fill_(b, 2); x.masked_select(b[0])
        torch.where(b, x, 0); torch.where(b, 1, 0); torch.where(b, 1.5, i); x.where(b, v)
        torch.where(b); i.nonzero(); torch.nonzero(b[0], as_tuple=True)
        m.index_add(0, k[0, 0, :4], y[0]); x.index_add(-1, k[0, 0], y)
        x.scatter(-1, y.argsort(-1)[..., :2], y[..., :2]); x.scatter(1, k[:, :1], 2)
        i.scatter(-1, k[:1, :2], value=9); b.scatter(2, k, True); x.scatter_add(«1 -1», k, y)
        x.«scatter scatter_add»(1, k[:, :1, :3], y)
        F.one_hot(k, 6); F.one_hot(k, num_classes=4); F.embedding(k, m, «None 1 -1»)
    """,
    "arithmetic": """
        x.«add sub subtract»(v, alpha=2); torch.add(i, 1.5); b.add(i > 0); x.clone().sub_(y)
        x.«mul multiply div divide true_divide»(v); torch.div(i, 2); b.mul(1); b.add(0)
        i.«div divide»(2 * k - 3, rounding_mode=«"floor" "trunc"»)
        x.div(-0.7, rounding_mode=«"floor" "trunc"»)
        torch.div(i * 50_001, 50_000, rounding_mode="trunc")
        «i x».«floor_divide remainder fmod»(-2); i.«remainder fmod»(2 * k - 3)
        i.pow(2); x.pow(3); torch.pow(2, x); k.pow(0.5); x.abs().pow(y)
        i.«neg negative square»(); (2 * i + 1).reciprocal()
        x.«addcmul addcdiv»(y, v, value=0.5); x.lerp(y, 0.3); torch.lerp(x, y, v)
        (i / 2).«abs ceil floor round sign trunc»(); i.«abs ceil floor round sign trunc»()
        «x i».«cos erf exp exp2 expm1 sin tanh asinh atan cosh sinh deg2rad»(); i.tan()
        (k + 1).«log log1p log2 log10 rsqrt sqrt acosh»()
        (i / 4).«acos asin atanh»(); x.sigmoid().logit(); torch.sigmoid_(x + 1)
        «(i/k) i».«isfinite isinf isnan»()
        (i.float() / k).nan_to_num(); (i / k).nan_to_num(7, 0.5, neginf=-0.5)
        x.«atan2 hypot logaddexp maximum minimum»(v); torch.maximum(i, y); i.atan2(k)
        x.«clamp clip»(-1, 0.5); i.clamp(max=0.5); x.clamp(min=v); x.clamp(1, -1); i.clamp(0)
        «x i».«clamp_min clamp_max»(1)
        i.«eq ne not_equal lt less le less_equal gt greater ge greater_equal»(k)
        x.equal(x + 0); torch.equal(x, y); x.equal(v)
        i.logical_not(); i.«logical_and logical_or logical_xor»(k)
        «b i».bitwise_not(); i.«bitwise_and bitwise_or»(k)
    """,
    "products": """
        x.«matmul bmm»(y.mT); m.mm(m.T); m.mm(mat2=m.T); x.bmm(mat2=y.mT); i.matmul(k.mT)
        m.mv(v); v.dot(m[0]); v.«outer ger»(m[:, 0]); torch.matmul(v, x.mT)
        torch.addmm(v[:4], m, m.T, beta=0.5, alpha=2); torch.baddbmm(m[:, :4], x, y.mT)
        torch.addmm(v[:4] * nan, m, m.T, beta=0); torch.baddbmm(v[:4], x, y.mT, beta=0, alpha=2)
        torch.einsum("b i d, b j d -> b i j", x, y); torch.einsum("...ij,j", [x, v])
        torch.einsum("ii", m[:, :4]); torch.einsum("bij,bij->b", i, k)
        einops.einsum(x, "batch row col -> col batch")
        einops.einsum(x, y, "... row d, ... row2 d -> ... row2 row")
        einops.einsum(x, m, v, "b h w, h w, w -> h b")
        torch.tensordot(x, m); torch.tensordot(x, m, dims=([1], [0])); torch.tensordot(v, m, 0)
        F.linear(x, m); F.linear(x, m, bias=v[:4]); F.linear(v, m)
        F.bilinear(x[..., :2], y[..., :3], w[..., 0], «None v[:4]»)
    """,
    "reductions": """
        x.«sum mean prod amax amin logsumexp argmax argmin»(-2, keepdim=True)
        x.«sum mean amax amin logsumexp var std»([0, -1]); x.sum(axis=1, keepdims=True)
        b.sum(); b.sum(1, dtype=torch.float32); i.mean(dtype=x.dtype); i.prod(-1); b.amax(1)
        «b i».«all any»(1); b.any(); i.«argmax argmin»(); i.«argmax argmin»(dim=1)
        x.«max min»(); x.«max min»(v); i.«max min»(1); torch.«max min»(x, dim=-1, keepdim=True)
        x.max(1).values; x.min(-1).indices; b.max(-1)
        x.«var std»(1, correction=2); x.«var std»(); x.«var std»(False); x.std(-1, False, True)
        torch.«var_mean std_mean»(x, 1, keepdim=True); torch.var_mean(x, unbiased=False)
        x.norm(); x.norm(«1 3 inf "fro" None», (1, 2)); torch.norm(x, dim=-1, keepdim=True)
        torch.linalg.vector_norm(x, «1 2.5 inf», 1); torch.linalg.vector_norm(x, dim=(0, 1))
        torch.linalg.norm(x); torch.linalg.norm(x, 1, -1); torch.linalg.norm(x, dim=(1, 2))
        «x b».cumsum(1); i.cumsum(-1, dtype=torch.float32); «y i».cumprod(-1)
        x.diff(); x.diff(2, 1, prepend=y[:, :1], append=y); i.count_nonzero(«1 None»)
        x.topk(2); x.topk(3, dim=1, largest=False); i.topk(2, 1).values
        k.byte().topk(2, largest=False)[0]
        x.sort(1); i.sort(descending=True, stable=True); x.argsort(1, True); i.argsort(stable=True)
        torch.cdist(x, y[:, :3], «2 1 inf»); torch.cdist(m, m)
    """,
    "activations": """
        F.«relu relu6 selu silu mish hardsigmoid hardswish elu celu leaky_relu hardtanh»(2 * x)
        F.«sigmoid gelu logsigmoid softplus softsign tanhshrink softshrink hardshrink»(30 * y)
        torch.special.expit(x); i.relu(); i.sigmoid(); F.relu(x + 1, inplace=True)
        F.«relu_ elu_ leaky_relu_ hardtanh_»(x + 1); F.gelu(x, approximate="tanh")
        F.«leaky_relu elu celu softplus»(x, 0.3); F.«softshrink hardshrink»(i / 2, 1.0)
        F.prelu(x, v[:4]); F.prelu(v, v[:1]); F.glu(x, 1); F.hardtanh(x, -0.5, max_val=2)
        F.softplus(x, 2, threshold=1); F.threshold(i / 2, 0.5, -3)
        F.«softmax log_softmax softmin»(x, 1); x.softmax(dim=-1)
        i.«softmax log_softmax»(1, torch.float32); F.softmax(i, -1, dtype=torch.float32)
        F.«softmax log_softmax»(«x m»)
    """,
    "convolutions": """
        F.conv1d(x, w[..., 0], v[:4], 2, 1, 1, 2); F.conv1d(x[0], w[..., 0], groups=2)
        F.conv2d(g[0], w, groups=2); F.conv3d(g[:1], w[:, None]); F.conv_transpose1d(m, w[..., 0])
        F.conv_transpose2d(g[0], w); F.conv_transpose3d(g[:1], w[None])
        F.«max_pool1d avg_pool1d adaptive_avg_pool1d»(m, 2); F.adaptive_avg_pool2d(x, 3)
        F.max_pool3d(g[:, None], «2 (1,2,3)»); F.max_pool3d(g.unflatten(1, (2, 2)), 3, 2, 1)
        F.max_pool3d(g[:, None], (3, 2, 2), (2, 1, 3), (0, 1, 0), ceil_mode=True)
        F.conv2d(g, w, None, (2, 1), [0, 1], (1, 2), 2)
        F.conv2d(g, w, padding=«"same" "valid"», groups=2)
        F.conv3d(g[:, None], w[:, None], stride=(1, 2, 1), padding=1)
        F.conv_transpose1d(x, w[..., 0], v[:4], 3, 1, 2, 2, 2)
        F.conv_transpose2d(g, w, stride=(2, 1), padding=(1, 0), output_padding=(1, 0))
        F.conv_transpose3d(g[:, None], w[None], stride=2)
        F.«max_pool1d avg_pool1d»(x, 2); F.max_pool1d(x, 2, 1, 1, 2); F.max_pool2d(g, (2, 3))
        F.«max_pool2d avg_pool2d»(g, 3, 2, 1, ceil_mode=True); F.«max_pool2d avg_pool2d»(x, 2)
        F.avg_pool2d(g, 3, 2, 1, True, False); F.avg_pool1d(x, (2,), ceil_mode=True)
        F.avg_pool3d(g.unflatten(1, (2, 2)), 2); F.avg_pool3d(g[:, None], (1, 2, 3), 2, (0, 1, 1))
        F.adaptive_avg_pool2d(g, «(None,3) (4,None) 1 (4,9)»); F.adaptive_avg_pool1d(x, 3)
        F.adaptive_avg_pool3d(g, 1); F.adaptive_max_pool1d(x, 1); F.adaptive_max_pool2d(g, (1, 1))
        F.«interpolate upsample»(g, scale_factor=2); F.interpolate(g, (4, 9), mode="nearest-exact")
        F.interpolate(g, scale_factor=1.5, mode=«"nearest" "bilinear" "bicubic"»)
        F.interpolate(x, 8, mode="linear", align_corners=True); F.interpolate(g, x.shape[1:])
        F.interpolate(g[:, None], scale_factor=2, mode=«"nearest" "trilinear"»)
        F.unfold(g, (2, 3), 2, 1, (1, 2))
        F.fold(x[..., :4], (3, 4), 2, (1, 2))
        x.unfold(«1 -1», 2, 2); F.pixel_shuffle(g, 2); F.pixel_unshuffle(g[..., :6], 3)
    """,
    "norms": """
        F.layer_norm(x, (5,)); F.layer_norm(x, [5], v, v, 0.1); F.layer_norm(x, (4, 5), m)
        F.layer_norm(x, x.shape[1:]); F.layer_norm(x, (4, 5), bias=m)
        F.rms_norm(x / 1000, (5,)); F.rms_norm(x, [5], v, eps=0.1)
        F.group_norm(g, 2); F.group_norm(x, 2, v[:4], v[1:], 0.1); F.group_norm(x, 1, bias=v[1:])
        F.instance_norm(g); F.instance_norm(x, None, None, v[:4], v[1:], True, 0.1, 0.2)
        F.batch_norm(«g x[...,0]», v[:4].detach(), v[1:].detach().exp(), v[1:], v[:4], eps=0.1)
        F.batch_norm(«g m.T», None, None, v[1:], training=True)
        F.local_response_norm(«x g», «2 3», 0.5, 0.6, 2.0)
        F.normalize(x); F.normalize(x, 1, -1); F.normalize(x * 0.01, eps=0.5)
        F.cosine_similarity(x, y); torch.cosine_similarity(x, v, -1)
        F.cosine_similarity(x, y, eps=3)
        F.pairwise_distance(x, y); F.pairwise_distance(x, v, 1, 0.5, True)
        torch.«rnn_tanh_cell rnn_relu_cell»(x[:, 0], y[:, :, 0], m, m[:, 1:], v[1:], v[:4])
    """,
    "attention": """
        attend(x, y, y[..., :3], is_causal=«True False», scale=0.3)
        attend(g, g + 1, g * 2, is_causal=«True False»)
        attend(g, g[:, :2], g[:, 2:], enable_gqa=True)
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], «m b[:,None] b[0]»)
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], m[:, None] > m)
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], m[:, None] * m)
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], b[0].tril(-1))
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], m[:, :1].gt(0).log().expand(4, 5))
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], m.where(b[0], -inf))
        attend(g[:, :, :3], g, g, is_causal=True)
        attend(x[:, :2], y, y, is_causal=True)
        x[..., :1] * torch.hann_window(«5 6», periodic=«True False»)
        attend(g[:, :, :4], g[:, :, 1:], g[:, :, 1:], «m b[0] b[0].triu(1)», is_causal=True)
        attend(g, g[:, :, :3], g[:, :, :3], is_causal=True)
        attend(x, y, y, «b[...,:4].tril(-1) m[:,:4] x[...,1:]»)
    """,
    "losses": """
        F.cross_entropy(x, y.softmax(1), «None v[:4].detach().exp()», label_smoothing=0.1)
        F.cross_entropy(m, y[0].softmax(-1), reduction="none"); F.cross_entropy(v, k[0, 0, 0])
        F.cross_entropy(v, m[0].softmax(0))
        F.cross_entropy(m, k[0, 0, :4], v.detach().exp(), label_smoothing=0.2, reduction="sum")
        F.cross_entropy(x, k[:, 0], v[:4].detach().exp(), ignore_index=1, label_smoothing=0.1)
        F.«cross_entropy nll_loss»(x, k[:, 0].masked_fill(b[:, 0], -100), reduction="none")
        F.nll_loss(x, k[:, 0], ignore_index=2, reduction=«"mean" "sum"»); F.nll_loss(m, k[0, :, 0])
        F.«mse_loss l1_loss smooth_l1_loss huber_loss»(x, y, reduction=«"mean" "none"»)
        F.«mse_loss l1_loss smooth_l1_loss huber_loss»(x, v)
        F.smooth_l1_loss(x, y, beta=«0.3 0.0»); F.huber_loss(x, y, "sum", 0.3)
        F.binary_cross_entropy(x.sigmoid(), k / 3); F.binary_cross_entropy(k / 3, b.float())
        F.binary_cross_entropy_with_logits(x, k / 3, pos_weight=v.detach().exp())
        F.kl_div(x, k / 3, reduction=«"mean" "batchmean" "none"»); F.kl_div(x, y, log_target=True)
    """,
}

# The port's proof gives PyTorch the same noise for these.
NOISE = """
    torch.«rand randn»(len(x), 2); torch.«rand randn»(x.shape); torch.«rand_like randn_like»(x)
    torch.«rand_like randn_like»(i, dtype=x.dtype); x.new(x.size()).«normal_ uniform_»()
    torch.bernoulli(x.sigmoid()); x.new_empty(len(x), 9).bernoulli_(0.3)
    i.clone().bernoulli_(p=0.7); torch.randint(«3 -2,4», (len(x), 2), dtype=«None x.dtype»)
    F.dropout(x, 0.3); Normal(x, v.exp()).rsample()
"""

# For these it cannot, so they run only in training. Each has a mean and a deviation at each place.
DRAWS = """
    x.new_empty(4000, 2).normal_(3, 0.5)
    Normal(v.expand(4000, 5), m[0].sigmoid()).sample()
    Categorical(logits=m.expand(4000, 4, 5)).sample()
    F.dropout1d(x.new_ones(4000, «3 2,3»), 0.3).mean(-1)
    F.dropout2d(x.new_ones(4000, 2, «3 3,3»), 0.3).flatten(2).mean(-1)
    F.dropout3d(x.new_ones(4000, «2,2,2 3,2,2,2»), 0.3).mean((-1, -2, -3))
"""

# Each would be wrong in the row that it nearly fits.
LEFT = """
    x.view(torch.int32)
    x.type("torch.LongTensor")
    x.«sum amax»(())
    m.norm("nuc")
    torch.linalg.norm(m, 2)
    torch.var_mean(x, False)
    i.nan_to_num()
    b.diff()
    x.norm(«0 0.5 -inf»)
    attend(«m g[None]», «m g[None]», «m g[None]»)
    F.one_hot(k, -1)
    F.avg_pool2d(g, 2, divisor_override=3)
    F.adaptive_max_pool2d(g, 2)
    F.interpolate(g, 3, mode="bilinear", antialias=True)
    F.instance_norm(x, torch.zeros(4), torch.ones(4))
    F.nll_loss(x, k[:, 0], v[:4].detach())
"""


def expanded(text):
    """Choices that are written alike in one case go together, and others in all combinations."""
    cases = []
    for line in text.strip().splitlines():
        for case in line.strip().split("; "):
            choices = list(dict.fromkeys(re.findall("«(.*?)»", case)))
            for words in itertools.product(*map(str.split, choices)):
                chosen = dict(zip(choices, words, strict=True))
                cases.append(re.sub("«(.*?)»", lambda found, c=chosen: c[found[1]], case))
    return cases


def module_of(body, folder):
    path = folder / "cases.py"
    path.write_text(SOURCE.format(body="\n".join(" " * 8 + line for line in body)), "utf-8")
    return runpy.run_path(str(path))["Cases"]()


def returning(cases):
    return ["return [", *(f"    {case}," for case in cases), "]"]


def in_training(cases):
    return ["if not self.training:", "    return x", *returning(cases)]


BODIES = {name: returning(expanded(text)) for name, text in CASES.items()} | {
    "noise": returning(expanded(NOISE)),
    "draws": in_training(expanded(DRAWS)),
    "double": ["return (x.double() + 1e9 - 1e9).float()"],
    "unseen": [
        "if x.shape[0] < 99:",
        "    return x",
        "return x.cuda().to((i + 1).dtype), i.to(torch.get_default_dtype())",
    ],
}


@pytest.fixture(scope="module")
def port_of(tmp_path_factory):
    """Ports a body once. Gives the module, the port's file, and the rows that were taken."""

    @functools.cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        module, spelling_of = module_of(BODIES[name], folder), spellings.Row.spelling_of
        with mock.patch.object(spellings.Row, "spelling_of", autospec=True) as spy:
            spy.side_effect = spelling_of
            path = port.from_torch(module, folder / "model.py", inputs(3), dynamic=DYNAMIC)
        return module, path, {call.args for call in spy.call_args_list}

    return run


@pytest.mark.parametrize("group", CASES)
def test_a_row_computes_what_pytorch_does_at_another_size(backend, port_of, group):
    module, path, _ = port_of(group)
    assert_agree(load(path).valid(), module, **inputs(5))


def test_double_keeps_its_precision(port_of):
    module, path, _ = port_of("double")
    with use_backend("numpy"):  # JAX has no float64 by default.
        assert_agree(load(path).valid(), module, **inputs(5))


def test_a_row_fits_code_that_the_example_does_not_reach(backend, port_of):
    module, path, _ = port_of("unseen")
    with mock.patch.object(torch.Tensor, "cuda", torch.Tensor.cpu):
        assert_agree(load(path).valid(), module, **inputs(99))


@pytest.mark.parametrize("group", ["noise", "draws"])
def test_random_rows_have_pytorchs_moments(backend, port_of, group):
    module, path, _ = port_of(group)
    torch.manual_seed(0)
    given = inputs(4000 if group == "noise" else 3)
    ours, theirs = arrays(load(path).train()(**as_burngen(given))), arrays(module.train()(**given))
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, a.dtype.kind) == (b.shape, b.dtype.kind)
        scale = b.std(0).max()
        np.testing.assert_allclose(a.mean(0), b.mean(0), atol=0.1 * scale)
        np.testing.assert_allclose(a.std(0), b.std(0), atol=0.1 * scale)


def test_each_row_is_taken_under_each_of_its_names(port_of):
    taken = set().union(*(port_of(name)[2] for name in BODIES))
    rows = [(row, name) for name, each in spellings.table().items() for row in each]
    assert not [f"{name} in {row.text}" for row, name in rows if (row, name) not in taken]


def test_each_line_of_the_table_is_a_row():
    text = resources.files("burngen.port").joinpath("spellings.txt").read_text("utf-8")
    lines = {line for line in text.replace("\n    ", " ").splitlines() if line[:1].strip("#")}
    assert lines == {row.text for each in spellings.table().values() for row in each}


@pytest.mark.parametrize("case", expanded(LEFT))
def test_a_call_that_no_row_would_get_right_is_left_to_the_user(tmp_path, case):
    module = module_of([f"return {case}"], tmp_path)
    with pytest.raises(BurngenError, match="has no spelling for these arguments"):
        port.from_torch(module, tmp_path / "model.py", inputs(3), dynamic={})
