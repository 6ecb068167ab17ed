"""What all batches share: NumPy arrays, which become PyTorch's tensors only on request."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

B = TypeVar("B", bound="Batch")


def require_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise ImportError("Tensors need PyTorch: pip install 'dsprep[torch]'.") from None
    return torch


def as_numpy(array: Any) -> Any:
    return array.detach().cpu().numpy() if hasattr(array, "detach") else np.asarray(array)


@dataclass(eq=False)
class Batch:
    """Only its numeric arrays, and its lists of them, become tensors."""

    indices: Any  # int64 (b): the cache's row of each sample.

    def __len__(self) -> int:
        return len(self.indices)

    def _labels(self) -> Any:
        """The classes in it, for `dsprep speed` to count."""
        return vars(self)["labels"]

    def to(self: B, device: Any, non_blocking: bool = False) -> B:
        """Turn the fields into tensors on a device, in place. For the CPU nothing is copied."""
        return self._change(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self: B) -> B:
        """Turn the fields into tensors in pinned memory, in place. It needs an accelerator."""
        return self._change(lambda tensor: tensor.pin_memory())

    def _change(self: B, change: Callable[[Any], Any]) -> B:
        as_tensor = require_torch().as_tensor
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):
                setattr(self, field.name, [change(as_tensor(array)) for array in value])
            elif hasattr(value, "dtype") and getattr(value.dtype, "kind", "") != "U":
                setattr(self, field.name, change(as_tensor(value)))
        return self
