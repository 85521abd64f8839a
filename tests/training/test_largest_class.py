import html
import json

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import accuracy_score, f1_score

from tests.support import small_config, write_noise
from uatr_jax import load_config, train_and_evaluate
from uatr_jax.components.recipe import resolve
from uatr_jax.metrics import classification_scores
from uatr_jax.training import largest_class

CLASSES = ["aircraft", "ship", "absent", "human"]
LABELS = np.repeat([0, 1, 3], [3, 15, 2])
ALL_SHIPS = np.ones_like(LABELS)


def warning(predicted, config="sonar_mobilevit", medium="image"):
    settings = resolve(load_config(f"configs/{config}.py"))
    scores = classification_scores(LABELS, np.array(predicted), CLASSES)
    return largest_class.warning(scores, settings, medium)


def test_the_bar_is_scikit_learns_dummy_and_one_more_right_answer_clears_it():
    guessed = DummyClassifier(strategy="most_frequent").fit(LABELS, LABELS).predict(LABELS)
    accuracy, f1 = accuracy_score(LABELS, guessed), f1_score(LABELS, guessed, average="macro")
    said = warning(guessed)
    assert said.startswith("By its accuracy and macro-F1 on validation")
    assert f"'ship' (accuracy {accuracy:.3f} against {accuracy:.3f}, macro-F1 {f1:.3f} ag" in said
    assert warning([0, *guessed[1:]]) is None


def test_a_run_that_only_trades_one_mistake_for_another_is_told_which_figure_fails():
    assert warning([0, 1, 1, 0, *ALL_SHIPS[4:]]).startswith("By its accuracy on validation")


@pytest.mark.parametrize(
    ("config", "medium", "advice"),
    [
        ("sonar_mobilevit", "image", "Use --config=configs/robust_sonar.py instead"),
        ("bahtnet", "audio", "Use --config=configs/robust_audio.py instead"),
        ("robust_sonar", "image", "already has the network of configs/robust_sonar.py. Check"),
        ("robust_audio", "audio", "already has the network of configs/robust_audio.py. Check"),
        ("cnn_lstm", "features", "the sound or the images behind these features"),
    ],
)
def test_the_advice_fits_the_run(config, medium, advice):
    assert advice in warning(ALL_SHIPS, config, medium)


def test_a_run_with_nothing_to_learn_says_so_everywhere(tmp_path, capsys, audio_run):
    for label, vessels in (("<b>ferry", 15), ("tug", 3)):
        for vessel in range(vessels):
            write_noise(tmp_path / f"data/{label}/ship{vessel}/a.wav", 1.5)
    train_and_evaluate(small_config(tmp_path / "data", train__epochs=1), run := tmp_path / "run")
    said = json.loads((run / "result.json").read_text())["warning"]
    assert "largest class, '<b>ferry'" in said and "configs/robust_audio.py" in said
    assert said in capsys.readouterr().err
    page = (run / "report.html").read_text()
    assert said in html.unescape(page) and "<b>ferry" not in page

    assert "warning" not in json.loads((audio_run / "result.json").read_text())
    assert "largest class" not in (audio_run / "report.html").read_text()
