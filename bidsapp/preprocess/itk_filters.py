"""SimpleITK's N4 bias correction and demons registration, on arrays."""

import numpy as np
import SimpleITK as sitk  # noqa: N813

from bidsapp.preprocess.volume import Volume

_N4_ITERATIONS = [30, 30, 20]
_N4_FWHM = 0.25
"""Wider than N4's default of 0.15, which converges slowly on the fields of array coils."""

# The number of threads changes how sums are rounded.
sitk.ProcessObject.SetGlobalDefaultThreader("PLATFORM")
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)


def estimate_log_bias(volume: Volume, mask: np.ndarray) -> Volume:
    """Return the logarithm of the bias field of ``volume``, fitted by N4 within the 3D ``mask``."""
    image, corrector = (
        _to_itk(volume.values, volume.voxel_sizes),
        sitk.N4BiasFieldCorrectionImageFilter(),
    )
    corrector.SetMaximumNumberOfIterations(_N4_ITERATIONS)
    corrector.SetBiasFieldFullWidthAtHalfMaximum(_N4_FWHM)
    corrector.Execute(image, _to_itk(mask, volume.voxel_sizes, np.uint8))
    log_bias = sitk.GetArrayFromImage(corrector.GetLogBiasFieldAsImage(image)).T
    return Volume(log_bias - log_bias[mask].mean(), volume.affine)


def run_demons(
    fixed: Volume, moving: np.ndarray, initial: np.ndarray, iterations: int, sigma: float
) -> np.ndarray:
    """Return the ``(x, y, z, 3)`` displacements in mm that align ``moving`` with ``fixed``.

    ``moving`` and the ``initial`` displacements are on the grid of ``fixed``, along whose axes the
    components lie. Each of the ``iterations`` smooths the field by a Gaussian of ``sigma`` mm.
    """
    spacing, demons = fixed.voxel_sizes, sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(iterations)
    demons.SetStandardDeviations((sigma / spacing).tolist())
    demons.SetMaximumRMSError(0)
    images = _to_itk(fixed.values, spacing), _to_itk(moving, spacing)
    field = demons.Execute(*images, _to_itk(initial, spacing, np.float64))
    return sitk.GetArrayFromImage(field).swapaxes(0, 2)


def _to_itk(values: np.ndarray, spacing: np.ndarray, dtype: type = np.float32) -> sitk.Image:
    image = sitk.GetImageFromArray(values.swapaxes(0, 2).astype(dtype), isVector=values.ndim == 4)
    image.SetSpacing(spacing.tolist())
    return image
