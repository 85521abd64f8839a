"""mAP, false alarms and the threshold."""

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.detection.stand_ins import searcher_of
from uatr_jax.detection import scoring
from uatr_jax.detection.boxes import Found
from uatr_jax.detection.scenes import Findings

CLASSES = ("mine", "rock", "wreck")


def findings_of(truth, labels, found, classes=CLASSES):
    table = pd.DataFrame({"boxes": [own.tolist() for own in truth], "box_labels": labels})
    return Findings(table.assign(source="", group=""), found, searcher_of(None, classes=classes))


def random_scene(rng):
    """Up to four targets, several boxes near each, some misnamed, and some on nothing."""
    corners = rng.uniform(0, 80, (rng.integers(5), 2))
    truth = np.hstack([corners, corners + rng.uniform(20, 60, corners.shape)])
    kinds = rng.integers(3, size=len(truth))
    near = np.repeat(np.arange(len(truth)), rng.integers(3, size=len(truth)))
    boxes = np.vstack([truth[near] + rng.uniform(-7, 7, (len(near), 4)), [[200, 200, 230, 240]]])
    named = np.append(np.where(rng.random(len(near)) < 0.8, kinds[near], 0), rng.integers(3))
    return truth, kinds, Found(boxes, rng.random(len(boxes)).round(2), named).best_first()


def by_pycocotools(scenes):
    def record(image, box, kind):
        width, height = box[2:] - box[:2]
        return {"image_id": image, "category_id": int(kind), "bbox": [*box[:2], width, height]}

    truth = COCO()
    targets = [
        record(n, *own) for n, scene in enumerate(scenes) for own in zip(*scene[:2], strict=True)
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(scenes))],
        "categories": [{"id": number} for number in range(len(CLASSES))],
        "annotations": [
            own | {"id": n, "iscrowd": 0, "area": 1} for n, own in enumerate(targets, 1)
        ],
    }
    truth.createIndex()
    results = [
        record(number, box, kind) | {"score": score}
        for number, (_, _, found) in enumerate(scenes)
        for box, score, kind in zip(*found, strict=True)
    ]
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_pycocotools_overall_and_by_class(seed):
    rng = np.random.default_rng(seed)
    scenes = [random_scene(rng) for _ in range(25)]
    truth, kinds, found = zip(*scenes, strict=True)
    ours = findings_of(truth, [[CLASSES[k] for k in own] for own in kinds], found).scores(0.5)
    theirs = by_pycocotools(scenes)
    assert 0.02 < theirs.stats[0] < theirs.stats[1] < 0.9
    np.testing.assert_allclose([ours["map50_95"], ours["map50"]], theirs.stats[:2], atol=1e-9)
    by_class = theirs.eval["precision"][0, :, :, 0, -1].mean(0)
    np.testing.assert_allclose([ours["per_class"][name]["map50"] for name in CLASSES], by_class)


def test_false_alarms_are_counted_on_empty_scenes_alone_and_from_the_threshold():
    box, nothing = np.array([[0.0, 0, 10, 10]]), np.empty((0, 4))

    def boxes_scoring(*scores):
        return Found(
            np.repeat(box + 50, len(scores), 0), np.array(scores), np.zeros(len(scores), int)
        )

    found = [boxes_scoring(0.9), boxes_scoring(0.9, 0.6, 0.4), boxes_scoring(), boxes_scoring(0.7)]
    findings = findings_of([box, nothing, nothing, nothing], [["mine"], [], [], []], found)
    scores = findings.scores(0.5)
    assert (scores["empty_scenes"], scores["false_alarms_per_empty_scene"]) == (3, 1)
    assert findings.among(np.array([0])).scores(0.5)["false_alarms_per_empty_scene"] is None
    assert findings.among(np.array([2])).scores(0.5)["map50"] == 0


def test_the_threshold_lies_well_between_the_right_boxes_and_the_false_ones():
    scores, hits = np.array([0.9, 0.8, 0.7, 0.3, 0.2, 0.1]), np.arange(6) < 3
    assert scoring.best_threshold(scores, hits, 3) == pytest.approx(0.5, abs=0.02)
    assert scoring.best_threshold(scores - 0.1, hits, 3) == pytest.approx(0.4, abs=0.02)
