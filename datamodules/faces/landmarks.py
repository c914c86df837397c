"""The 68-point landmark layout, and the position of a face in each data set's images."""

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]  # (n, 2): x and y in pixels, from the image's top left corner
# The x and y of the left eye, the right eye and the mouth in a training image, as fractions of the image size
Framing = list[list[float]]

CELEBA_HQ_FRAMING: Framing = [[0.378, 0.470], [0.622, 0.470], [0.500, 0.730]]
MT_FRAMING: Framing = [[0.29, 0.30], [0.61, 0.30], [0.45, 0.65]]

# Indices into the 68 points. A pair has the one on the image's left first.
JAW = slice(17)
CHIN = 8
BROWS = (slice(17, 22), slice(22, 27))
BROWS_RIGHT_TO_LEFT = slice(26, 16, -1)
NOSE_BRIDGE = 27
EYES = (slice(36, 42), slice(42, 48))
MOUTH = slice(48, 68)
LIPS = slice(48, 60)
INNER_MOUTH = slice(60, 68)
