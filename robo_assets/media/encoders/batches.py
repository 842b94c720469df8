"""Keeps one device busy: gathers frames from many threads into full batches, and never waits for a result."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from robo_assets.engine.errors import RunFailed

# Decoding may run this many chunks ahead of the device, and the device's queue this many batches ahead of it.
_CHUNKS_AHEAD = 8
_BATCHES_AHEAD = 3
_POLL_SECONDS = 0.001


@contextmanager
def enough_memory(purpose: str) -> Iterator[None]:
    """For work on the device that cannot be made smaller."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise RunFailed(f"the GPU has too little free memory to {purpose}") from None


@dataclass
class Chunk:
    """Consecutive frames of one clip, at most a batch of them."""

    length: int
    _pieces: list[tuple[Tensor, torch.cuda.Event | None]] = field(default_factory=list)
    _done: Future[None] = field(default_factory=Future)

    def result(self) -> Tensor:
        self._done.result()
        for _, copied in self._pieces:
            if copied is not None:
                copied.synchronize()
        return torch.cat([piece for piece, _ in self._pieces])

    def deliver(self, piece: Tensor, copied: torch.cuda.Event | None) -> None:
        self._pieces.append((piece, copied))
        if sum(len(each) for each, _ in self._pieces) == self.length:
            self._done.set_result(None)

    def fail(self, error: BaseException) -> None:
        if not self._done.done():
            self._done.set_exception(error)


class Batcher:
    """`prepare` takes uint8 frames from the host to the model's input. It and `model` run on one thread."""

    def __init__(
        self, prepare: Callable[[Tensor], Tensor], model: Callable[[Tensor], Tensor], batch_size: int, pad: bool
    ) -> None:
        self.batch_size = batch_size
        # One thread for good: cuDNN remembers its tuned kernels per thread.
        self.thread = ThreadPoolExecutor(1, "vae")
        self._prepare, self._model, self._pad = prepare, model, pad
        self._room = threading.Semaphore(_CHUNKS_AHEAD)
        self._feeders: set[object] = set()
        self._waiting: deque[tuple[Chunk, Tensor]] = deque()
        self._in_flight: deque[torch.cuda.Event] = deque()

    def run(self, chunks: Iterable[Tensor]) -> Tensor:
        """A whole clip's output, on the host."""
        with self.feeding():
            submitted = [self.submit(chunk) for chunk in chunks]
        return torch.cat([chunk.result() for chunk in submitted])

    @contextmanager
    def feeding(self) -> Iterator[None]:
        """Surrounds a clip's calls of `submit`. A batch goes out short only when nobody is feeding."""
        feeder = object()
        self._feeders.add(feeder)
        try:
            yield
        finally:
            self.thread.submit(self._finish, feeder)

    def submit(self, frames: Tensor) -> Chunk:
        chunk = Chunk(len(frames))
        self._room.acquire()
        self.thread.submit(self._enqueue, chunk, frames)
        return chunk

    def _enqueue(self, chunk: Chunk, frames: Tensor) -> None:
        self._room.release()
        with self._failing(chunk):
            while len(frames):
                prepared = self._or_halve(self._prepare, frames[: self.batch_size])
                if prepared is not None:
                    self._waiting.append((chunk, prepared))
                    frames = frames[len(prepared) :]
                while sum(len(waiting) for _, waiting in self._waiting) >= self.batch_size:
                    self._run_batch()

    def _finish(self, feeder: object) -> None:
        self._feeders.remove(feeder)
        with self._failing():
            while self._waiting and not self._feeders:
                if self._in_flight and not self._in_flight[-1].query():
                    time.sleep(_POLL_SECONDS)  # The device has work; another clip may yet fill this batch.
                else:
                    self._run_batch()

    @contextmanager
    def _failing(self, *chunks: Chunk) -> Iterator[None]:
        """Hands an error to everyone who is waiting, who would otherwise wait for ever."""
        try:
            with torch.inference_mode():
                yield
        except BaseException as error:
            for chunk in (*chunks, *(chunk for chunk, _ in self._waiting)):
                chunk.fail(error)
            self._waiting.clear()

    def _or_halve(self, work: Callable[..., Tensor], *arguments: Tensor) -> Tensor | None:
        """None if the device's memory ran out, in which case batches are now half the size."""
        with enough_memory("encode even one frame") if self.batch_size == 1 else suppress(torch.OutOfMemoryError):
            return work(*arguments)
        self.batch_size //= 2
        return None

    def _run_batch(self) -> None:
        output = self._or_halve(lambda: self._model(self._next_batch()))
        if output is None:
            return
        host, copied = output.to("cpu", non_blocking=True), None
        if output.is_cuda:
            copied = torch.cuda.Event(blocking=True)
            copied.record()
            self._in_flight.append(copied)
        self._deliver(host, copied)
        if len(self._in_flight) > _BATCHES_AHEAD:
            self._in_flight.popleft().synchronize()

    def _next_batch(self) -> Tensor:
        batch = torch.cat([frames for _, frames in self._waiting])[: self.batch_size]
        if self._pad and len(batch) < self.batch_size:
            # One shape means one choice of kernels: no retuning, and the same result in any company.
            batch = torch.cat([batch, batch[:1].expand(self.batch_size - len(batch), -1, -1, -1)])
        return batch.contiguous(memory_format=torch.channels_last)

    def _deliver(self, output: Tensor, copied: torch.cuda.Event | None) -> None:
        while self._waiting and len(output):
            chunk, frames = self._waiting.popleft()
            count = min(len(frames), len(output))
            chunk.deliver(output[:count], copied)
            output = output[count:]
            if count < len(frames):
                self._waiting.appendleft((chunk, frames[count:]))
