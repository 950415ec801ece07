"""Layers that users build audio networks from. Each block keeps (channels, bands, frames), but for pools."""

import torch
from torch import nn
from torch.nn import functional


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class ResponseNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.scale, self.shift = (nn.Parameter(torch.zeros(channels, 1, 1)) for _ in range(2))

    def forward(self, x):
        energy = torch.linalg.vector_norm(x, dim=(2, 3), keepdim=True)
        return x + self.scale * x * (energy / (energy.mean(1, keepdim=True) + 1e-6)) + self.shift


def _residual_norm(x):
    return 0.1 * x + (x - x.mean((1, 3), keepdim=True)) / (x.var((1, 3), keepdim=True) + 1e-5).sqrt()


def _shuffle(x):
    return x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def _shift_some_channels(x):
    shifted = x.clone()
    shifted[:, :2] = x[:, :2].roll(1, 3)
    return shifted


def _along_time(layer):
    """A layer on (batch, frames, channels), whose result is added to every band."""
    return Apply(lambda x, inner: x + inner(x.mean(2).transpose(1, 2)).transpose(1, 2)[:, :, None], layer)


def _recurrent(kind, channels, **options):
    layer = kind(channels, channels // (1 + options.get("bidirectional", 0)), batch_first=True, **options)
    return _along_time(Apply(lambda x, inner: inner(x)[0], layer))


def _attention(channels, *, causal):
    def attend(x, inner):
        mask = torch.full((x.shape[1],) * 2, -torch.inf).triu(1) if causal else None
        return inner(x, x, x, attn_mask=mask, need_weights=False)[0]

    return _along_time(Apply(attend, nn.MultiheadAttention(channels, 2, batch_first=True)))


def _after_convolution(channels, *layers, widen=1):
    return nn.Sequential(nn.Conv2d(channels, widen * channels, 3, padding=1), *layers)


BLOCKS = {
    "residual norm": lambda c: Apply(_residual_norm),
    "instance norm": lambda c: _after_convolution(c, nn.InstanceNorm2d(c, affine=True), nn.ReLU()),
    "layer norm": lambda c: Apply(lambda x, norm: norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), nn.LayerNorm(c)),
    "group norm": lambda c: _after_convolution(c, nn.GroupNorm(2, c)),
    "response norm": ResponseNorm,
    "batch norm": lambda c: _after_convolution(c, nn.ReLU(), nn.BatchNorm2d(c)),
    "gru": lambda c: _recurrent(nn.GRU, c, bidirectional=True),
    "lstm": lambda c: _recurrent(nn.LSTM, c, num_layers=2),
    "padded max pool": lambda c: nn.MaxPool2d(3, 2, 1),
    "ceil max pool": lambda c: nn.MaxPool2d(2, ceil_mode=True),
    "padded average pool": lambda c: nn.AvgPool2d(3, (2, 1), 1, ceil_mode=True),
    "uncounted average pool": lambda c: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "prelu": lambda c: _after_convolution(c, nn.PReLU(c)),
    "gelu": lambda c: _after_convolution(c, nn.GELU()),
    "silu": lambda c: _after_convolution(c, nn.SiLU()),
    "hard swish": lambda c: _after_convolution(c, nn.Hardswish()),
    "glu": lambda c: _after_convolution(c, nn.GLU(1), widen=2),
    "shuffle": lambda c: nn.Sequential(nn.Conv2d(c, c, 1, groups=2), Apply(_shuffle)),
    "attention": lambda c: _attention(c, causal=False),
    "causal attention": lambda c: _attention(c, causal=True),
    "excitation": lambda c: Apply(lambda x, gate: x * gate(x.mean((2, 3)))[..., None, None].sigmoid(), nn.Linear(c, c)),
    "causal": lambda c: Apply(lambda x, conv: conv(functional.pad(x, (4, 0))), nn.Conv2d(c, c, (1, 3), dilation=2)),
    "chomp": lambda c: Apply(lambda x, conv: conv(x)[..., :-4], nn.Conv2d(c, c, (1, 3), dilation=2, padding=(0, 4))),
    "assignment": lambda c: Apply(_shift_some_channels),
    "upsampling": lambda c: nn.Sequential(nn.ConvTranspose2d(c, c, 3, 2, 1, 1), nn.ELU(), nn.AvgPool2d(2)),
}


class Spectrum(nn.Module):
    """A waveform to (channels, bands, frames), as a model that holds its own front end computes them."""

    def __init__(self, bands):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))
        self.register_buffer("filters", torch.rand(bands, 17))

    def forward(self, audio):
        powers = torch.stft(audio, 32, 16, window=self.window, return_complex=False).pow(2).sum(-1)
        return (self.filters @ powers).clamp(min=1e-10).log()[:, None]


def network(blocks, *, channels=8, front=None, seed=0):
    """Untrained, but with no scale or shift left at 1 or 0, and with logits that differ from clip to clip."""
    torch.manual_seed(seed)
    head = Apply(lambda x, dense: dense(x.mean(2).amax(2)), nn.Linear(channels, 3))
    stem = nn.Conv2d(1, channels, 3, padding=1)
    model = nn.Sequential(*[front] * bool(front), stem, *(BLOCKS[name](channels) for name in blocks), head)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()
