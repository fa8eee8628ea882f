"""What release 0.1.0 documents. Anything may be added; nothing here may go or change."""

import inspect
import json
import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import lmnn_sdp
from lmnn_sdp.cli import main

y = np.repeat([0, 1], 8)
X = np.random.default_rng(0).normal(size=(16, 2)) + y[:, None]

LIMITS = "solver='auto', tol=1e-3, max_iter=None, max_time=None, verbose=None"
PROGRAM = "n_neighbors=3, mu=0.5, targets=None"
SOLVE_LMNN = f"X, y, *, {PROGRAM}, {LIMITS}, warm_start=None, working_set=True"
KERNEL = "kernel='rbf', degree=3, coef0=1, n_landmarks=None"
PARTS = "regularization=0, partition=None, pooling=0"
PAIRS = "X, y=None, *, similar=None, dissimilar=None"
TUNED = f"n_neighbors=3, *, mu=0.5, regularization='auto', n_passes='auto', {LIMITS}"
REDUCED = "n_components=None, reduction='optimize'"
RULE = "rule='knn', energy_margin=0, energy_targets='learned', search='auto'"
VOTE = "n_neighbors=3, L=None, partition=None, search='auto'"
PLOTS = {
    "plot_embedding": "X, y, model=None, *, ax=None",
    "plot_convergence": "model, *, ax=None",
    "plot_feature_weights": "model, X=None, *, feature_names=None, max_features=20, ax=None",
}
# By import path below lmnn_sdp. Arguments after * may come in any order.
SIGNATURES = {
    "solve_lmnn": f"{SOLVE_LMNN}, regularization=0, n_components=None, search='auto', client=None",
    "solve_multi_metric_lmnn": f"{SOLVE_LMNN}, regularization=0, search='auto', client=None, "
    "partition='classes', pooling=0, random_state=0",
    "solve_kernel_lmnn": f"{SOLVE_LMNN}, regularization=1, n_components=None, {KERNEL}, "
    "gamma=None, random_state=0",
    "solve_mmc": f"{PAIRS}, {LIMITS}, warm_start=None, diagonal=False, regularization=0",
    "solve_pola": f"{PAIRS}, {LIMITS}, warm_start=None, C=1, random_state=0",
    "lmnn_model": f"X, y, *, {PROGRAM}, {PARTS}",
    "kernel_lmnn_model": f"K, y, *, {PROGRAM}, regularization=1",
    "mmc_model": f"{PAIRS}, diagonal=False, regularization=0",
    "pola_model": f"{PAIRS}, C=1",
    "LMNN": f"{TUNED}, {REDUCED}, standardize='auto', random_state=0",
    "LMNNClassifier": f"{TUNED}, {REDUCED}, {RULE}, standardize='auto', random_state=0",
    "MultiMetricLMNN": f"{TUNED}, {RULE}, partition='classes', pooling='auto', "
    "standardize='auto', random_state=0",
    "KernelLMNN": f"{TUNED}, {REDUCED}, {KERNEL}, gamma='scale', random_state=0",
    "MMC": f"n_components=None, *, diagonal=False, regularization='auto', {LIMITS}, random_state=0",
    "POLA": f"n_components=None, *, C='auto', max_pairs=10_000, {LIMITS}, random_state=0",
    "RCA": "n_components=None, *, regularization='auto', random_state=0",
    "knn_predict": f"X_train, y_train, X_test=None, *, {VOTE}",
    "energy_predict": f"X_train, y_train, X_test, *, {VOTE}, targets=None, mu=0.5, margin=0, "
    "test_targets='learned'",
    "save": "obj, path",
    "load": "path, *, kernel=None",
    "export_sdpa": f"X, y, path, *, {PROGRAM}, {PARTS}, triplets=None",
    "Interrupted": "result",
    **PLOTS,
    **{f"plotting.{name}": arguments for name, arguments in PLOTS.items()},
    "experiments.accuracy.main": "",
    "experiments.datasets.load_split": "name, split=0, *, pca=True",
    "experiments.datasets.Split": "X_train, y_train, X_test, y_test",
    "experiments.paper.reproduce": "datasets=None, methods=None, *, splits=None, folder=None, "
    "jobs=1, progress=True",
    "experiments.paper.read_table": "folder",
    "experiments.paper.read_costs": "folder",
    "experiments.paper.side_by_side": "table",
    "experiments.paper.draw_figure": "number, folder='paper_figures'",
    "experiments.benchmark.compare_solvers": "data=None, *, programs=None, solvers=None, add=(), "
    "rows=None, features=None, settings=None, tol=1e-3, time_limit=30, memory_limit=4, jobs=1, "
    "folder=None, redo=False, name='data', progress=True",
    "experiments.benchmark.read_runs": "folder",
    "experiments.benchmark.plot_gaps": "runs",
    "experiments.benchmark.plot_scaling": "runs, measure='time'",
}


def find(path):
    module, _, name = f"lmnn_sdp.{path}".rpartition(".")
    return getattr(import_module(module), name)


def assert_takes(function, arguments):
    released = inspect.signature(eval(f"lambda {arguments}: None")).parameters
    today = dict(inspect.signature(function).parameters)
    order = list(today)
    for place, (name, old) in enumerate(released.items()):
        new = today.pop(name)
        assert new.kind == old.kind and new.default == old.default, name
        assert old.kind == old.KEYWORD_ONLY or order[place] == name
    for new in today.values():
        assert new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)


def assert_holds(found, names):
    assert set(names.split()) - set(found) == set()


def assert_has(thing, names):
    attrgetter(*names.split())(thing)


@pytest.mark.parametrize("path", SIGNATURES)
def test_arguments(path):
    assert_takes(find(path), SIGNATURES[path])
    assert "." in path or path in lmnn_sdp.__all__


@pytest.mark.parametrize(
    "changed",
    [
        lambda X, y: None,
        lambda X, labels, *, k=3: None,
        lambda y, X, *, k=3: None,
        lambda X, y, *, k=4: None,
        lambda X, y, /, *, k=3: None,
        lambda X, y, *, k=3, required: None,
    ],
)
def test_only_an_optional_addition_passes_as_the_same_arguments(changed):
    assert_takes(lambda X, y, weights=None, *, more=1, k=3.0: None, "X, y, *, k=3")
    with pytest.raises((AssertionError, KeyError)):
        assert_takes(changed, "X, y, *, k=3")


def test_constants():
    statuses = "optimal max_iter max_time interrupted stationary stalled memory_budget"
    assert_holds(lmnn_sdp.Status, statuses)
    assert issubclass(lmnn_sdp.Status, str) and issubclass(lmnn_sdp.Interrupted, KeyboardInterrupt)
    names = "mnist letters 20news isolet yale balance olivetti wine iris"
    assert_holds(find("experiments.datasets.NAMES"), names)
    assert_holds(
        find("experiments.paper.METHODS"),
        "euclidean pca lda rca mmc nca lmnn lmnn-lda energy multi-pass multi-metric svm pola "
        "kernel-lmnn lmnn-auto",
    )


TRIPLETS = "targets dual.triplets dual.weights dual_share mu regularization"
LMNN_SOLVERS = "alm interior-point subgradient"
# Each function's result class, what that adds to `Result`, and our own solvers for it.
SOLVES = {
    "solve_lmnn": ("LMNNResult", TRIPLETS, LMNN_SOLVERS),
    "solve_multi_metric_lmnn": (
        "MultiMetricResult",
        f"{TRIPLETS} partition pooling",
        "alm subgradient",
    ),
    "solve_kernel_lmnn": (
        "KernelResult",
        f"{TRIPLETS} coordinates A landmarks basis kernel gamma degree coef0 n_features",
        LMNN_SOLVERS,
    ),
    "solve_mmc": ("MMCResult", "similar dissimilar diagonal regularization", "power"),
    "solve_pola": ("POLAResult", "similar dissimilar threshold C", "alm online"),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("function", SOLVES)
def test_results_and_solver_names(function):
    kind, added, solvers = SOLVES[function]
    options = {"n_landmarks": 3} if "kernel" in function else {}
    for solver in [*solvers.split(), "scs", "clarabel"]:
        result = find(function)(X, y, solver=solver, tol=0.1, verbose=False, **options)
        assert result.solver == solver
        assert isinstance(result, find(kind)) and isinstance(result, lmnn_sdp.Result)
        assert isinstance(result.status, lmnn_sdp.Status)
        assert_has(result, f"L M objective lower_bound dual gap tol time {added}")
        assert_has(result.history[0], "iteration time objective lower_bound gap")
        assert_takes(result.transform, "X")
    with pytest.raises(AttributeError):
        result.objective = 0.0


@pytest.mark.parametrize("name", ["lmnn_model", "kernel_lmnn_model", "mmc_model", "pola_model"])
def test_cvxpy_models(name):
    model = find(name)(X @ X.T if "kernel" in name else X, y)
    assert_has(model, "M loss constraints.append")
    assert model.problem().is_dcp()


TRANSFORMER = {
    "transform": "X",
    "get_mahalanobis_matrix": "",
    "get_metric": "",
    "pair_distance": "pairs",
    "pair_score": "pairs",
}
CLASSIFIER = {"predict": "X", "score": "X, y", "get_mahalanobis_matrix": ""}
PASSES = "result_ regularization_ n_passes_ n_iter_"
VOTERS = f"{PASSES} scale_ classes_ X_fit_ codes_"
# Each estimator's methods, and its fitted attributes beside `components_`.
ESTIMATORS = {
    "LMNN": (TRANSFORMER | {"fit": "X, y"}, f"{PASSES} scale_"),
    "LMNNClassifier": (TRANSFORMER | CLASSIFIER | {"fit": "X, y"}, VOTERS),
    "MultiMetricLMNN": (CLASSIFIER | {"fit": "X, y"}, f"{VOTERS} pooling_"),
    "KernelLMNN": (TRANSFORMER | {"fit": "X, y"}, PASSES),
    "MMC": (TRANSFORMER | {"fit": PAIRS}, "result_ regularization_ n_iter_"),
    "POLA": (
        TRANSFORMER | {"fit": PAIRS, "partial_fit": PAIRS},
        "result_ C_ L_ threshold_ n_iter_",
    ),
    "RCA": (TRANSFORMER | {"fit": "X, y=None, *, chunks=None"}, "regularization_"),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    methods, fitted = ESTIMATORS[name]
    model = find(name)()
    settled = {"regularization": 1.0, "n_passes": 1, "pooling": 0.5, "C": 1.0, "n_landmarks": 3}
    model.set_params(**{key: settled[key] for key in settled.keys() & model.get_params()})
    assert_has(model.fit(X, y), f"components_ n_features_in_ {fitted}")
    for method, arguments in methods.items():
        assert_takes(getattr(model, method), arguments)
    if "transform" in methods:
        assert_has(model, "fit_transform set_output")


def test_option_values():
    model = lmnn_sdp.LMNNClassifier(regularization=0, n_passes=1, n_components=1)
    for reduction in "optimize", "truncate":
        assert model.set_params(reduction=reduction).fit(X, y).components_.shape == (1, 2)
    options = {
        "rule": ["knn", "energy"],
        "energy_targets": ["learned", "euclidean"],
        "search": ["auto", "ball-tree", "brute"],
    }
    for name, values in options.items():
        for value in values:
            assert model.set_params(**{name: value}).predict(X).shape == y.shape


READING = (
    "--label --ignore --keep --header --no-header --skip-rows --drop-rows --drop-incomplete --sep "
    "--encoding --sheet --format csv xlsx parquet npz libsvm --decimal point comma"
)
SETTINGS = "-o --output -k --n-neighbors --mu --regularization --partition --pooling"
FIT = (
    f"{READING} {SETTINGS} --method lmnn multi-metric kernel mmc pola rca --rule knn energy --tune "
    "--test-size --seed --plot --json --solver --tol --max-iter --max-time --verbose --n-passes "
    "--standardize --n-components --kernel --gamma --degree --coef0 --n-landmarks --diagonal --C"
)
# Each command's flags, and the choices that they list.
COMMANDS = {
    "": "--version --traceback",
    "demo": FIT,
    "fit": FIT,
    "predict": f"{READING} -o --output --train -k --n-neighbors",
    "transform": f"{READING} -o --output",
    "verify": f"{READING} --json",
    "export": f"{READING} {SETTINGS} --active",
    "reproduce": "table figures causes --output --quick --datasets --methods --splits --figures "
    "--jobs --dask --quiet",
    "benchmark": f"{READING} solvers speed plot install-peers --output --time-limit --memory-limit "
    "--redo --quiet --data --programs --solvers --add --rows --features --set --tol --jobs --cases "
    "--peers --peer-time-limit --python",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_and_choices(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.setenv("NO_COLOR", "1")
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    # Only the left column: a description may mention a flag that is gone.
    entries = re.findall(r"^  (\S+(?: \S+)*)", capsys.readouterr().out, re.MULTILINE)
    assert_holds(re.findall(r"[\w-]+", " ".join(entries)), COMMANDS[command])


@pytest.mark.parametrize(
    ("flag", "names"),
    [
        ("--programs", "lmnn multi-metric kernel mmc pola"),
        ("--solvers", f"auto {LMNN_SOLVERS} scs clarabel metric-learn pylmnn mlpack mlpack-fast"),
        (
            "--set",
            "n_neighbors mu regularization pooling kernel gamma n_landmarks pairs_per_row "
            "diagonal C",
        ),
        (
            "speed --cases",
            "iris wine letters isolet letters-tight isolet-tight mnist shuttle 200k many-classes "
            "million",
        ),
    ],
)
def test_names_that_the_benchmark_offers(flag, names, tmp_path, capsys):
    assert main(["benchmark", *flag.split(), "unknown=0", "--output", str(tmp_path)]) == 2
    assert_holds(re.findall(r"[\w-]+", capsys.readouterr().err.partition("from")[2]), names)


def test_defaults_and_keys_of_what_the_commands_write(tmp_path, capsys):
    def run(*words):
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    model = tmp_path / "model.npz"
    report = json.loads(run("fit", "iris", "--json", "-o", model))
    assert_holds(
        report,
        "status objective lower_bound gap solver error_before error_after data label n_features "
        "n_classes n_train time output plot",
    )
    defaults = {"method": "lmnn", "n_neighbors": 3, "n_test": 45, "tol": 1e-3, "rule": "knn"}
    assert report.items() >= (defaults | {"evaluation": "held-out"}).items()
    as_written = {"regularization": 0, "n_passes": 1, "standardize": False}
    assert report["settings"].items() >= as_written.items()

    verdict = json.loads(run("verify", model, "iris", "--json"))
    assert_holds(verdict, "verified fault status objective lower_bound gap")
    assert run("predict", model, "iris").startswith("predicted,")
    assert run("transform", model, "iris").startswith("z1,z2,")

    with np.load(model) as archive:
        assert_holds(archive, "L header")
        header = json.loads(archive["header"].item())
    assert_holds(header, "format version written_by object training")
    assert_holds(header["object"], "estimator parameters fitted output")
    assert_holds(header["object"]["fitted"]["result_"], "result fields")
    training = header["training"]["dict"]
    assert_holds(training, "X y rows digest n_neighbors seed columns")
    assert_holds(training["columns"]["dict"], "names width features label")
    assert (header["format"], training["seed"]) == ("lmnn-sdp", 0)


def test_columns_of_saved_experiments():
    published = Path(__file__).parents[1] / "paper_figures"
    table = find("experiments.paper.read_table")(published)
    assert_holds(table, "dataset method error stderr splits paper")
    assert_holds(
        find("experiments.benchmark.read_runs")(published),
        "program data n d solver tol status objective lower_bound gap excess time memory_mb "
        "test_error note history",
    )
