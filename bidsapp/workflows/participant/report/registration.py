"""The registration of raw scans: the template's contours over each image, and the methods text."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel import affines
from scipy import ndimage

from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.io import raw_images
from bidsapp.io.template import TEMPLATE_SPACE, load_anatomy
from bidsapp.preprocess.volume import Volume
from bidsapp.reports import references
from bidsapp.reports.section import PAGE_WIDTH, Section
from bidsapp.reports.sentences import join_phrases
from bidsapp.workflows.participant.raw_outputs import NORMALISED_REFERENCE, NORMALISED_T1W
from bidsapp.workflows.participant.records import (
    FIELD_MAP_NOTE,
    RawSummary,
    Registration,
    RegistrationMetadata,
)

_SLICES = (0, -6), (0, 36), (1, -20), (2, -12), (2, 12), (2, 44)
_BOX_MM = np.array([[-84, 84], [-118, 86], [-72, 96]])
_PIXEL_MM = 1.5


def select_registrations(records: Sequence[JobRecord]) -> list[Registration]:
    """Return the registrations among one subject's ``records``: its T1w first, if in use."""
    runs = decode_records(records, NORMALISED_REFERENCE, RegistrationMetadata)
    is_used = any(run.metadata.summary and run.metadata.summary["has_t1w"] for run in runs)
    anatomy = decode_records(records, NORMALISED_T1W, RegistrationMetadata)
    return [*(anatomy if is_used or not runs else []), *runs]


def build_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Write into ``section`` a figure and the score of each registration in ``records``."""
    registrations = select_registrations(records)
    section.add_text(
        f"The contours are those of the template, {TEMPLATE_SPACE}: its brain in red, and its "
        "white matter in blue. They should follow the brain's surface, the corpus callosum and the "
        "ventricles. A score cannot catch every error, so look at each image."
    )
    if any(r.metadata.summary and r.metadata.summary["has_field_maps"] for r in registrations):
        section.add_text(FIELD_MAP_NOTE, is_warning=True)
    for record in registrations:
        metadata, summary = record.metadata, record.metadata.summary
        if metadata.error:
            section.add_text(f"Excluded. {metadata.error}", is_warning=True)
        target = "T1w" if summary and summary["has_t1w"] else "template"
        caption = (
            f"{metadata.source}, registered to the {target} with the score {metadata.score:.2f}."
        )
        path = record.get_path(NORMALISED_REFERENCE if summary else NORMALISED_T1W)
        _draw_contours(section, path, caption, str(metadata.source) if summary else "T1w")


def _draw_contours(section: Section, path: Path, caption: str, name: str) -> None:
    template, (_, *entities) = load_anatomy(), name.split("_")
    image = _render_slices(raw_images.read_mean_volume(path, needs_signal=False))
    brain, white = (
        _render_slices(template.create_volume(v)) for v in (template.brain.mask, template.white)
    )
    height = 0.25 + PAGE_WIDTH * image.shape[0] / image.shape[1]
    labels = dict(entity.split("-", 1) for entity in entities)
    with section.add_figure("registration", caption, height, PAGE_WIDTH, **labels) as figure:
        axes = figure.add_axes((0, 0, 1, 1 - 0.25 / height))
        limit = np.quantile(image[brain > 0.5], 0.99) or 1
        axes.imshow(image, "gray", origin="lower", vmin=0, vmax=limit)
        for values, colour in (brain, "#ff3b30"), (white, "#38bdf8"):
            axes.contour(values, [0.5], colors=colour, linewidths=0.5).set_rasterized(True)
        axes.set_axis_off()
        widths = np.array([len(_list_positions(1 if axis == 0 else 0)) for axis, _ in _SLICES])
        for (axis, position), centre in zip(_SLICES, widths.cumsum() - widths / 2, strict=True):
            text = f"{'xyz'[axis]} = {position}" + ", left is left" * (axis == 1)
            axes.text(centre, len(image) + 2, text, ha="center", size=8)


def _list_positions(axis: int) -> np.ndarray:
    return np.arange(_BOX_MM[axis, 0], _BOX_MM[axis, 1], _PIXEL_MM)


def _render_slices(volume: Volume) -> np.ndarray:
    """Return the slices side by side, with rows from inferior or posterior upwards."""
    panels, height = [], len(_list_positions(1))
    for slice_axis, position in _SLICES:
        positions = [[position] if a == slice_axis else _list_positions(a) for a in range(3)]
        points = np.stack(np.meshgrid(*positions, indexing="ij"), -1).squeeze(slice_axis)
        indices = affines.apply_affine(np.linalg.inv(volume.affine), points)
        panel = ndimage.map_coordinates(volume.values, indices.T, order=1)
        padding = height - len(panel)
        panels.append(np.pad(panel, ((padding // 2, padding - padding // 2), (0, 0))))
    return np.hstack(panels)


def describe_preprocessing(summary: RawSummary) -> str:
    """Return the methods text for a raw run with ``summary``, without its final full stop."""
    steps = ["realigned rigidly to the median of their first steady-state volumes"]
    if summary["has_slice_timing"]:
        steps.append("corrected for slice timing to the middle of the acquisition")
    if summary["echo_count"] > 1:
        steps.append("combined across echoes with T2* weights")
    reference = "the single-band reference" if summary["has_sbref"] else "that median"
    route = f"{reference} was registered, without a T1w,"
    if summary["has_t1w"]:
        route = (
            f"{reference} was registered rigidly to the T1w, which was bias-corrected by N4 "
            f"({references.N4}) and registered"
        )
    omissions = ["susceptibility distortion"] + ["slice timing"] * (not summary["has_slice_timing"])
    text = (
        f"the raw BOLD volumes were {join_phrases(steps)}; {route} to the symmetric ICBM 2009a "
        f"template ({TEMPLATE_SPACE}; {references.ICBM}) by an affine transform and demons in "
        f"SimpleITK ({references.SIMPLEITK}); each volume was resampled once, by cubic B-splines; "
        f"and no correction was made for {' or '.join(omissions)}"
    )
    return f"{text}. {FIELD_MAP_NOTE[:-1]}" if summary["has_field_maps"] else text
