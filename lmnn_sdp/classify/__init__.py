"""Decision rules under a learned metric, or one metric for each part of the training rows."""

from .energy import energy_predict
from .knn import knn_predict

__all__ = ["energy_predict", "knn_predict"]
