"""A plain PyTorch Transformer in bfloat16. Runs in its own environment: a JSON job in, a JSON result out.

It has the network of jaxmt's default form, fused attention and a fused optimiser, and no padding to waste.
"""

import faulthandler
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Pair = tuple[Tensor, Tensor]  # keys and values


class Layer(nn.Module):
    """Pre-norm, with cross-attention if it is a decoder's."""

    def __init__(self, arch: dict[str, Any], decodes: bool) -> None:
        super().__init__()
        width, self.heads, self.drop = arch["width"], arch["heads"], nn.Dropout(arch["dropout"])
        outputs = {"qkv": 3 * width, "out": width, "expand": arch["ffn_width"]}
        outputs |= {"q": width, "kv": 2 * width, "cross_out": width} if decodes else {}
        self.maps = nn.ModuleDict(
            {name: nn.Linear(width, size, bias=False) for name, size in outputs.items()}
        )
        self.contract = nn.Linear(arch["ffn_width"], width, bias=False)
        self.norms = nn.ModuleList(nn.LayerNorm(width, bias=False) for _ in range(2 + decodes))

    def project(self, name: str, x: Tensor) -> tuple[Tensor, ...]:
        """One or more of queries, keys and values, as [rows, heads, positions, features]."""
        parts = self.maps[name](x).unflatten(-1, (-1, self.heads, x.shape[-1] // self.heads))
        return parts.permute(2, 0, 3, 1, 4).unbind()

    def forward(self, x: Tensor, source: Pair | None = None, past: Pair | None = None) -> tuple[Tensor, Pair]:
        """The new states, and the keys and values so far. A source can serve several rows of `x`."""
        attend, (q, k, v) = functional.scaled_dot_product_attention, self.project("qkv", self.norms[0](x))
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        mixed = attend(q, k, v, is_causal=source is not None and past is None)
        x = x + self.drop(self.maps["out"](mixed.transpose(1, 2).flatten(2)))
        if source:
            (q,) = self.project("q", self.norms[2](x).reshape(len(source[0]), -1, x.shape[-1]))
            x = x + self.drop(self.maps["cross_out"](attend(q, *source).transpose(1, 2).reshape(x.shape)))
        return x + self.drop(self.contract(self.maps["expand"](self.norms[1](x)).relu())), (k, v)


class Model(nn.Module):
    """An encoder and a decoder with one embedding table."""

    def __init__(self, arch: dict[str, Any], length: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(arch["vocab_size"], arch["width"]) * arch["width"] ** -0.5)
        self.register_buffer("positions", torch.randn(length, arch["width"]))
        self.encoder = nn.ModuleList(Layer(arch, False) for _ in range(arch["encoder_layers"]))
        self.decoder = nn.ModuleList(Layer(arch, True) for _ in range(arch["decoder_layers"]))
        self.norm, self.drop = nn.LayerNorm(arch["width"], bias=False), nn.Dropout(arch["dropout"])

    def embed(self, tokens: Tensor, start: int = 0) -> Tensor:
        """Tokens from position `start` on."""
        x = functional.embedding(tokens, self.table) * self.table.shape[1] ** 0.5
        return self.drop(x + self.positions[start : start + tokens.shape[1]])

    def encode(self, tokens: Tensor) -> list[Any]:
        """The source as each decoder layer reads it."""
        x = self.embed(tokens)
        for layer in self.encoder:
            x = layer(x)[0]
        x = self.norm(x)
        return [layer.project("kv", x) for layer in self.decoder]

    def decode(self, x: Tensor, memory: list[Any], cache: list[Any]) -> Tensor:
        """Logits. It extends `cache`."""
        for i, layer in enumerate(self.decoder):
            x, cache[i] = layer(x, memory[i], cache[i])
        return self.norm(x) @ self.table.T

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The loss."""
        logits = self.decode(self.embed(target.roll(1, 1)), self.encode(source), [None] * len(self.decoder))
        return functional.cross_entropy(logits.flatten(0, 1), target.flatten(), label_smoothing=0.1)

    @torch.inference_mode()
    def search(self, source: Tensor, beam_size: int) -> Tensor:
        """Beam search for as many steps as the source has tokens. No hypothesis ends sooner."""
        rows, vocabulary, memory = len(source), len(self.table), self.encode(source)
        tokens, cache = source.new_ones(rows * beam_size, 1), [None] * len(self.decoder)
        scores = torch.full((rows, beam_size), -torch.inf, device=source.device)
        scores[:, 0], first = 0, beam_size * torch.arange(rows, device=source.device)[:, None]
        for step in range(source.shape[1]):
            log_probs = self.decode(self.embed(tokens[:, -1:], step), memory, cache).float().log_softmax(-1)
            scores, picks = (
                (scores[..., None] + log_probs.view(rows, beam_size, -1)).flatten(1).topk(beam_size)
            )
            parents = (first + picks // vocabulary).flatten()
            tokens = torch.cat([tokens[parents], (picks % vocabulary).view(-1, 1)], 1)
            cache = [(keys[parents], values[parents]) for keys, values in cache]
        return tokens[::beam_size]


def time_call(work: Callable[[], Tensor], min_seconds: float) -> float:
    """Returns the seconds of one call, after warming up. Reading a result waits for the device."""
    for _ in range(3):
        work().cpu()
    count = 2
    while True:
        began = time.perf_counter()
        [work() for _ in range(count)][-1].cpu()
        if (seconds := time.perf_counter() - began) >= min_seconds:
            return seconds / count
        count = int(count * 1.2 * min_seconds / seconds) + 1


def measure_training(model: Model, job: dict[str, Any], device: str) -> dict[str, Any]:
    """Times eager steps, and on a GPU compiled ones too, and reports the faster."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    shape = 2, job["batch_tokens"] // job["length"], job["length"]
    batch = torch.randint(job["architecture"]["vocab_size"], shape, device=device)

    def step(forward: Callable[..., Tensor]) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            loss = forward(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    forms = {"eager": model, "compiled": torch.compile(model)} if device == "cuda" else {"eager": model}
    speeds = {
        name: round(batch[0].numel() / time_call(lambda form=form: step(form), job["seconds"] / 2))
        for name, form in forms.items()
    }
    return {"tokens_per_second": max(speeds.values()), **speeds}


def measure_search(model: Model, job: dict[str, Any], device: str) -> dict[str, Any]:
    """Times beam search at three batch sizes, and reports the fastest."""
    model.eval().bfloat16()
    speeds = {}
    for rows in (job["sentence_count"] // divisor for divisor in (8, 2, 1)):
        source = torch.randint(job["architecture"]["vocab_size"], (rows, job["length"]), device=device)
        speeds[rows] = source.numel() / time_call(lambda s=source: model.search(s, job["beam_size"]), 0)
    return {"tokens_per_second": max(speeds.values()), "rows": max(speeds, key=speeds.__getitem__)}


def main() -> None:
    """Runs the job's `part`."""
    job = json.load(sys.stdin)
    faulthandler.dump_traceback_later(job["timeout"])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device(device):
        model = Model(job["architecture"], job["length"])
    measure = {"training": measure_training, "search": measure_search}[job["part"]]
    print(json.dumps({"device": device, **measure(model, job, device)}))


if __name__ == "__main__":
    main()
