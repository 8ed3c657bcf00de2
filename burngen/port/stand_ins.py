"""PyTorch code that is ported in place of a library's own, which is mostly fast paths and caches.

The proof still runs the library's. Each function has the name and the parameters of its original.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class TransformerEncoder:
    def forward(
        self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, **_: Any
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder:
    def forward(
        self: Any,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        **_: Any,
    ) -> Tensor:
        for layer in self.layers:
            tgt = layer(
                tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
            )
        return tgt if self.norm is None else self.norm(tgt)


class BatchNorm:
    def forward(self: Any, input: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if mean is None or self.training:
            return F.batch_norm(input, mean, var, self.weight, self.bias, True, eps=self.eps)
        return F.batch_norm(input, mean, var, self.weight, self.bias, eps=self.eps)


class InstanceNorm:
    def forward(self: Any, input: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if mean is None or self.training:
            return F.instance_norm(input, mean, var, self.weight, self.bias, eps=self.eps)
        return F.batch_norm(input, mean, var, self.weight, self.bias, eps=self.eps)


class LSTMCell:
    def forward(self: Any, input: Tensor, hx: Any = None) -> tuple[Tensor, Tensor]:
        h, c = [input.new_zeros(*input.shape[:-1], self.hidden_size)] * 2 if hx is None else hx
        gates = F.linear(input, self.weight_ih, self.bias_ih)
        i, f, g, o = (gates + F.linear(h, self.weight_hh, self.bias_hh)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


class GRUCell:
    def forward(self: Any, input: Tensor, hx: Any = None) -> Tensor:
        h = input.new_zeros(*input.shape[:-1], self.hidden_size) if hx is None else hx
        r, z, n = F.linear(input, self.weight_ih, self.bias_ih).chunk(3, -1)
        hr, hz, hn = F.linear(h, self.weight_hh, self.bias_hh).chunk(3, -1)
        return torch.lerp((n + (r + hr).sigmoid() * hn).tanh(), h, (z + hz).sigmoid())


class Rearrange:
    def forward(self: Any, input: Tensor) -> Tensor:
        from einops import rearrange

        return rearrange(input, self.pattern, **self.axes_lengths)


class Reduce:
    def forward(self: Any, input: Tensor) -> Tensor:
        from einops import reduce

        return reduce(input, self.pattern, self.reduction, **self.axes_lengths)


def create_causal_mask(config: Any, inputs_embeds: Tensor, attention_mask: Any, **_: Any) -> Any:
    """What to add to the scores, to hide later keys and padding."""
    positions = torch.arange(inputs_embeds.shape[1], device=inputs_embeds.device)
    hidden = (positions[:, None] < positions)[None, None]
    if attention_mask is not None:
        hidden = hidden | (attention_mask[:, None, None, :] == 0)
    return hidden.to(inputs_embeds.dtype) * torch.finfo(inputs_embeds.dtype).min


def create_bidirectional_mask(
    config: Any, inputs_embeds: Tensor, attention_mask: Any, **_: Any
) -> Any:
    """What to add to the scores, to hide padding."""
    if attention_mask is None:
        return None
    hidden = attention_mask[:, None, None, :] == 0
    return hidden.to(inputs_embeds.dtype) * torch.finfo(inputs_embeds.dtype).min


STAND_INS: dict[str, Callable[..., Any]] = {
    "torch.nn.modules.transformer.TransformerEncoder.forward": TransformerEncoder.forward,
    "torch.nn.modules.transformer.TransformerDecoder.forward": TransformerDecoder.forward,
    "torch.nn.modules.batchnorm._BatchNorm.forward": BatchNorm.forward,
    "torch.nn.modules.instancenorm._InstanceNorm.forward": InstanceNorm.forward,
    "torch.nn.modules.rnn.LSTMCell.forward": LSTMCell.forward,
    "torch.nn.modules.rnn.GRUCell.forward": GRUCell.forward,
    "einops.layers.torch.Rearrange.forward": Rearrange.forward,
    "einops.layers.torch.Reduce.forward": Reduce.forward,
    "transformers.masking_utils.create_causal_mask": create_causal_mask,
    "transformers.masking_utils.create_bidirectional_mask": create_bidirectional_mask,
}
