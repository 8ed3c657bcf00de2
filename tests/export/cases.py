"""One line of Python for each way to use each operation and layer.

`x` and `y` are floats, `i` and `j` integers from -3 to 5, and `m` and `n` bools, all of shape
`[batch, length, 6]`. `image` is floats `[batch, 4, length + 3, 6]`, and `heads` is floats
`[batch, 2, length, 3]`. `self.NAME` is one of `FIELDS`.
"""

FIELDS = {
    "vector": "Param(Tensor.random(6, low=0.5, high=1.5))",
    "channels": "Param(Tensor.random(4, low=0.5, high=1.5))",
    "matrix": "Param(Tensor.random((6, 6), 'normal', std=0.4))",
    "scalar": "Param(Tensor(0.7))",
    "table": "Tensor.random((16, 6))",
    "kernel": "Param(Tensor.random((4, 2, 2, 3), 'normal', std=0.3))",
    "state": "bg.RunningState(Tensor.random(6))",
    "linear": "nn.Linear(6, 6)",
    "unbiased": "nn.Linear(6, 4, bias=False)",
    "embedding": "nn.Embedding(9, 6)",
    "conv1d": "nn.Conv1d(6, 4, 3, stride=2, padding=2, dilation=2, groups=2)",
    "conv2d": "nn.Conv2d(4, 4, 3, padding=1)",
    "conv_same": "nn.Conv2d(4, 4, (2, 3), stride=2, padding='same', groups=2, bias=False)",
    "conv_up": "nn.ConvTranspose2d(4, 4, 3, stride=2, padding=1, padding_out=1)",
    "causal": "nn.Conv1d(6, 4, 3, padding=(2, 0))",
    "lopsided": "nn.Conv2d(4, 2, 2, padding=((0, 1), (2, 1)))",
    "conv3d": "nn.Conv3d(2, 4, (1, 2, 3), (1, 2, 1), (0, 1, 1), groups=2)",
    "conv3d_same": "nn.Conv3d(2, 2, 2, padding='same')",
    "conv_up1d": "nn.ConvTranspose1d(6, 4, 3, 2, 1, 1, groups=2)",
    "conv_up3d": "nn.ConvTranspose3d(2, 3, 2, (1, 2, 2), (0, 0, 1), (0, 1, 0))",
    "max_pool1d": "nn.MaxPool1d(2, padding=1, dilation=2, ceil_mode=True)",
    "max_ceil": "nn.MaxPool2d(3, 2, ceil_mode=True)",
    "avg_pool1d": "nn.AvgPool1d(3, 2, 1, ceil_mode=True)",
    "avg_ceil": "nn.AvgPool2d(3, (2, 3), 1, count_include_pad=False, ceil_mode=True)",
    "adaptive1d": "nn.AdaptiveAvgPool1d(3)",
    "rnn": "nn.Rnn(6, 6, clip=0.8)",
    "rnn_relu": "nn.Rnn(6, 6, reverse=True, clip=1.5, hidden_activation=nn.Relu())",
    "birnn": "nn.BiRnn(6, 3, batch_first=False)",
    "bigru": "nn.BiGru(6, 3)",
    "max_pool": "nn.MaxPool2d(3, 2, 1)",
    "avg_pool": "nn.AvgPool2d(2)",
    "adaptive": "nn.AdaptiveAvgPool2d((3, 4))",
    "batch_norm": "nn.BatchNorm(4)",
    "group_norm": "nn.GroupNorm(2, 4)",
    "layer_norm": "nn.LayerNorm(6)",
    "rms_norm": "nn.RmsNorm(6)",
    "unshifted": "nn.LayerNorm(6, bias=False)",
    "instance_norm": "nn.InstanceNorm(4)",
    "response": "nn.LocalResponseNorm(3, 0.5, 0.6, 2.0)",
    "response_even": "nn.LocalResponseNorm(2, 0.5)",
    "padded_embedding": "nn.Embedding(9, 6, padding_idx=3)",
    "doubled": "nn.Interpolate2d(scale_factor=(2, 3))",
    "resized": "nn.Interpolate2d((5, 9), mode='linear')",
    "bicubic": "nn.Interpolate2d(scale_factor=(1.5, 0.75), mode='cubic', align_corners=False)",
    "stretched": "nn.Interpolate1d(scale_factor=2.5, mode='linear', align_corners=False)",
    "cubic": "nn.Interpolate1d(7, mode='cubic')",
    "nearest": "nn.Interpolate1d(7, mode='nearest-exact')",
    "shuffle": "nn.PixelShuffle(2)",
    "unshuffle": "nn.PixelUnshuffle(2)",
    "unfold": "nn.Unfold4d((2, 3), stride=(1, 2), padding=(1, 0), dilation=(2, 1))",
    "fold": "nn.Fold4d((3, 6), 2, stride=(2, 3), padding=(0, 2), dilation=(1, 2))",
    "bounded": "nn.Sequential(nn.Mish(), nn.Selu(), nn.Hardtanh(-0.3, 0.9), nn.GLU())",
    "relu6": "nn.Relu6()",
    "dropout": "nn.Dropout(0.3)",
    "mha": "nn.MultiHeadAttention(6, 2)",
    "grouped": "nn.MultiHeadAttention(6, 3, n_heads_kv=1, kdim=4, scale=0.9)",
    "pwff": "nn.PositionWiseFeedForward(6, 8)",
    "encoder": "nn.TransformerEncoder(6, 8, 2, 2)",
    "encoder_layer": "nn.TransformerEncoderLayer(6, 8, 3, norm_first=True)",
    "decoder": "nn.TransformerDecoder(6, 8, 2, 2)",
    "decoder_layer": "nn.TransformerDecoderLayer(6, 8, 3, norm_first=True)",
    "cross": "nn.CrossAttention(6, 4, 4, 2, 3)",
    "positional": "nn.PositionalEncoding(6, 40)",
    "rotary": "nn.RotaryEncoding(40, 6)",
    "halves": "nn.RotaryEncoding(40, 6, halves=True)",
    "scaled": "nn.RotaryEncoding(40, 6, scale_frequencies=lambda f: f / 3)",
    "lstm": "nn.Lstm(6, 6)",
    "bilstm": "nn.BiLstm(6, 3, bias=False)",
    "gru": "nn.Gru(6, 6)",
    "gru_before": "nn.Gru(6, 6, reset_after=False)",
    "gate": "nn.GateController(6, 6)",
    "swiglu": "nn.SwiGlu(6, 6)",
    "prelu": "nn.PRelu(4)",
    "flatten": "nn.Flatten()",
    "chain": "nn.Sequential(nn.Identity(), nn.Linear(6, 6), F.relu, nn.Tanh(), nn.Softmax(1))",
    "smooth": "nn.Sequential(nn.Elu(0.5), nn.Gelu(), nn.Silu(), nn.Softplus(2.0), nn.Sigmoid())",
    "hard": "nn.Sequential(nn.LeakyRelu(0.2), nn.HardSwish(), nn.Relu(), nn.HardSigmoid())",
    "log_softmax": "nn.LogSoftmax()",
    "plane_norm": "nn.LayerNorm((2, 3))",
    "grus": "nn.RecurrentStack([nn.BiGru(6, 3), nn.BiGru(6, 3)], dropout=0.2)",
    "lstms": "nn.RecurrentStack([nn.Lstm(6, 3), nn.Lstm(3, 3)], batch_first=False)",
    "tied": "nn.TiedLinear(6, 4)",
    "normed": "nn.WeightNorm(nn.Linear(6, 4))",
    "normed_conv": "nn.WeightNorm(nn.Conv2d(4, 2, 3, padding=1, bias=False), None)",
    "normed_up": "nn.WeightNorm(nn.ConvTranspose1d(6, 4, 3, 2), 1)",
    "bare_encoder": "nn.TransformerEncoder(6, 8, 2, 2, bias=False)",
    "bare_decoder": "nn.TransformerDecoder(6, 8, 2, 1, bias=False)",
}

ELEMENTS = """
x + y
x - i
2 - x * y
x / (abs(y) + 1)
i / 4
x // 0.37
x % -0.37
i // -2
i % 4
j // (2 * i + 1) + j % (2 * i + 1)
x**2 + x**3
i**2 + i**5
2**x
(abs(x) + 0.1) ** y
-x + (+y)
-i
x * self.scalar + self.vector
x + self.state.value()
x * np.arange(6.0) + [1, 2, 3, 4, 5, 6]
np.float32(2) * np.exp(x)
m + n
m * n
m * x
m < n
(m & n) | (~m ^ True)
(i & j) | (~i ^ 5)
x < y
i <= j
x > 0.2
i >= 1.5
i == j
m != n
bg.maximum(x, y) + x.minimum(0.3)
bg.minimum(i, j) + i.maximum(2)
bg.maximum(m, n)
bg.where(m, x, y)
bg.where(m, 1, 2.5)
bg.where(m, n, False)
bg.where(m[:, :1], i, 0)
x.mask_fill(m[..., :1], -2.0)
x.clip(-0.5, 0.7) + y.clip(max=0.1) + y.clip(0.4, -0.4)
x.clip(y, 1.0)
i.clip(0, 3)
x.exp() + y.expm1()
(x * 1e-6).expm1() * 1e6 + (y * 1e-6).log1p() * 1e6
(abs(x) + 0.1).log() + abs(y).log1p() + abs(x).sqrt()
x.sin() + y.cos() + x.tanh() + i.sin()
x.sign() + i.sign() + abs(i) + abs(m)
(3 * x).floor() + (3 * y).ceil() + (3 * x).round() + (i / 2).round() + i.floor()
bg.where(m, x, math.nan).isnan() | i.isnan()
bg.where(m, x, math.inf).isfinite() & i.isfinite()
(3 * x).astype("int32")
i.astype(bool)
m.astype(float)
(abs(i).astype("uint8") * 100 + 7) // 3
i.astype("int8") * 60 > 0
i.astype("int64") * 2**33 // 7
(x.astype("float64") + 1e9 - 1e9).astype(float)
(i.astype("float16") * 1e-6 * 1e6 + 0.5).floor().astype(float)
i.astype("float16").mask_fill(m, -1e9).max(-1) > 0
x.detach().to_device("numpy").dequantize() + Tensor(y) + Tensor(i, float)
F.relu(x) + F.relu(i)
F.leaky_relu(x, 1.5) + F.elu(y, 0.7)
F.prelu(image, self.channels) + F.prelu(image, self.scalar.reshape(1))
F.gelu(x) + F.gelu(y, True) + F.gelu(2 * x, True) + 2 * x * 0.5
F.sigmoid(x) + F.silu(y)
F.softplus(x) + F.softplus(y, 3.0) + F.log_sigmoid(x)
F.softplus(60 * x)
F.hard_sigmoid(3 * x, 0.3, 0.4) + F.hard_swish(3 * y)
F.selu(x) + F.mish(y) + F.relu6(5 * x) + F.hardtanh(y, -0.5, 0.2)
F.glu(x)
F.dropout(x, 0.5, training=self.training)
"""

AXES = """
x.sum()
x.sum(1) + i.sum(1) + m.sum(1)
x.sum(())
x.mean((0, 2), keepdims=True) + i.mean()
x.var(-1, ddof=1) + y.std(-1)
x.var(1)
x.var(-1, keepdims=True) + y[0, 0].var(0)
x.prod(-1) + i.prod(-1)
x.max(1) + i.min(1) + y.min()
m.max(-1) & n.min(-1)
x.argmax(1) + i.argmin(1)
x.argmax() + m.argmin(keepdims=True)
m.any(1) | x.any(1)
i.all(-1, keepdims=True)
x.cumsum(1) + m.cumsum(0)
i.cumsum()
x.logsumexp(1)
x.erf() + (abs(y) + 0.1).rsqrt()
x.norm(1) + y.norm(1, ord=1) + x.norm(1, ord=3) + i.norm(1, ord=math.inf)
F.normalize(x) + F.cosine_similarity(x, y[:, :1])[..., None]
image.pad(((0, 0), (0, 0), (2, 1), (0, 3)), mode="reflect")
x.pad(((0, 0), (2, 1), (0, 3)), mode="edge")
i.pad(((0, 0), (0, 0), (1, 2)), mode="reflect") + m.pad(((0, 0), (0, 0), (3, 0)), mode="edge")
xp.roll(m, 1, axis=1) | xp.roll(n, x.shape[0], axis=2)
bg.einsum("bqd,bkd->bqk", x, y)
bg.einsum("...i,ij,j,kk->...", x, self.matrix, self.vector, self.matrix)
x.softmax() + F.log_softmax(y, 1)
x.softmax((1, 2)) + y.log_softmax((0, 2))
x.mask_fill(m[..., :1], -math.inf).softmax()
x.mask_fill(m[..., :1], -math.inf).log_softmax().exp()
x.sort(1) + i.sort(descending=True)
i.argsort(1) + j.argsort(-1, descending=True)
x.topk(2)
i.topk(3)
x.topk(1, 1)
x @ y.mT
x @ self.matrix.T
x @ self.vector + self.vector @ y.mT
i @ j.mT
m @ n.mT
F.linear(x[:, 0], self.matrix, self.vector)
F.linear(x, self.matrix)
"""

SHAPES = """
x.reshape(-1, 3)
x.reshape(x.shape[1], x.shape[0], 2, -1)
x.reshape(x.shape[0], -1)
x[:, 1:].reshape(x.shape[0], x.shape[1] - 1, 2, 3)
x[:, 2:].reshape(x.shape[0], x.shape[1] - 2, 2, 3)
x.flatten(1)
x.flatten()
x.unsqueeze((0, 2)).squeeze(0)
self.vector.reshape(1, 6, 1).squeeze() * x
x.transpose(2, 0, 1)
x.swapaxes(0, 1).T
x[:, :1].broadcast_to((2, *x.shape))
x.repeat(2, 1)
x[:, :1].repeat(x.shape[1], 1)
m.repeat(2)
x.flip(1) + y.flip()
x.tril() + y.triu(1)
m.tril(-1)
x.pad([(0, 0), (1, 2), (0, 1)], 0.5)
m.pad(1, True)
x.pad((1, 0), self.scalar)
F.pad(x, (1, -2, 0, 3), value=0.5)
F.pad(image, (2, -1, 1, 2), "reflect") + F.pad(image, (-1, 2, 3, 0), "replicate")
F.pad(image, (2, -1, 1, 3), "circular")
x.pad([(0, 0), (0, -x.shape[1] % 4), (0, 0)])
Tensor.arange(-x.shape[1] // 3 * 2 + 3, -(-x.shape[1] // 2) * x.shape[0] + 5)
x.split(3, -1)
x.split([1, 3], 1)
self.matrix.chunk(4, -1)
image.chunk(2, 2)
x.split_sizes(4, -1)
image.split_sizes([1, image.shape[2] - 3, 2], 2)
bg.concat([x, y], 1).split_sizes(x.shape[1], 1)
x[:, :1].expand(2, -1, x.shape[1], -1) + self.vector.expand((x.shape[1], 6))
bg.concat([x, i, y[:, :1]], 1)
bg.stack([x, y], -1)
bg.stack(each for each in (m, n))
Tensor([x.sum(), y.max()])
x.zeros_like() + Tensor.ones(x.shape[:2], int)[..., None] + Tensor.empty(6) + i.ones_like()
Tensor.zeros((x.shape[0], 2), bool)
Tensor.full(x.shape[1], 2.5) + Tensor.full(x.shape[1], self.scalar)
x / Tensor.full((), x.shape[1], float).sqrt()
x / x.shape[1] + (x.shape[0] * 2 - 1) * y + x.size
Tensor.arange(x.shape[1])
Tensor.arange(x.shape[1], 2, -2, dtype=float)
Tensor.arange(1, 3 * x.shape[1] // 2, 3)
x * Tensor.arange(0, 3, 0.5)
Tensor.eye(x.shape[1]) @ x
"""

PARTS = """
x[0]
x[:, -1]
x[-1, 0, 2]
x[...]
x[:, 1:]
x[:, :-1, 1::2]
x[:, -2:]
x[:, 1:3]
x[:, ::-1]
x[:, -2::-2, 4:0:-3]
x[:, : x.shape[1] // 2]
x[:, x.shape[1] - 3 :]
x[:, x.shape[1] - 1]
x[None, ..., None, 0]
x + self.table[: x.shape[1]]
self.table[i]
x[..., [0, -1, 2]]
x[0, :, [1, 2]]
x[:, 0, np.array([[1], [2]])]
x[Tensor.arange(x.shape[0]), :, i[:, 0, 0]]
self.table[i, j]
x[..., np.arange(6) % 2 == 0]
x.gather(2, i)
m.take_along_axis(i[:1, :, :2])
x.narrow(2, 1, 3) + y.narrow(-1, -3, 3)
x.narrow(2, abs(i).min() % 3, 2)
x.slice_assign((slice(None), 0), 1.0)
x.at[:, -1].set(y[:, 0]).at[..., 4:9].add(1.5)
x.at[0, -3:, 1:3].set(self.vector[:2]).at[:, :2].max(y[:, :2])
i.at[..., x.shape[0] - 1].add(x.shape[1]) + m.at[-1].set(True)
Tensor.zeros((2, 6)).at[1].add(x[0, 0]).at[0, 0].min(-1)
x.slice_assign((slice(None), slice(-1, None), (1, 3)), y[:, :1, :2])
x.slice_assign((..., abs(i).max() % 4), y[..., :2])
F.embedding(abs(i), self.table)
F.one_hot(i + 3, 9)
"""

LAYERS = """
F.conv2d(image, self.kernel, self.channels, (2, 1), (1, 0), (1, 2), 2)
F.conv2d(image, self.kernel, padding="same", groups=2)
F.conv1d(x.mT[:, :2], self.kernel[:, :, 0], padding="same", stride=2)
F.conv_transpose2d(image, self.kernel, None, 2, (0, 1), (1, 0), dilation=2, groups=2)
F.conv_transpose2d(image, self.kernel, self.channels[:2], 1, (0, 2), 1, dilation=2)
F.max_pool2d(image, 2, 1, (1, 2), (1, 3))
F.max_pool2d(image, 3, 2, "same")
F.max_pool2d((image - 3).pad([(0, 0), (0, 0), (1, 1), (1, 1)]), 2)
F.avg_pool2d(image, 3, 2, 1)
F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)
F.avg_pool2d(image, (2, 3), 2, "same", count_include_pad=False)
F.avg_pool2d(image, 2, 1, "same")
F.avg_pool2d(image.pad([(0, 0), (0, 0), (1, 1), (1, 1)]), 3, 1, 1, count_include_pad=False)
F.adaptive_avg_pool2d(image, 1)
F.adaptive_avg_pool2d(image[:, :, :1].broadcast_to((image.shape[0], 4, 4, 6)), 2)
F.interpolate(image, (x.shape[1], 4))
F.interpolate(image, scale_factor=1.5, mode="bilinear")
F.interpolate(x.mT, x.shape[1] * 2 - 1, mode="linear", align_corners=True)
F.interpolate(image, scale_factor=(3, 7)) + F.interpolate(image, None, (3, 7), "nearest-exact")
F.interpolate(image, x.shape[1], mode="bilinear") + F.interpolate(image, x.shape[1], None, "cubic")
F.interpolate(image, (x.shape[1], 6), mode="bicubic", align_corners=True)
F.interpolate(image, (x.shape[1], 1), mode="bilinear", align_corners=True)
F.interpolate(image, scale_factor=(1, 2), mode="bicubic")
F.unfold4d(image, 3, stride=2, padding=1)
F.fold4d(F.unfold4d(image, 2), image.shape[2:], 2)
F.local_response_norm(x[:, 0], 3)
F.layer_norm(x) + F.layer_norm(y, self.vector, self.vector, 0.1)
F.rms_norm(x) + F.rms_norm(y, self.vector)
F.group_norm(image, 2) + F.group_norm(image, 1, self.channels)
F.scaled_dot_product_attention(heads, heads.sin(), heads, heads[..., :1] > 0, is_causal=True)
F.scaled_dot_product_attention(heads[:, 0, 1:], heads[:, 0], heads[:, 1], is_causal=True)
F.attention(heads, heads.sin(), heads.cos())
F.attention(heads[:, :, 1:], heads, heads)
F.attention(heads.mT, heads.mT, heads.mT, quiet_softmax=True)
F.attention(heads, heads.sin(), heads[..., :2], causal=True)
F.attention(heads[:, :, -2:], heads.sin(), heads, causal=True)
F.attention(heads, heads.sin(), heads, mask=heads[..., :1] > 0)
F.attention(heads, heads.sin(), heads, mask=(heads[..., :1] > 0).mT, causal=True)
F.attention(heads, heads.sin(), heads, mask=(heads[..., :1] > 0).mT, min_float=-2.0)
F.attention(heads, heads.sin(), heads, quiet_softmax=True)
F.attention(bg.concat([heads, heads.cos()], 1), heads.sin(), heads, causal=True, scale=0.3)
F.attention(heads, heads[:, :1], heads[:, 1:2], mask=(heads[..., :1] > 0).mT, scale=-0.5)
F.attention(heads, heads.sin(), heads, bias=heads @ heads.mT, causal=True, scale=1.0)
F.attention(heads, heads, heads, bias=F.where(heads[:1, :, :, :1].mT > 0, float("-inf"), 0.5))
F.attention(heads, heads, heads, bias=heads[0, 0, :, 0], mask=(heads[..., :1] > 0).mT)
F.attention(heads, heads, heads, bias=heads[0, 0, :, 0].tanh(), causal=True)
F.attention(heads[:, :, -1:], heads[:, :1], heads[:, :1], bias=self.scalar)
F.cross_entropy(x, abs(i[..., 0]))
F.cross_entropy(x, abs(i[..., 0]), ignore_index=1, label_smoothing=0.1, weight=self.vector)
F.binary_cross_entropy(F.sigmoid(x.tanh()), m, reduction="none")
F.binary_cross_entropy_with_logits(x, m, pos_weight=2.0)
F.cross_entropy(x, y.softmax(), label_smoothing=0.1, weight=self.vector)
F.l1_loss(x, y) + F.smooth_l1_loss(x, y, beta=0.5)
F.kl_div(x.log_softmax(), y.softmax() * m, reduction="batchmean")
F.kl_div(x.log_softmax(), y.log_softmax(), log_target=True, reduction="none")
F.mse_loss(x, y) + F.huber_loss(x, y, delta=0.5, reduction="sum")
self.linear(x) + self.linear.forward(y)
self.unbiased(x)
self.tied(x)
self.embedding(i + 3)
self.conv1d(x.mT)
self.conv2d(image)
self.conv_same(image)
self.conv_up(image)
self.causal(x.mT)
self.lopsided(image)
self.conv3d(heads[:, :, None])
self.conv3d_same(heads[:, :, None])
self.conv_up1d(x.mT)
self.conv_up3d(heads[:, :, None])
self.max_pool1d(x.mT)
self.max_ceil(image)
self.avg_pool1d(x.mT)
self.avg_ceil(image)
self.adaptive1d(x.mT)
F.max_pool1d(x.mT, 3, 3, 1, ceil_mode=True) + F.avg_pool1d(x.mT, 3, 3, 1, ceil_mode=True)
F.avg_pool2d(image, 2, ceil_mode=True)
F.adaptive_avg_pool1d(x, 2)
self.max_pool(image)
self.avg_pool(image)
self.adaptive(image)
self.batch_norm(image)
self.group_norm(image)
self.layer_norm(x) + self.rms_norm(y)
self.unshifted(x)
self.plane_norm(heads.swapaxes(1, 2))
F.layer_norm(heads.swapaxes(1, 2), self.matrix[:2, :3])
self.instance_norm(image)
self.normed(x)
self.normed_conv(image)
self.normed_up(x.mT)
self.response(image) + self.response_even(image)
self.padded_embedding(i + 3)
self.doubled(image)
self.resized(image)
self.bicubic(image)
self.stretched(x.mT)
self.cubic(x.mT) + self.nearest(y.mT)
self.shuffle(image)
self.unshuffle(image.repeat(2, 2))
self.unfold(image)
self.fold(image[:, :, :2, :3].flatten(1, 2))
self.bounded(x)
self.relu6(5 * x)
self.dropout(x)
self.mha(x)
self.mha(x, y, mask_pad=m[..., 0])
self.mha.attention_weights(x, mask_pad=m[..., 0], causal=True)
self.grouped.attention_weights(x, y[..., :4], bias=(x @ y.mT)[:, None])
self.mha(x, mask_attn=(x @ y.mT) > 0, causal=True)
self.grouped(x, y[..., :4], y, bias=(x @ y.mT)[:, None])
self.grouped(x, projected=self.grouped.project(y[..., :4], y))
self.pwff(x)
self.encoder(x, mask_pad=m[..., 0])
self.encoder_layer(x, causal=True)
self.bare_encoder(x) + self.bare_decoder(x, y)
self.encoder(x, bias=(x @ y.mT)[:, None]) + self.encoder_layer(x, bias=x[0] @ y[0].mT)
self.decoder(x, y, target_bias=x[0] @ y[0].mT)
self.decoder(x[:, :2], y, memory_bias=y[0, :, 0])
self.decoder(x, y, causal=True, memory_mask_pad=m[..., 0])
self.decoder(x, projected=self.decoder.project(y), target_mask_pad=m[..., 0])
self.decoder_layer(x[:, :2], y, memory_mask_attn=(x[:, :2] @ y.mT) > 0)
self.cross(x, y[..., :4]) + self.cross(y, x[:, :2, :4], m[:, :2, 0])
self.cross(x, projected=self.cross.project(y[..., :4]))
self.cross.project(y[..., :4])
self.positional(x) + self.positional(y, 2)
self.rotary(x) + self.rotary(y, abs(i).max() % 5)
self.halves(x, abs(i[:, 0, 0]) % 5) + self.halves(y, abs(i[..., 0])) + self.halves(y, 1)
self.scaled(x) + self.scaled(y, 2)
self.rotary(x, y.shape[1]) + self.halves(x, y.shape[0] + 1) + self.positional(x, y.shape[1] - 1)
self.lstm(x)
self.lstm(x, nn.LstmState(y[:, 0], y[:, -1]))[0]
self.bilstm(x)
self.gru(x) + self.gru_before(y, x[:, 0])
self.rnn(x)
self.rnn_relu(x, y[:, 0])
self.birnn(x.swapaxes(0, 1), bg.stack([y[:, 0, :3], y[:, 0, 3:]]))
self.bigru(x)
self.grus(x)
self.lstms(x.swapaxes(0, 1), (heads[:, :, 0].swapaxes(0, 1), heads[:, :, -1].swapaxes(0, 1)))
self.bilstm(x, lengths=i[:, 0, 0] % x.shape[1] + 1)
self.bigru(x, lengths=i[:, 0, 0] % x.shape[1] + 1)
self.rnn_relu(x, lengths=i[:, 0, 0] % x.shape[1] + 1)
self.gate(x, y)
self.swiglu(x)
self.prelu(image)
self.flatten(x)
self.chain(x)
self.smooth(x) + self.hard(y) + self.log_softmax(x)
"""

STANDARD = """
xp.tan(x.tanh()) + xp.sinh(x) + xp.cosh(y) + xp.atanh(y.tanh() / 2)
xp.asin(x.tanh() / 2) + xp.acos(y.tanh() / 2) + xp.atan(x) + xp.asinh(y) + xp.acosh(abs(x) + 2)
xp.log2(abs(x) + 0.1) + xp.log10(abs(y) + 0.1) + xp.hypot(x, i) + xp.logaddexp(60 * x, y)
xp.atan2(x, y) + xp.atan2(i, j)
xp.trunc(3 * x) + xp.square(y) + xp.reciprocal(abs(x) + 1) + xp.clip(x, y, 1.0)
xp.logical_xor(xp.logical_and(i, m), xp.logical_not(j)) | xp.isinf(bg.where(m, x, math.inf))
xp.cumulative_prod(x @ self.matrix, axis=-1, include_initial=True)
xp.cumulative_sum(i, axis=1, include_initial=True)
xp.sum(x, axis=1) + xp.prod(i, axis=-1)[:, :1] + xp.count_nonzero(i, axis=1)
xp.diff(x, prepend=y)
xp.tensordot(x, self.matrix, axes=1) + xp.vecdot(x, y)[..., None]
xp.roll(x, 2, axis=-1) + xp.take(y, abs(i[0, 0]), axis=-1)
xp.unstack(x @ self.matrix, axis=-1)[1]
xp.roll(x, (-1, 7), axis=(0, 1))
xp.moveaxis(xp.tile(x, (2, 1)), 0, -1)
xp.broadcast_arrays(x[:, :1], i)[0] + xp.full_like(x, 2) + xp.eye(1, 6, k=2)
xp.meshgrid(x[0, :, 0], self.vector)
xp.searchsorted(self.vector.sort(), x)
"""

SIZED = """
x.mean(1)[:, :2] * Tensor([x.shape[1], x.shape[0]]) + Tensor(x.shape[1]) + [x.shape[0], 0.5]
Tensor([[x.shape[1], 2], [0, x.size]], "int64") + Tensor(x.shape[:2]) + xp.asarray(x.shape[0])
Tensor([x.sum(), x.shape[1]]) + bg.stack([x.shape[0], 2])
x[:, [0, x.shape[1] - 1]] + x.gather(1, [[[x.shape[1] - 1]]]) + xp.take(x, x.shape[1] - 1)
x.pad([(0, 0), (0, -x.shape[1] % 4), (0, 0)], mode="edge")
image.pad([(0, 0), (0, 0), (x.shape[1] // 2, -image.shape[2] % 4), (1, 0)], mode="reflect")
x.pad([(0, 0), (x.shape[0], 1), (0, 0)], x.shape[1])
F.one_hot(i % x.shape[1], x.shape[1])
xp.eye(x.shape[1], x.shape[0], k=x.shape[0] - 2)
xp.linspace(-1, 1, x.shape[1]) + xp.linspace(x.shape[0], 9, x.shape[1], endpoint=False)
xp.linspace(0, x.shape[1] - 1, 4, dtype="int32")
Tensor.arange(-0.25, x.shape[1], 0.5)
Tensor.arange(1, 20, x.shape[1])
Tensor.arange(9, 0, -x.shape[1])
x[..., :: x.shape[1]] + y[..., :: -x.shape[1]]
x.tril(x.shape[1] - 3) + y.triu(x.shape[0])
xp.roll(x, x.shape[1] // 2, axis=1) + xp.roll(y, x.shape[0])
xp.tile(x, (x.shape[1], 1, 2))
xp.repeat(x, x.shape[0], axis=2)
x.split([x.shape[1] // 2], 1)
F.pad(x, (0, 0, x.shape[1] // 2, 1), "circular")
F.pad(x, (0, 0, (image.shape[2] - x.shape[1]) // 2, 0, 0, 1 - x.shape[0]))
i.astype(float).topk(x.shape[1] // 2 + 1, 1)
x.narrow(1, x.shape[1] // 3, x.shape[1] // 2)
x.slice_assign((slice(None), (x.shape[1] // 2, x.shape[1])), x.shape[0])
x.clip(-x.shape[0], x.shape[1]) + i.clip(max=x.shape[1]) + xp.clip(y, 0, x.shape[0])
xp.full_like(x, x.shape[1]) + x.mask_fill(m, x.shape[0]) + bg.where(m, x.shape[1], 0.5)
x.tanh() ** x.shape[1] + x.shape[1] ** y.tanh() + i ** x.shape[0] + i // x.shape[1]
xp.logical_and(m, x.shape[1] - 1) | (i == x.shape[1])
x.var(-1, ddof=x.shape[0]) + xp.std(y, axis=-1, correction=x.shape[0]) + x.norm(-1, ord=x.shape[0])
F.leaky_relu(x, x.shape[0]) + F.elu(y, x.shape[0]) + F.softplus(x, x.shape[1])
F.hardtanh(4 * x, -x.shape[0], x.shape[1]) + F.hard_sigmoid(y, x.shape[0], x.shape[0] - 1)
F.layer_norm(x, epsilon=x.shape[1]) + F.normalize(y, eps=x.shape[0])
F.huber_loss(x, y, delta=x.shape[0]) + F.smooth_l1_loss(x, y, beta=x.shape[0] - 1)
F.cross_entropy(x, abs(i[..., 0]), ignore_index=x.shape[0])
F.embedding(abs(i), self.table, padding_idx=x.shape[0])
F.attention(heads, heads.sin(), heads, scale=heads.shape[0])
F.avg_pool2d(image, image.shape[2:]) + F.max_pool2d(image, image.shape[2:])
F.max_pool1d(x.mT, (x.shape[1] + 1) // 2, x.shape[0], ceil_mode=True)
F.avg_pool2d(image, (x.shape[1] + 1, 2), (2, x.shape[0]), 1, count_include_pad=False)
F.max_pool2d(image, 2, 1, (x.shape[0] // 2, 0), (x.shape[0], 1))
F.adaptive_avg_pool2d(image, (x.shape[1], x.shape[0]))
F.conv2d(image, self.kernel, padding=(x.shape[0], (0, x.shape[1])), groups=2)
F.conv_transpose2d(image, self.kernel, self.channels[:2], 2, (x.shape[0], 0), x.shape[1] % 2)
F.interpolate(image, scale_factor=x.shape[0]) + F.interpolate(image, None, x.shape[0], "bilinear")
F.unfold4d(image, (x.shape[1], 2), stride=(1, x.shape[0]))
F.group_norm(x, x.shape[1]) + F.prelu(x, y[0, :, 0])
F.interpolate(x.mT, 41 * x.shape[1])
x.narrow(1, Tensor(x.shape[1]) - 1, 1) + self.rotary(x, Tensor(x.shape[0]) + 1)
bg.einsum("bqd,bqd->bq", x, y[:, : x.shape[1] // 9 + 1]) + xp.broadcast_arrays(x[:1], y)[0][..., 0]
"""

GROUPS = ELEMENTS, AXES, SHAPES, PARTS, LAYERS, STANDARD, SIZED
CASES = [line for group in GROUPS for line in group.splitlines() if line]
