"""A simulated head, with images of it."""

import numpy as np
import pytest

from bidsapp.simulate.head import build_bold_contrast, draw_head


@pytest.fixture(scope="package")
def head():
    return draw_head(np.random.default_rng(3))


@pytest.fixture(scope="package")
def bold(head):
    """A BOLD image at 4 mm."""
    return head.render_image(build_bold_contrast().limit_resolution(4), head.create_grid(4, 0.2))
