"""Reports on run folders whose predictions are made up here, so that every figure is known."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn import metrics

from uatr_jax import UatrError, models, summarise
from uatr_jax.reporting import tallies
from uatr_jax.reporting.ranking import Ranking
from uatr_jax.studies.compare import cost

PROTOCOL = dict(dataset="folder", classes=2, recordings=40, clip_s=0.5, test_share=0.2)


@pytest.fixture
def made_up(audio_run, tmp_path, monkeypatch):
    def leave_undrawn(figure, target, **options):
        """Drawing takes most of the time, and the test of real runs does it."""
        if isinstance(target, Path):
            target.touch()

    monkeypatch.setattr(Figure, "savefig", leave_undrawn)

    def write(
        name, wrong, *, groups=range(40), clips=10, place=None, seed=0, contents="same", **changes
    ):
        """A run that misses every clip of the `wrong` groups."""
        shutil.copytree(
            audio_run, run := tmp_path / name, ignore=shutil.ignore_patterns("checkpoints")
        )
        rows = [
            (
                f"{n}.wav",
                clip,
                ("high", "low")[n % 2],
                f"ship{n}",
                ("high", "low")[(n + (n in wrong)) % 2],
            )
            for n in groups
            for clip in range(clips)
        ]
        table = pd.DataFrame(rows, columns=["source", "start_s", "label", "group", "predicted"])
        table.assign(part="test").to_csv(run / "split.csv", index=False)
        table.assign(p_high=1 * (table["predicted"] == "high"), p_low=0.5).to_csv(
            run / "predictions.csv", index=False
        )
        config, manifest = (
            json.loads((run / f"{file}.json").read_text()) for file in ("config", "manifest")
        )
        for key, value in changes.items():
            section, last = key.split("__")
            config[section][last] = value
        (run / "config.json").write_text(json.dumps(config | {"seed": seed}))
        (run / "manifest.json").write_text(
            json.dumps(manifest | {"contents_fingerprint": contents, "files": len(groups)})
        )
        if place:
            (run / "sweep.json").write_text(json.dumps({"sweep": "s", "overrides": {}} | place))
        return table

    return write


def report(folder, **options):
    return pd.DataFrame(summarise(folder, latency=False, **options).rows)


def test_folds_are_pooled_before_scoring_and_draws_are_averaged(made_up, tmp_path):
    draws = [
        pd.concat(
            made_up(
                f"{draw}-{fold}",
                wrong,
                groups=own,
                seed=2 * draw + fold,
                data__folds=2,
                data__fold=fold,
                data__split_seed=draw,
            )
            for fold, own in enumerate((range(7), range(7, 40)))
        )
        for draw, wrong in enumerate(({0, 2, 4, 9}, {1, 20}))
    ]
    made_up("unfinished draw", {0, 1, 2}, groups=range(7), data__folds=2, data__split_seed=2)
    shutil.copytree(tmp_path / "0-0", tmp_path / "a copy")
    [row] = report(tmp_path).to_dict("records")
    assert row["runs"] == 4
    expected = [
        metrics.precision_recall_fscore_support(own["label"], own["predicted"], average="macro")[:3]
        for own in draws
    ]
    np.testing.assert_allclose(
        [row[key] for key in ("precision", "recall", "f1")], np.mean(expected, 0)
    )
    assert row["accuracy"] == row["recording_accuracy"] == pytest.approx(1 - 3 / 40)
    assert row["accuracy_sd"] == pytest.approx(np.std([4 / 7, 32 / 33, 6 / 7, 32 / 33], ddof=1))
    assert "Some folds are missing" in (tmp_path / "report/report.md").read_text()


def test_intervals_count_groups_rather_than_clips_and_differences_are_paired(made_up, tmp_path):
    made_up("a", range(12), clips=50)
    made_up("b", range(6), clips=50, model__width=9)
    first, second = report(tmp_path).to_dict("records")
    assert first["accuracy_high"] - first["accuracy_low"] == pytest.approx(
        2 * 1.96 * np.sqrt(0.3 * 0.7 / 40), rel=0.15
    )
    assert second["f1_low"] < first["f1_high"]
    assert second["f1_difference"] == pytest.approx(0.15)
    assert second["f1_difference_low"] > 0
    assert second["variant"] == "small_cnn (model.width=9)"


def scored(run, table, skill, multi_label=False):
    """Gives a made-up run noisy scores, with ties, and returns its truth and those scores."""
    rng, names = np.random.default_rng(len(table)), ["high", "low"]
    truth = table[["label"]].to_numpy() == names
    if multi_label:
        truth |= rng.random(truth.shape) < 0.3
    scores = expit(skill * (truth - 0.5) + rng.standard_normal(truth.shape)).round(2)
    if multi_label:
        for key, present in (("label", truth), ("predicted", scores >= 0.5)):
            table[key] = [";".join(np.array(names)[row]) for row in present]
        result = json.loads((run / "result.json").read_text())
        (run / "result.json").write_text(json.dumps(result | {"multi_label": True}))
    columns = {"p_high": scores[:, 0], "p_low": scores[:, 1], "unknown": table["group"] == "ship0"}
    table.assign(**columns).to_csv(run / "predictions.csv", index=False)
    return truth, scores


@pytest.mark.parametrize("multi_label", [False, True])
def test_average_precision_is_of_the_pooled_folds_with_paired_differences(
    made_up, tmp_path, multi_label
):
    pooled = []
    for width, skill in ((8, 1.0), (9, 1.3)):
        folds = []
        for fold, groups in enumerate((range(7), range(7, 40))):
            changes = dict(data__folds=2, data__fold=fold, model__width=width)
            table = made_up(name := f"{width}-{fold}", {}, groups=groups, **changes)
            folds.append(scored(tmp_path / name, table, skill, multi_label))
        pooled.append(list(map(np.vstack, zip(*folds, strict=True))))
    first, second = summarise(tmp_path, latency=False).rows
    before, after = (metrics.average_precision_score(*own, average=None) for own in pooled)
    assert [first[f"ap of {name}"] for name in ("high", "low")] == pytest.approx(before)
    assert (first["mean_ap"], second["mean_ap"]) == pytest.approx((before.mean(), after.mean()))
    assert second["ap_difference of low"] == pytest.approx(after[1] - before[1])
    assert first["ap_low of high"] < before[0] < first["ap_high of high"]
    assert second["mean_ap_low"] < first["mean_ap_high"]
    assert second["mean_ap_difference_low"] > 0
    assert second["difference_from"] == first["variant"]
    assert first["unknown_share"] == pytest.approx(1 / 40)
    assert (tmp_path / "report/precision-recall-row2-1.pdf").exists()
    assert (tmp_path / "report/confusion-row1-1.pdf").exists() != multi_label
    if multi_label:
        truth, said = pooled[0][0], pooled[0][1] >= 0.5
        assert first["accuracy"] == pytest.approx(metrics.accuracy_score(truth, said))
        assert first["f1"] == pytest.approx(metrics.f1_score(truth, said, average="macro"))
        assert re.search(
            r"Variant +\| Runs \| Mean AP", (tmp_path / "report/report.md").read_text()
        )


@given(seed=st.integers(0, 2**16), decimals=st.integers(0, 3))
def test_a_resample_scores_as_scikit_learn_does_with_its_groups_repeated(seed, decimals):
    rng = np.random.default_rng(seed)
    labels, groups = np.resize(["a", "b", "c"], 30), rng.integers(8, size=30)
    scores = rng.random((30, 3)).round(decimals)
    table = pd.DataFrame(scores, columns=["p_a", "p_b", "p_c"]).assign(label=labels, group=groups)
    ranking = Ranking(table, list("abc"), multi_label=False)
    weights = rng.integers(1, 4, size=8)
    expected = [
        metrics.average_precision_score(labels == name, own, sample_weight=weights[groups])
        for name, own in zip("abc", scores.T, strict=True)
    ]
    [actual] = ranking._weighted(weights[None, ranking.groups] * 1.0)
    np.testing.assert_allclose(actual, [*expected, np.mean(expected)])
    np.testing.assert_allclose(
        ranking.curves.precision.mean(1), ranking.average_precision()[:3], atol=0.01
    )
    area = metrics.roc_auc_score(labels == "a", scores[:, 0])
    assert ranking.curves.roc[0].mean() == pytest.approx(area, abs=0.01)


def test_a_test_set_of_one_class_has_no_average_precision(made_up, tmp_path):
    made_up("a", {0}, groups=range(0, 20, 2))
    [row] = report(tmp_path).to_dict("records")
    assert np.isnan(row["mean_ap"])
    assert "mean_ap_low" not in row


def test_a_run_whose_scores_were_cut_out_is_listed_as_left_out(made_up, tmp_path):
    made_up("a", {0})
    made_up("b", {1}, seed=1).to_csv(tmp_path / "b/predictions.csv", index=False)
    assert "b lacks some of its test set's scores" in str(summarise(tmp_path, latency=False))


def test_each_table_has_its_own_caption_and_label_and_the_best_is_bold(made_up, tmp_path):
    made_up("a", range(12), data__title="Harbour & bay")
    made_up("b", range(6), model__width=9)
    result = json.loads((path := tmp_path / "a/result.json").read_text())
    path.write_text(json.dumps(result | {"dataset": "Harbour & bay", "num_params": 1000}))
    assert set(report(tmp_path)["dataset"]) == {"Harbour & bay"}
    latex, markdown, page = (
        (tmp_path / f"report/report.{kind}").read_text() for kind in ("tex", "md", "html")
    )
    captions, labels = (re.findall(rf"\\{name}{{(.*)}}", latex) for name in ("caption", "label"))
    assert len(set(captions)) == len(set(labels)) == latex.count(r"\toprule") > 4
    assert all(r"Harbour \& bay, split by" in caption for caption in captions)
    assert labels[0] == "tab:harbour-bay-1-scores"
    for text, bold in ((latex, r"\textbf{%s}"), (markdown, "**%s**"), (page, "<b>%s</b>")):
        is_bold = [bold % value in text for value in ("0.850", "0.700", "1,000", "1,402")]
        assert is_bold == [True, False, True, False]
    assert "Macro-F1, change from first row" in markdown


def test_unverified_runs_are_said_to_be_with_their_twins_pooled(made_up, tmp_path):
    for seed, twins in enumerate((0, 6)):
        made_up(f"{seed}", {0}, seed=seed)
        result = json.loads((path := tmp_path / f"{seed}/result.json").read_text())
        assert result["parts"]["test"]["examples"] == 12
        path.write_text(json.dumps(result | {"leaks": None, "near_twins": {"examples": twins}}))
    [row] = report(tmp_path).to_dict("records")
    assert (row["leaks"], row["near_twin_share"]) == (None, 0.25)
    text = (tmp_path / "report/report.md").read_text()
    assert "unverified: groups are unknown or were capped. 25% of the test examples" in text


def test_too_few_groups_have_no_interval_and_other_examples_no_difference(made_up, tmp_path):
    made_up("a", {0}, groups=range(4))
    made_up("b", {5}, groups=range(4, 8), model__width=9)
    assert not {"f1_low", "f1_difference"} & set(report(tmp_path))


def test_other_data_and_other_protocols_get_their_own_tables(made_up, tmp_path):
    made_up("a", {})
    made_up("b", {1}, seed=1, data__split="clip")
    made_up("c", {1}, seed=2, contents="other")
    made_up("d", {1}, seed=3, data__fractions=[0.8, 0.1, 0.1])
    assert report(tmp_path)[["table", "runs"]].to_numpy().tolist() == [[n, 1] for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"data__split": "clip"}, None),
        ({}, "are not split by clip"),
        ({"data__split": "clip", "groups": range(10)}, "have 10 recordings"),
    ],
)
def test_a_papers_figure_stands_only_beside_its_own_protocol(made_up, tmp_path, changes, reason):
    made_up("a", {}, place={"variant": "ours", "paper": 0.987, "protocol": PROTOCOL}, **changes)
    text = str(summarise(tmp_path, latency=False))
    assert ("0.987" in text) == (reason is None)
    assert (reason or "Accuracy in the paper") in text


def test_names_stay_text_in_every_format_and_foreign_files_are_kept(made_up, tmp_path):
    made_up("a", {}, place={"variant": r"=<b>[a](b)|50% \input{x}"})
    report(tmp_path)
    written = {
        kind: (tmp_path / f"report/report.{kind}").read_text()
        for kind in ("html", "md", "tex", "csv")
    }
    assert "=&lt;b&gt;" in written["html"]
    assert r"=\<b\>[a\](b)\|50% \\input{x}" in written["md"]
    assert r"50\% \textbackslash{}input\{x\}" in written["tex"]
    assert ",'=<b>" in written["csv"]
    report(tmp_path)
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(UatrError, match="not from an earlier report"):
        report(tmp_path, output=tmp_path)
    assert (tmp_path / "report.md").read_text() == "my notes"


def test_real_runs_report_what_their_results_say(audio_run, detector_run, tmp_path):
    for part in ("test", "validation"):
        audio, detector = summarise([audio_run, detector_run], tmp_path, part=part).rows
        results = [
            json.loads((run / "result.json").read_text())[part] for run in (audio_run, detector_run)
        ]
        assert (audio["f1"], detector["f1"]) == pytest.approx(
            (results[0]["macro_f1"], results[1]["f1"])
        )
    assert audio["latency_ms"] > 0
    assert (tmp_path / "scores-2.png").stat().st_size > 1000
    assert audio["mean_ap"] == pytest.approx(results[0]["mean_ap"], abs=1e-3)
    for name in ("curves", "confusion", "roc", "precision-recall", "features"):
        pdf = (tmp_path / f"{name}-1.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Type3" not in pdf
        assert re.search(rb"/MediaBox \[ 0 0 248\.4 ", pdf)  # 3.45 inches.
    assert audio["multiply_adds"] == 8 * 8 * 9 * 8 + 4 * 4 * 9 * 8 * 16 + 4 * 16 * 2


def test_multiply_adds_are_the_published_ones():
    assert (
        round(
            cost.multiply_adds(models.build("resnet18", (224, 224, 3), 1000), (224, 224, 3)) / 1e9,
            2,
        )
        == 1.81
    )
    assert (
        round(
            cost.multiply_adds(models.build("mobilenet_v1", (224, 224, 3), 1000), (224, 224, 3))
            / 1e6
        )
        == 569
    )


def test_a_class_that_is_absent_from_a_part_is_skipped_even_if_predicted():
    table = pd.DataFrame({"label": list("aabb"), "predicted": list("abbd"), "group": list("pqrs")})
    actual = tallies.scores(tallies.total(tallies.tally(table, list("abcd"))))["f1"]
    assert actual == pytest.approx(
        metrics.f1_score(table["label"], table["predicted"], labels=["a", "b"], average="macro")
    )
