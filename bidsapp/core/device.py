"""Device selection and configuration for torch."""

from bidsapp.errors import UsageError


def configure_torch(requested_device: str, n_threads: int) -> str:
    """Configure torch for ``n_threads`` CPU threads, and return the name of the device to use.

    Any ``requested_device`` but ``cuda``, including ``auto``, resolves to ``cpu``. On CUDA,
    convolutions are made deterministic and full-precision, as on the CPU. Raises ``UsageError`` if
    CUDA is requested but unavailable.
    """
    import torch  # Slow to import.

    torch.set_num_threads(n_threads)
    if requested_device != "cuda":
        return "cpu"
    if not torch.cuda.is_available():
        raise UsageError("--device cuda was given, but torch sees no GPU. Pass --device cpu.")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    return "cuda"
