"""The outputs of preprocessing raw scans.

``{source}`` is the directory and entities of the raw image, without a space. In a transform's name,
``from`` and ``to`` refer to the image that it resamples, as in fMRIPrep.
"""

from bidsapp.io.output_specs import OutputSpec
from bidsapp.io.template import TEMPLATE_SPACE

_IN_TEMPLATE = f"{{source}}_space-{TEMPLATE_SPACE}"

CORRECTED_T1W = OutputSpec(
    "corrected_t1w",
    "{source}_desc-preproc_T1w.nii.gz",
    "The T1w after N4 bias correction, in voxels of at least 1.5 mm.",
)
NORMALISED_T1W = OutputSpec(
    "normalised_t1w",
    f"{_IN_TEMPLATE}_desc-preproc_T1w.nii.gz",
    "The bias-corrected T1w on the template's grid of 2 mm, smoothed against aliasing.",
)
WARP = OutputSpec(
    "warp",
    f"{{source}}_from-{{moving}}_to-{TEMPLATE_SPACE}_mode-image_xfm.nii.gz",
    "An ITK displacement field that resamples to the template. It includes the affine part.",
)
COREGISTRATION = OutputSpec(
    "coregistration",
    "{source}_from-boldref_to-T1w_mode-image_desc-coreg_xfm.txt",
    "The rigid ITK transform that resamples the BOLD reference to the T1w.",
)
HEAD_MOTION = OutputSpec(
    "head_motion",
    "{source}_from-orig_to-boldref_mode-image_desc-hmc_xfm.txt",
    "For each volume, the rigid ITK transform that resamples it to the BOLD reference.",
)
REFERENCE = OutputSpec(
    "reference",
    "{source}_desc-coreg_boldref.nii.gz",
    "The BOLD reference, after N4 bias correction.",
)
NORMALISED_REFERENCE = OutputSpec(
    "normalised_reference",
    f"{_IN_TEMPLATE}_boldref.nii.gz",
    "The bias-corrected BOLD reference in the template's space.",
)
BRAIN_MASK = OutputSpec(
    "brain_mask",
    f"{_IN_TEMPLATE}_desc-brain_mask.nii.gz",
    "The voxels of the template's brain that the run covers with signal.",
)
PREPROCESSED = OutputSpec(
    "preprocessed",
    f"{_IN_TEMPLATE}_desc-preproc_bold.nii.gz",
    "The run after its one resampling, within the brain mask, and with its dummy scans.",
)
CONFOUNDS = OutputSpec(
    "confounds",
    "{source}_desc-confounds_timeseries.tsv",
    "A row per input volume, with fMRIPrep's column names. X_derivative1 is the backward "
    "difference of X, and X_power2 its square.",
    {
        "global_signal": "The mean in the brain mask.",
        "white_matter": "The mean in the template's deep white matter.",
        "csf": "The mean in the template's ventricles.",
        "csf_wm": "The mean in both.",
        "dvars": "The root mean square change from the previous volume, at a median of 1000.",
        "std_dvars": "DVARS divided by its expected value.",
        "framewise_displacement": "Power's, in mm, for a radius of 50 mm.",
        "rmsd": "Jenkinson's root mean square displacement, in mm, for a radius of 80 mm.",
        **{
            f"{prefix}_{axis}": f"The head's {quantity} the image's most {direction} axis."
            for prefix, quantity in (
                ("trans", "shift in mm along"),
                ("rot", "rotation in radians about"),
            )
            for axis, direction in zip("xyz", ("rightward", "anterior", "superior"), strict=True)
        },
    },
)
