"""Where the large data sets come from: a folder of .npz files, filled on first use."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from .._atomic import atomic_path

Arrays = dict[str, Any]

ISOLET_SCALE = 1e-4
NEWS_WORDS = 20_000
YALE_SHAPE = (96, 84)


def data_folder() -> Path:
    """``LMNN_SDP_DATA``, or else a folder inside scikit-learn's data home."""
    if folder := os.environ.get("LMNN_SDP_DATA"):
        return Path(folder)
    return Path(datasets.get_data_home()) / "lmnn_sdp"


def stored_arrays(name: str) -> Arrays:
    """The arrays of ``<data folder>/<name>.npz``, which is built first if it is missing."""
    path = data_folder() / f"{name}.npz"
    if not path.exists():
        try:
            arrays = _BUILDERS[name]()
        except OSError as error:
            raise FileNotFoundError(
                f"{path} does not exist and could not be made ({error}). "
                f"Set LMNN_SDP_DATA to a folder that holds {path.name}."
            ) from error
        path.parent.mkdir(parents=True, exist_ok=True)
        # Parallel runs may read the file while another still writes it.
        with atomic_path(path) as scratch:
            np.savez_compressed(scratch, **arrays)
    with np.load(path, allow_pickle=False) as stored:
        return dict(stored)


def _openml(data_id: int) -> tuple[np.ndarray, np.ndarray]:
    X, labels = datasets.fetch_openml(data_id=data_id, as_frame=False, return_X_y=True)
    return X, np.char.strip(labels.astype(str), "'")


def _last_rows(count: int, n_rows: int) -> np.ndarray:
    return np.arange(n_rows) >= n_rows - count


def _mnist() -> Arrays:
    X, labels = _openml(554)
    return {
        "X": X.astype(np.uint8),
        "y": labels.astype(np.uint8),
        "test": _last_rows(10_000, len(X)),
        "image_shape": [28, 28],
    }


def _letters() -> Arrays:
    X, labels = _openml(6)
    return {"X": X.astype(np.uint8), "y": np.unique(labels, return_inverse=True)[1]}


def _isolet() -> Arrays:
    X, labels = _openml(300)
    return {
        "X": np.rint(X / ISOLET_SCALE).astype(np.int16),
        "scale": ISOLET_SCALE,
        "y": labels.astype(np.uint8) - 1,
        "test": _last_rows(1_559, len(X)),
    }


def _olivetti() -> Arrays:
    faces = datasets.fetch_olivetti_faces()
    return {
        "X": np.rint(faces.data * 255).astype(np.uint8),
        "y": faces.target,
        "image_shape": faces.images.shape[1:],
    }


def _news() -> Arrays:
    posts = datasets.fetch_20newsgroups(subset="all")
    vectorizer = CountVectorizer(max_features=NEWS_WORDS)
    counts = vectorizer.fit_transform(posts.data)
    # "ax" is what remains of encoded attachments.
    stop_words = [*ENGLISH_STOP_WORDS, "ax"]
    return {
        "data": counts.data,
        "indices": counts.indices,
        "indptr": counts.indptr,
        "shape": counts.shape,
        "y": posts.target,
        "stop_word": np.isin(vectorizer.get_feature_names_out(), stop_words),
        "class_names": np.array(posts.target_names),
    }


def _yale() -> Arrays:
    from PIL import Image

    folder = data_folder() / "CroppedYale"
    paths = sorted(path for path in folder.glob("*/*.pgm") if "Ambient" not in path.name)
    if not paths:
        raise FileNotFoundError(
            f"Extended Yale B is for research use and is never downloaded: unpack it as {folder}"
        )
    rows = []
    for path in paths:
        with Image.open(path) as image:
            rows.append(np.asarray(image.resize(YALE_SHAPE[::-1], Image.Resampling.BOX)).ravel())
    people = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    return {"X": np.array(rows), "y": people, "image_shape": YALE_SHAPE}


_BUILDERS: dict[str, Callable[[], Arrays]] = {
    "mnist": _mnist,
    "letters": _letters,
    "20news": _news,
    "isolet": _isolet,
    "yale": _yale,
    "olivetti": _olivetti,
}
