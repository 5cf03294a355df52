"""Times an epoch of examples/fashion/train.c's network in PyTorch, on one thread, in each memory format.

Usage: python bench/tools/train_pytorch.py [DATASET_DIRECTORY]
"""

import gzip
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn

DEBIAN_DATASET = "/usr/share/datasets/fashion-mnist"
MEMORY_FORMATS = {"channels last": torch.channels_last, "contiguous": torch.contiguous_format}
WARM_UP_STEPS = 20

# As in train.c.
BATCH = 64
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05


def read_idx(path: Path, header_bytes: int) -> Tensor:
    gzipped = path.with_suffix(".gz")
    if not path.is_file() and not gzipped.is_file():
        sys.exit(f"{path} is missing: install dataset-fashion-mnist, or pass the data set's directory")
    content = path.read_bytes() if path.is_file() else gzip.decompress(gzipped.read_bytes())
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header_bytes)


def create_network() -> nn.Module:
    """ReLU follows pooling, which gives the same values from a quarter of the work."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 10),
    )


def time_epoch(images: Tensor, labels: Tensor, memory_format: torch.memory_format) -> tuple[float, float]:
    """Returns the seconds that an epoch takes, and its mean loss."""
    torch.manual_seed(0)
    model = create_network().to(memory_format=memory_format)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def train_step(batch: Tensor) -> float:
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    batches = torch.randperm(len(images)).split(BATCH)
    for batch in batches[:WARM_UP_STEPS]:
        train_step(batch)
    start = time.perf_counter()
    total_loss = sum(train_step(batch) for batch in batches)
    return time.perf_counter() - start, total_loss / len(batches)


def main() -> None:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else DEBIAN_DATASET)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # subnormals in Adam's state would slow it, and nnk flushes those too
    images = read_idx(directory / "train-images-idx3-ubyte", header_bytes=16).view(-1, 1, 28, 28) / 255
    labels = read_idx(directory / "train-labels-idx1-ubyte", header_bytes=8).long()

    print(f"PyTorch {torch.__version__}, {len(images)} images in batches of {BATCH}, one thread")
    for name, memory_format in MEMORY_FORMATS.items():
        seconds, loss = time_epoch(images, labels, memory_format)
        print(f"{name:<14} {seconds:6.2f} s per epoch, loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
