"""Float32 linear layers on oneDNN, for CPUs with AVX-512.

torch sends them to MKL, which on AMD's runs at half the speed. The kernel is the one that
`torch.compile` calls, and differs from the usual one only in rounding.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_KERNEL = getattr(torch.ops.mkldnn, "_linear_pointwise", None)  # not in every build of torch


def fast_products(model: Any) -> AbstractContextManager[Any]:
    """A context for passes that need no gradient. It affects only this thread."""
    suited = model.device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return _OneDnn() if suited and _KERNEL and model.dtype == torch.float32 else nullcontext()


class _OneDnn(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is linear and len(args) == 3 and _KERNEL:
            return _KERNEL(*args, "none", [], "")
        return function(*args, **kwargs or {})
