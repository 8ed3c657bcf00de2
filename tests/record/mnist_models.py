"""The three architectures of the MNIST weights that Burn publishes."""

from burngen import Module, module, nn
from burngen.nn import functional as F


@module
class BlockA(Module):
    conv: nn.Conv2d
    norm: nn.BatchNorm
    activation: nn.Gelu

    def __init__(self, channels_in, channels_out):
        self.conv = nn.Conv2d(channels_in, channels_out, 3)
        self.norm = nn.BatchNorm(channels_out)
        self.activation = nn.Gelu()

    def forward(self, x):
        return self.activation(self.norm(self.conv(x)))


@module
class ModelA(Module):
    conv1: BlockA
    conv2: BlockA
    conv3: BlockA
    dropout: nn.Dropout
    fc1: nn.Linear
    fc2: nn.Linear
    activation: nn.Gelu

    def __init__(self):
        self.conv1, self.conv2, self.conv3 = BlockA(1, 8), BlockA(8, 16), BlockA(16, 24)
        self.dropout = nn.Dropout(0.5)
        self.fc1 = nn.Linear(24 * 22 * 22, 32, bias=False)
        self.fc2 = nn.Linear(32, 10, bias=False)
        self.activation = nn.Gelu()

    def forward(self, x):
        x = self.conv3(self.conv2(self.conv1(x))).reshape(len(x), -1)
        return self.fc2(self.activation(self.fc1(self.dropout(x))))


@module
class BlockB(Module):
    conv: nn.Conv2d
    norm: nn.BatchNorm
    pool: nn.MaxPool2d | None
    activation: nn.Relu

    def __init__(self, channels_in, channels_out):
        self.conv = nn.Conv2d(channels_in, channels_out, 3)
        self.norm = nn.BatchNorm(channels_out)
        self.pool = nn.MaxPool2d(2)
        self.activation = nn.Relu()

    def forward(self, x):
        return self.pool(self.activation(self.norm(self.conv(x))))


@module
class ModelB(Module):
    conv1: BlockB
    conv2: BlockB
    dropout: nn.Dropout
    fc1: nn.Linear
    fc2: nn.Linear
    fc3: nn.Linear
    activation: nn.Gelu

    def __init__(self, hidden):
        self.conv1, self.conv2 = BlockB(1, 64), BlockB(64, 64)
        self.dropout = nn.Dropout(0.25)
        self.fc1 = nn.Linear(64 * 5 * 5, hidden)
        self.fc2 = nn.Linear(hidden, 128)
        self.fc3 = nn.Linear(128, 10)
        self.activation = nn.Gelu()

    def forward(self, x):
        x = self.conv2(self.conv1(x)).reshape(len(x), -1)
        x = self.dropout(self.activation(self.fc1(x)))
        return self.fc3(self.dropout(self.activation(self.fc2(x))))


@module
class ModelC(Module):
    conv1: nn.Conv2d
    conv2: nn.Conv2d
    conv3: nn.Conv2d
    norm1: nn.BatchNorm
    fc1: nn.Linear
    fc2: nn.Linear
    norm2: nn.BatchNorm

    def __init__(self):
        self.conv1 = nn.Conv2d(1, 8, 3)
        self.conv2 = nn.Conv2d(8, 16, 3)
        self.conv3 = nn.Conv2d(16, 24, 3)
        self.norm1 = nn.BatchNorm(24)
        self.fc1 = nn.Linear(24 * 22 * 22, 32)
        self.fc2 = nn.Linear(32, 10)
        self.norm2 = nn.BatchNorm(10)

    def forward(self, x):
        x = F.relu(self.conv3(F.relu(self.conv2(F.relu(self.conv1(x))))))
        x = F.relu(self.fc1(self.norm1(x).reshape(len(x), -1)))
        return F.log_softmax(self.norm2(self.fc2(x)), axis=-1)
