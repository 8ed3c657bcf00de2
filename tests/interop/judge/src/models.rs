//! The twins of `tests/interop/models.py`: the same fields, settings and inputs.

use burn::nn::attention::{
    MhaInput, MultiHeadAttention, MultiHeadAttentionConfig, generate_autoregressive_mask,
};
use burn::nn::conv::*;
use burn::nn::gru::{Gru, GruConfig};
use burn::nn::pool::*;
use burn::nn::transformer::*;
use burn::nn::*;
use burn::{module::Param, prelude::*};
use serde_json::{Value, json};

use crate::version::BatchNorm2d;

/// A model that can be built, and can report what it computes.
pub trait Model<B: Backend>: Module<B> {
    fn new(device: &Device<B>) -> Self;
    fn outputs(&self) -> Value;
}

/// Varied values in [-1, 1] that Python reproduces exactly.
pub fn wave<B: Backend, const D: usize>(shape: [usize; D]) -> Tensor<B, D> {
    let count: usize = shape.iter().product();
    let values = (0..count).map(|i| ((i * i + 7 * i) % 33) as f32 / 16.0 - 1.0);
    Tensor::from_data(
        TensorData::new(values.collect(), shape),
        &Default::default(),
    )
}

pub fn report<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Value {
    let shape = tensor.dims().to_vec();
    json!({"shape": shape, "values": tensor.into_data().iter::<f32>().collect::<Vec<_>>()})
}

fn linear<B: Backend>(d_input: usize, d_output: usize) -> Linear<B> {
    LinearConfig::new(d_input, d_output).init(&Default::default())
}

#[derive(Module, Debug)]
pub struct Mlp<B: Backend> {
    pub hidden: Linear<B>,
    activation: Tanh,
    pub head: Linear<B>,
}

impl<B: Backend> Mlp<B> {
    pub fn predict(&self) -> Tensor<B, 2> {
        let hidden = self.hidden.forward(wave([4, 3]));
        self.head.forward(self.activation.forward(hidden))
    }
}

impl<B: Backend> Model<B> for Mlp<B> {
    fn new(_: &Device<B>) -> Self {
        Self {
            hidden: linear(3, 5),
            activation: Tanh,
            head: linear(5, 5),
        }
    }

    fn outputs(&self) -> Value {
        json!({"y": report(self.predict())})
    }
}

#[derive(Module, Debug)]
pub struct ConvNet<B: Backend> {
    conv1: Conv2d<B>,
    norm: BatchNorm2d<B>,
    activation: Relu,
    pool: Option<MaxPool2d>,
    conv2: Conv2d<B>,
    dropout: Dropout,
    head: Linear<B>,
}

impl<B: Backend> Model<B> for ConvNet<B> {
    fn new(device: &Device<B>) -> Self {
        Self {
            conv1: Conv2dConfig::new([2, 4], [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .init(device),
            norm: BatchNormConfig::new(4).init(device),
            activation: Relu,
            pool: Some(MaxPool2dConfig::new([2, 2]).init()),
            conv2: Conv2dConfig::new([4, 2], [2, 3])
                .with_stride([1, 2])
                .with_dilation([2, 1])
                .with_groups(2)
                .with_bias(false)
                .init(device),
            dropout: DropoutConfig::new(0.5).init(),
            head: linear(8, 3),
        }
    }

    fn outputs(&self) -> Value {
        let x = self.norm.forward(self.conv1.forward(wave([2, 2, 8, 10])));
        let x = self
            .pool
            .as_ref()
            .unwrap()
            .forward(self.activation.forward(x));
        let x = self.dropout.forward(self.conv2.forward(x));
        json!({"y": report(self.head.forward(x.reshape([2, 8])))})
    }
}

#[derive(Module, Debug)]
pub struct Transformer<B: Backend> {
    embedding: Embedding<B>,
    positions: PositionalEncoding<B>,
    norm_last: TransformerEncoder<B>,
    norm_first: TransformerEncoder<B>,
}

impl<B: Backend> Model<B> for Transformer<B> {
    fn new(device: &Device<B>) -> Self {
        Self {
            embedding: EmbeddingConfig::new(7, 4).init(device),
            positions: PositionalEncodingConfig::new(4)
                .with_max_sequence_size(8)
                .init(device),
            norm_last: TransformerEncoderConfig::new(4, 6, 2, 2).init(device),
            norm_first: TransformerEncoderConfig::new(4, 6, 2, 1)
                .with_norm_first(true)
                .init(device),
        }
    }

    fn outputs(&self) -> Value {
        let device = Default::default();
        // Token 0 is padding, so the last row is masked whole.
        let tokens = Tensor::from_ints([[3, 1, 6, 2], [5, 4, 0, 0], [0, 0, 0, 0]], &device);
        let x = self
            .positions
            .forward(self.embedding.forward(tokens.clone()));
        let plain = || TransformerEncoderInput::new(x.clone());
        let masked = || {
            plain()
                .mask_pad(tokens.clone().equal_elem(0))
                .mask_attn(generate_autoregressive_mask(3, 4, &device))
        };
        json!({
            "norm_last": report(self.norm_last.forward(plain())),
            "norm_last_masked": report(self.norm_last.forward(masked())),
            "norm_first": report(self.norm_first.forward(plain())),
            "norm_first_masked": report(self.norm_first.forward(masked())),
        })
    }
}

#[derive(Module, Debug)]
pub struct Recurrent<B: Backend> {
    lstm: Lstm<B>,
    both_ways: BiLstm<B>,
    gru: Gru<B>,
    reset_before: Gru<B>,
}

impl<B: Backend> Model<B> for Recurrent<B> {
    fn new(device: &Device<B>) -> Self {
        Self {
            lstm: LstmConfig::new(3, 2, true).init(device),
            both_ways: BiLstmConfig::new(3, 2, false).init(device),
            gru: GruConfig::new(3, 2, true).init(device),
            reset_before: GruConfig::new(3, 2, true)
                .with_reset_after(false)
                .init(device),
        }
    }

    fn outputs(&self) -> Value {
        let x = || wave([2, 4, 3]);
        let (lstm, state) = self.lstm.forward(x(), None);
        let (both_ways, both_states) = self.both_ways.forward(x(), None);
        json!({
            "lstm": report(lstm),
            "lstm_cell": report(state.cell),
            "lstm_hidden": report(state.hidden),
            "both_ways": report(both_ways),
            "both_ways_cell": report(both_states.cell),
            "gru": report(self.gru.forward(x(), None)),
            "reset_before": report(self.reset_before.forward(x(), None)),
        })
    }
}

#[derive(Module, Debug)]
pub enum Choice<B: Backend> {
    Linear(Linear<B>),
    Relu(Relu),
    PRelu(PRelu<B>),
}

#[derive(Module, Debug)]
pub struct Containers<B: Backend> {
    stack: Vec<Linear<B>>,
    array: [Linear<B>; 2],
    pair: (Linear<B>, RmsNorm<B>),
    present: Option<Linear<B>>,
    absent: Option<Linear<B>>,
    choices: Vec<Choice<B>>,
    shifts: Vec<Param<Tensor<B, 2>>>,
    counts: Param<Tensor<B, 2, Int>>,
    mask: Param<Tensor<B, 1, Bool>>,
    unsaved: Tensor<B, 1>,
    name: String,
    sizes: Vec<usize>,
    window: [usize; 2],
    limit: Option<usize>,
    no_limit: Option<usize>,
}

impl<B: Backend> Model<B> for Containers<B> {
    fn new(device: &Device<B>) -> Self {
        let square = || linear(3, 3);
        Self {
            stack: vec![square(), square()],
            array: [square(), square()],
            pair: (square(), RmsNormConfig::new(3).init(device)),
            present: Some(square()),
            absent: None,
            choices: vec![
                Choice::PRelu(PReluConfig::new().init(device)),
                Choice::Linear(square()),
                Choice::Relu(Relu),
            ],
            shifts: vec![Param::from_tensor(Tensor::zeros([1, 3], device))],
            counts: Param::initialized(Default::default(), Tensor::zeros([2, 3], device)),
            mask: Param::initialized(Default::default(), Tensor::from_data([false; 5], device)),
            unsaved: Tensor::ones([3], device),
            name: "containers".into(),
            sizes: vec![1, 2, 3],
            window: [4, 5],
            limit: Some(6),
            no_limit: None,
        }
    }

    fn outputs(&self) -> Value {
        let layers = self.stack.iter().chain(&self.array).chain([&self.pair.0]);
        let x = layers.fold(wave([4, 3]), |x, layer| x.clone() + layer.forward(x));
        let x = self
            .present
            .as_ref()
            .unwrap()
            .forward(self.pair.1.forward(x));
        let x = self.choices.iter().fold(x, |x, choice| match choice {
            Choice::Linear(layer) => layer.forward(x),
            Choice::Relu(layer) => x.clone() + layer.forward(x),
            Choice::PRelu(layer) => layer.forward(x),
        });
        json!({
            "y": report(x + self.shifts[0].val()),
            "counts": report(self.counts.val().float()),
            "mask": report(self.mask.val().float()),
        })
    }
}

/// Every layer that the other models leave out.
#[derive(Module, Debug)]
pub struct Zoo<B: Backend> {
    conv1d: Conv1d<B>,
    transposed: ConvTranspose2d<B>,
    avg_pool: AvgPool2d,
    adaptive_pool: AdaptiveAvgPool2d,
    group_norm: GroupNorm<B>,
    plain_group_norm: GroupNorm<B>,
    layer_norm: LayerNorm<B>,
    prelu: PRelu<B>,
    swiglu: SwiGlu<B>,
    gelu: Gelu,
    sigmoid: Sigmoid,
    leaky_relu: LeakyRelu,
    hard_sigmoid: HardSigmoid,
    rotary: RotaryEncoding<B>,
    feed_forward: PositionWiseFeedForward<B>,
    attention: MultiHeadAttention<B>,
    quiet: MultiHeadAttention<B>,
}

impl<B: Backend> Model<B> for Zoo<B> {
    fn new(device: &Device<B>) -> Self {
        Self {
            conv1d: Conv1dConfig::new(4, 2, 2)
                .with_stride(2)
                .with_groups(2)
                .init(device),
            transposed: ConvTranspose2dConfig::new([4, 2], [2, 3])
                .with_stride([2, 1])
                .with_padding([1, 0])
                .with_padding_out([1, 0])
                .with_groups(2)
                .init(device),
            avg_pool: AvgPool2dConfig::new([3, 3])
                .with_strides([1, 1])
                .with_padding(PaddingConfig2d::Same)
                .init(),
            adaptive_pool: AdaptiveAvgPool2dConfig::new([2, 3]).init(),
            group_norm: GroupNormConfig::new(2, 4).init(device),
            plain_group_norm: GroupNormConfig::new(2, 4).with_affine(false).init(device),
            layer_norm: LayerNormConfig::new(4).init(device),
            prelu: PReluConfig::new().with_num_parameters(4).init(device),
            swiglu: SwiGluConfig::new(4, 3).init(device),
            gelu: Gelu::new(),
            sigmoid: Sigmoid,
            leaky_relu: LeakyReluConfig::new().init(),
            hard_sigmoid: HardSigmoidConfig::new().init(),
            rotary: RotaryEncodingConfig::new(8, 4).init(device),
            feed_forward: PositionWiseFeedForwardConfig::new(4, 3).init(device),
            attention: MultiHeadAttentionConfig::new(4, 2).init(device),
            quiet: MultiHeadAttentionConfig::new(4, 2)
                .with_quiet_softmax(true)
                .init(device),
        }
    }

    fn outputs(&self) -> Value {
        let image = || wave::<B, 4>([1, 4, 3, 4]);
        let x = || wave::<B, 3>([2, 4, 4]) * 3.0;
        let cross = self
            .attention
            .forward(MhaInput::new(wave([2, 3, 4]), x(), x() * 0.5));
        json!({
            "conv1d": report(self.conv1d.forward(x())),
            "transposed": report(self.transposed.forward(image())),
            "avg_pool": report(self.avg_pool.forward(image())),
            "adaptive_pool": report(self.adaptive_pool.forward(image())),
            "group_norm": report(self.group_norm.forward(image())),
            "plain_group_norm": report(self.plain_group_norm.forward(image())),
            "layer_norm": report(self.layer_norm.forward(x())),
            "prelu": report(self.prelu.forward(image())),
            "swiglu": report(self.swiglu.forward(x())),
            "gelu": report(self.gelu.forward(x())),
            "sigmoid": report(self.sigmoid.forward(x())),
            "leaky_relu": report(self.leaky_relu.forward(x())),
            "hard_sigmoid": report(self.hard_sigmoid.forward(x())),
            "rotary": report(self.rotary.forward(wave([2, 2, 3, 4]))),
            "feed_forward": report(self.feed_forward.forward(x())),
            "attention": report(cross.context),
            "quiet": report(self.quiet.forward(MhaInput::self_attn(x())).context),
        })
    }
}
