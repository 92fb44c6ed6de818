"""Replay a training step as one CUDA graph."""

from collections.abc import Callable

import torch

from ctrflow.training.batches import Batch

# Libraries allocate in the first steps, which a graph can't hold.
PLAIN_RUNS = 3


class CapturedStep:
    def __init__(self, step: Callable[[Batch], None]) -> None:
        self.step = step
        self.runs = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Batch) -> None:
        self.runs += 1
        if self.runs <= PLAIN_RUNS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.runs == PLAIN_RUNS + 1:
            self.inputs = Batch(*(tensor.clone() for tensor in batch))
            # The loading threads go on copying meanwhile.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.step(self.inputs)
        for fixed, tensor in zip(self.inputs, batch, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
