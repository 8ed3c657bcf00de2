"""The twins of judge/src/models.rs: the same fields, settings and inputs."""

import math

import numpy as np

from burngen import Module, Param, Tensor, module, nn, optim


def wave(*shape):
    i = np.arange(math.prod(shape))
    return Tensor(((i * i + 7 * i) % 33 / 16 - 1).reshape(shape), dtype="float32")


def varied(model):
    """The model with every tensor off its initial value, so that no two can be swapped unseen."""
    rng, state = np.random.default_rng(0), model.state_dict()
    for path, array in state.items():
        if array.dtype.kind == "f":
            state[path] = array + rng.uniform(-0.3, 0.3, array.shape).astype(array.dtype)
        elif array.dtype.kind == "b":
            state[path] = np.arange(array.size).reshape(array.shape) % 3 == 0
        else:
            state[path] = rng.integers(-30_000, 30_000, array.shape, array.dtype)
    model.load_state_dict(state)
    return model


@module
class Mlp(Module):
    hidden: nn.Linear
    activation: nn.Tanh
    head: nn.Linear

    def __init__(self):
        self.hidden, self.activation, self.head = nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 5)

    def outputs(self):
        return {"y": self.head(self.activation(self.hidden(wave(4, 3))))}


@module
class Wide(Module):
    """The twin of judge/v22/src/quantized.rs."""

    table: nn.Embedding
    mix: nn.Linear
    conv: nn.Conv2d
    tall: nn.Linear

    def __init__(self):
        self.table, self.mix = nn.Embedding(4, 16), nn.Linear(16, 8)
        self.conv, self.tall = nn.Conv2d(4, 2, (1, 8)), nn.Linear(256, 3)

    def outputs(self):
        return {
            "mix": self.mix(self.table(Tensor([[3, 0, 1]]))),
            "conv": self.conv(wave(1, 4, 2, 9)),
            "tall": self.tall(wave(2, 256)),
        }


@module
class Later(Module):
    """The twin of judge/src/later_models.rs."""

    conv: nn.Conv3d
    line_up: nn.ConvTranspose1d
    volume_up: nn.ConvTranspose3d
    pool: nn.MaxPool1d
    resize: nn.Interpolate2d
    instance_norm: nn.InstanceNorm
    layer_norm: nn.LayerNorm
    rnn: nn.Rnn
    bi_rnn: nn.BiRnn
    bi_gru: nn.BiGru
    embedding: nn.Embedding

    def __init__(self):
        self.conv = nn.Conv3d(2, 3, (1, 2, 3))
        self.line_up = nn.ConvTranspose1d(3, 2, 3, stride=2)
        self.volume_up = nn.ConvTranspose3d(2, 1, (2, 1, 2))
        self.pool = nn.MaxPool1d(3, ceil_mode=True)
        self.resize = nn.Interpolate2d((5, 3), mode="linear")
        self.instance_norm, self.layer_norm = nn.InstanceNorm(3), nn.LayerNorm(4, bias=False)
        self.rnn = nn.Rnn(4, 3, reverse=True, clip=0.7, hidden_activation=nn.Relu())
        self.bi_rnn, self.bi_gru = nn.BiRnn(4, 2, bias=False), nn.BiGru(4, 2)
        self.embedding = nn.Embedding(3, 2, padding_idx=0)

    def outputs(self):
        line, volume = wave(2, 3, 4), wave(1, 2, 2, 3, 4)
        (steps, last), (both, lasts) = self.rnn(line), self.bi_gru(line)
        return {
            "conv": self.conv(volume),
            "line_up": self.line_up(line),
            "volume_up": self.volume_up(volume),
            "pool": self.pool(line),
            "resize": self.resize(wave(1, 2, 3, 4)),
            "instance_norm": self.instance_norm(line),
            "layer_norm": self.layer_norm(line),
            "rnn": steps,
            "rnn_last": last,
            "bi_rnn": self.bi_rnn(line)[0],
            "bi_gru": both,
            "bi_gru_last": lasts,
            "embedding": self.embedding(Tensor.arange(3)),
        }


OPTIMIZERS = {
    "adam": lambda: optim.Adam(lr=0.01),
    "adamw": lambda: optim.AdamW(lr=0.01, weight_decay=0.1),
    "sgd": lambda: optim.Sgd(lr=0.01),
    "momentum": lambda: optim.Sgd(lr=0.01, momentum=0.9, dampening=0.1),
    "rmsprop": lambda: optim.RmsProp(lr=0.01),
    "centered": lambda: optim.RmsProp(lr=0.01, centered=True, momentum=0.0),
    "adagrad": lambda: optim.AdaGrad(lr=0.01, lr_decay=0.1),
}


def trained(model, optimizer, steps):
    for _ in range(steps):
        error = model.outputs()["y"] - wave(4, 5)
        grads = optim.GradientsParams.from_grads((error * error).mean().backward(), model)
        model = optimizer.step(model, grads)
    return model


@module
class ConvNet(Module):
    conv1: nn.Conv2d
    norm: nn.BatchNorm
    activation: nn.Relu
    pool: nn.MaxPool2d | None
    conv2: nn.Conv2d
    dropout: nn.Dropout
    head: nn.Linear

    def __init__(self):
        self.conv1 = nn.Conv2d(2, 4, 3, padding="same")
        self.norm = nn.BatchNorm(4)
        self.activation = nn.Relu()
        self.pool = nn.MaxPool2d(2)
        self.conv2 = nn.Conv2d(4, 2, (2, 3), stride=(1, 2), dilation=(2, 1), groups=2, bias=False)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(8, 3)

    def outputs(self):
        x = self.pool(self.activation(self.norm(self.conv1(wave(2, 2, 8, 10)))))
        return {"y": self.head(self.dropout(self.conv2(x)).reshape(2, 8))}


@module
class Transformer(Module):
    embedding: nn.Embedding
    positions: nn.PositionalEncoding
    norm_last: nn.TransformerEncoder
    norm_first: nn.TransformerEncoder

    def __init__(self):
        self.embedding = nn.Embedding(7, 4)
        self.positions = nn.PositionalEncoding(4, max_sequence_size=8)
        self.norm_last = nn.TransformerEncoder(4, 6, 2, 2)
        self.norm_first = nn.TransformerEncoder(4, 6, 2, 1, norm_first=True)

    def outputs(self):
        tokens = np.array([[3, 1, 6, 2], [5, 4, 0, 0], [0, 0, 0, 0]])
        x = self.positions(self.embedding(Tensor(tokens)))
        future = np.triu(np.ones((3, 4, 4), bool), 1)
        masks = {"mask_pad": Tensor(tokens == 0), "mask_attn": Tensor(future)}
        return {
            "norm_last": self.norm_last(x),
            "norm_last_masked": self.norm_last(x, **masks),
            "norm_first": self.norm_first(x),
            "norm_first_masked": self.norm_first(x, **masks),
        }


@module
class Recurrent(Module):
    lstm: nn.Lstm
    both_ways: nn.BiLstm
    gru: nn.Gru
    reset_before: nn.Gru

    def __init__(self):
        self.lstm = nn.Lstm(3, 2)
        self.both_ways = nn.BiLstm(3, 2, bias=False)
        self.gru = nn.Gru(3, 2)
        self.reset_before = nn.Gru(3, 2, reset_after=False)

    def outputs(self):
        x = wave(2, 4, 3)
        (lstm, state), (both_ways, both_states) = self.lstm(x), self.both_ways(x)
        return {
            "lstm": lstm,
            "lstm_cell": state.cell,
            "lstm_hidden": state.hidden,
            "both_ways": both_ways,
            "both_ways_cell": both_states.cell,
            "gru": self.gru(x),
            "reset_before": self.reset_before(x),
        }


@module
class Containers(Module):
    stack: list[nn.Linear]
    array: tuple[nn.Linear, nn.Linear]
    pair: tuple[nn.Linear, nn.RmsNorm]
    present: nn.Linear | None
    absent: nn.Linear | None
    choices: list[nn.Linear | nn.Relu | nn.PRelu]
    shifts: list[Param]
    counts: Param
    mask: Param
    unsaved: Tensor
    name: str
    sizes: list[int]
    window: tuple[int, int]
    limit: int | None
    no_limit: int | None

    def __init__(self):
        self.stack = [nn.Linear(3, 3), nn.Linear(3, 3)]
        self.array = (nn.Linear(3, 3), nn.Linear(3, 3))
        self.pair = (nn.Linear(3, 3), nn.RmsNorm(3))
        self.present, self.absent = nn.Linear(3, 3), None
        self.choices = [nn.PRelu(), nn.Linear(3, 3), nn.Relu()]
        self.shifts = [Param(Tensor(np.zeros((1, 3), "float32")))]
        self.counts = Param(Tensor(np.zeros((2, 3), "int32")))
        self.mask = Param(Tensor(np.zeros(5, bool)))
        self.unsaved = Tensor(np.ones(3, "float32"))
        self.name, self.sizes, self.window = "containers", [1, 2, 3], (4, 5)
        self.limit, self.no_limit = 6, None

    def outputs(self):
        x = wave(4, 3)
        for layer in (*self.stack, *self.array, self.pair[0]):
            x = x + layer(x)
        x = self.present(self.pair[1](x))
        for layer in self.choices:
            x = x + layer(x) if isinstance(layer, nn.Relu) else layer(x)
        return {"y": x + self.shifts[0], "counts": self.counts.val(), "mask": self.mask.val()}


@module
class Zoo(Module):
    """Every layer of Burn 0.18 that the other models leave out."""

    conv1d: nn.Conv1d
    transposed: nn.ConvTranspose2d
    avg_pool: nn.AvgPool2d
    adaptive_pool: nn.AdaptiveAvgPool2d
    group_norm: nn.GroupNorm
    plain_group_norm: nn.GroupNorm
    layer_norm: nn.LayerNorm
    prelu: nn.PRelu
    swiglu: nn.SwiGlu
    gelu: nn.Gelu
    sigmoid: nn.Sigmoid
    leaky_relu: nn.LeakyRelu
    hard_sigmoid: nn.HardSigmoid
    rotary: nn.RotaryEncoding
    feed_forward: nn.PositionWiseFeedForward
    attention: nn.MultiHeadAttention
    quiet: nn.MultiHeadAttention

    def __init__(self):
        self.conv1d = nn.Conv1d(4, 2, 2, stride=2, groups=2)
        self.transposed = nn.ConvTranspose2d(
            4, 2, (2, 3), stride=(2, 1), padding=(1, 0), padding_out=(1, 0), groups=2
        )
        self.avg_pool = nn.AvgPool2d(3, stride=1, padding="same")
        self.adaptive_pool = nn.AdaptiveAvgPool2d((2, 3))
        self.group_norm = nn.GroupNorm(2, 4)
        self.plain_group_norm = nn.GroupNorm(2, 4, affine=False)
        self.layer_norm = nn.LayerNorm(4)
        self.prelu = nn.PRelu(4)
        self.swiglu = nn.SwiGlu(4, 3)
        self.gelu, self.sigmoid = nn.Gelu(), nn.Sigmoid()
        self.leaky_relu, self.hard_sigmoid = nn.LeakyRelu(), nn.HardSigmoid()
        self.rotary = nn.RotaryEncoding(8, 4)
        self.feed_forward = nn.PositionWiseFeedForward(4, 3)
        self.attention = nn.MultiHeadAttention(4, 2)
        self.quiet = nn.MultiHeadAttention(4, 2, quiet_softmax=True)

    def outputs(self):
        image, x = wave(1, 4, 3, 4), wave(2, 4, 4) * 3
        on_images = "transposed avg_pool adaptive_pool group_norm plain_group_norm prelu"
        on_sequences = "conv1d layer_norm swiglu gelu sigmoid leaky_relu hard_sigmoid feed_forward"
        return {
            **{name: getattr(self, name)(image) for name in on_images.split()},
            **{name: getattr(self, name)(x) for name in on_sequences.split()},
            "rotary": self.rotary(wave(2, 2, 3, 4)),
            "attention": self.attention(wave(2, 3, 4), x, x * 0.5),
            "quiet": self.quiet(x),
        }


MODELS = [ConvNet, Transformer, Recurrent, Containers, Zoo]
