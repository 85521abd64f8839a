"""The accuracy tables of docs/sonar.md. Runs that are already in WORKDIR are not repeated."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score

import uatr_jax
from uatr_jax.config import DataSettings
from uatr_jax.data import source as sources
from uatr_jax.data import splits

FOLDS, SPLITS, SMALL = 5, ("group", "clip"), "sonar_mobilevit_small"
NETWORKS = {
    "improved": {},
    "plain": {"model.skips": False, "model.res2net": False, "loss.name": "cross_entropy"},
}


def _run(
    config: str, workdir: Path, data: Mapping[str, Any], changes: Mapping[str, Any]
) -> dict[str, Any]:
    keys = {f"data.{key}": value for key, value in data.items()} | dict(changes)
    loaded = uatr_jax.load_config(f"configs/{config}.py", {k: str(v) for k, v in keys.items()})
    return uatr_jax.train_and_evaluate(loaded, workdir)


def _sctd_folds(root: Path, split: str) -> list[dict[str, Any]]:
    return [
        dict(name="sctd", path=root / "sctd", split=split, folds=FOLDS, fold=n)
        for n in range(FOLDS)
    ]


def _figures(table: pd.DataFrame) -> str:
    """With a 95% interval from resampling groups, which says nothing of other seeds."""
    truth, said = table["label"].to_numpy(), table["predicted"].to_numpy()
    groups, rng = (
        list(table.reset_index().groupby("group").indices.values()),
        np.random.default_rng(0),
    )
    draws = (
        np.concatenate([groups[n] for n in rng.integers(len(groups), size=len(groups))])
        for _ in range(500)
    )
    low, high = np.percentile(
        [f1_score(truth[n], said[n], average="macro") for n in draws], [2.5, 97.5]
    )
    return (
        f"macro-F1 {f1_score(truth, said, average='macro'):.3f} ({low:.2f}-{high:.2f}), "
        f"accuracy {accuracy_score(truth, said):.3f} on {len(truth)}"
    )


def _baseline(datasets: list[dict[str, Any]], kind: str) -> str:
    """Fitted to the training part of the same splits."""
    from skimage.feature import hog

    source = sources.load(DataSettings(**datasets[0]), "image", image_size=(64, 64))
    if kind == "HOG":
        crops = source.read(source.examples.index.to_numpy()).mean(-1)
        x = np.stack([hog(crop, cells_per_block=(2, 2)) for crop in crops])
        model = LogisticRegression(class_weight="balanced", max_iter=1000)
    else:
        x = np.array([(entry.facts.width, entry.facts.height) for entry in source.builder.entries])
        model = RandomForestClassifier(random_state=0)
    tested = []
    for data in datasets:
        split = splits.make(source, DataSettings(**data))
        train, test = split.rows("train"), split.rows("test")
        model.fit(x[train], split.table["label"][train])
        tested.append(split.table.loc[test].assign(predicted=model.predict(x[test])))
    return _figures(pd.concat(tested))


def sctd(root: Path, workdir: Path) -> Iterator[str]:
    for split in SPLITS:
        for name, changes in NETWORKS.items():
            runs = {
                workdir / f"sctd-{name}-{split}-{n}": data
                for n, data in enumerate(_sctd_folds(root, split))
            }
            auc = np.mean(
                [_run(SMALL, run, data, changes)["test"]["auc"] for run, data in runs.items()]
            )
            pooled = pd.concat(pd.read_csv(run / "predictions.csv") for run in runs)
            yield f"SCTD by {split}, {name}: {_figures(pooled)}; mean AUC {auc:.3f}"
        yield f"SCTD by {split}, HOG: {_baseline(_sctd_folds(root, split), 'HOG')}"


def debris(root: Path, workdir: Path) -> Iterator[str]:
    for split in SPLITS:
        data = dict(name="marine_debris", path=root / "marine_debris", split=split)
        _run(SMALL, run := workdir / f"debris-{split}", data, {})
        tested = pd.read_csv(run / "predictions.csv")
        yield f"Marine Debris by {split}, improved: {_figures(tested)}"
        for kind in ("HOG", "size alone"):
            yield f"Marine Debris by {split}, {kind}: {_baseline([data], kind)}"


def _pooled(name: str, tests: list[dict[str, Any]]) -> str:
    found, boxes, targets = (
        sum(test[key] for test in tests) for key in ("found", "boxes", "targets")
    )
    by_fold = [test["f1"] for test in tests]
    return (
        f"SCTD scenes, {name}: F1 {2 * found / (boxes + targets):.3f} (folds {min(by_fold):.2f}-"
        f"{max(by_fold):.2f}), precision {found / max(boxes, 1):.3f}, "
        f"recall {found / targets:.3f}, "
        f"mean AP50 {np.mean([test['ap50'] for test in tests]):.3f}"
    )


def detector(root: Path, workdir: Path) -> Iterator[str]:
    results = []
    for n, data in enumerate(_sctd_folds(root, "group")):
        _run(SMALL, namer := workdir / f"sctd-improved-group-{n}", data, {})
        results.append(
            _run("pso_detector", workdir / f"detector-{n}", data, {"model.classifier": namer})
        )
    yield _pooled("the swarm's weights", [result["test"] for result in results])
    rivals = zip(*(result["comparison"].items() for result in results), strict=True)
    for names, tests in (zip(*rival, strict=True) for rival in rivals):
        yield _pooled(" / ".join(dict.fromkeys(names)), list(tests))
    for name in results[0]["classes"]:
        yield _pooled(name, [result["test"]["per_class"][name] for result in results])
    yield f"Fitting took {', '.join(str(result['fit_seconds']) for result in results)} s"


def main() -> None:
    tables = {table.__name__: table for table in (sctd, debris, detector)}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.sonar_accuracy", description=__doc__
    )
    parser.add_argument("data", type=Path, help="a folder with sctd/ and marine_debris/")
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--only", choices=tables)
    options = parser.parse_args()
    for name in [options.only] if options.only else tables:
        for line in tables[name](options.data, options.workdir):
            print(line, flush=True)


if __name__ == "__main__":
    main()
