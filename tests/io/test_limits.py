"""Input that exceeds a documented limit, or whose left-right orientation is unknown."""

import gzip

import nibabel
import numpy as np
import pandas as pd
import pytest

from tests.helpers import REST_RUN, SERIES_GLOB, find_single_file, find_source_file, write_tsv

BOLD_GLOB = "*rest*preproc_bold.nii.gz"


def set_oversized_dimensions(bids):
    content = gzip.decompress((path := find_source_file(bids, BOLD_GLOB)).read_bytes())
    dimensions = np.array([4, 3000, 3000, 3000], np.int16).tobytes()
    path.write_bytes(gzip.compress(content[:40] + dimensions + content[48:], 1))


def append_gzip_tail(bids):
    with find_source_file(bids, BOLD_GLOB).open("ab") as stream:
        stream.write(gzip.compress(bytes(2**24), 1) * 100)


def nest_sidecar(bids):
    find_source_file(bids, "*rest*preproc_bold.json").write_text('{"a":' * 5000 + "1" + "}" * 5000)


def remove_orientation(bids):
    image = nibabel.load(path := find_source_file(bids, BOLD_GLOB))
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), None), path)


@pytest.mark.parametrize(
    ("corrupt", "fragment"),
    [
        (set_oversized_dimensions, "the limit is"),
        (append_gzip_tail, "64 MiB follow"),
        (nest_sidecar, "limit of 100"),
        (remove_orientation, "no orientation"),
    ],
)
def test_oversized_or_unoriented_image_is_rejected(app, bids, tmp_path, corrupt, fragment):
    corrupt(bids)
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *REST_RUN)
    assert (exit_code, fragment in message) == (65, True)


def test_too_many_parcels_are_rejected(app, time_series, tmp_path, rng):
    write_tsv(
        find_single_file(time_series / "sub-01", SERIES_GLOB),
        pd.DataFrame(rng.normal(size=(40, 2001))),
    )
    exit_code, (message,) = app(time_series, tmp_path / "out", "participant", *REST_RUN)
    assert (exit_code, "the limit is 2000" in message) == (65, True)


@pytest.mark.parametrize("expression", ["(" * 5000 + "a" + ")" * 5000, "-" * 5000 + "a"], ids=len)
def test_oversized_contrast_expression_is_rejected(app, time_series, tmp_path, expression):
    exit_code, _ = app(time_series, tmp_path / "out", "participant", f"--contrast=d={expression}")
    assert (exit_code, "limit of 500" in app.log) == (2, True)


@pytest.mark.parametrize(
    ("columns", "fragment"),
    [
        ({"name": [f"P{i}" for i in range(24)][::-1]}, "only nearly match"),
        ({"hemisphere": ["L", "R"] * 12, "x": [30, -30] * 12, "y": 0, "z": 0}, "other hemisphere"),
    ],
)
def test_ambiguous_parcel_table_is_rejected(app, time_series, tmp_path, columns, fragment):
    write_tsv(path := tmp_path / "parcels.tsv", pd.DataFrame(columns))
    exit_code, messages = app(
        time_series, tmp_path / "out", "participant", *REST_RUN, "--parcel-table", path
    )
    assert (exit_code, fragment in messages[0], path.name in messages[0]) == (65, True, True)
