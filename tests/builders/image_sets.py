"""Writing and reading small sets of images."""

import json

from tfds_builders import ImageFolder
from uatr_jax.config import DataSettings
from uatr_jax.data import loading

CATEGORIES = [{"id": 3, "name": "mine"}, {"id": 7, "name": "wreck"}]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def load(path, scenes=False, name="folder", **settings):
    data = DataSettings(name=name, path=str(path), **settings)
    return loading.load(data, "image", image_size=(20, 40), scenes=scenes)


def document(boxes_by_name, categories=CATEGORIES, size=(80, 60)):
    images, annotations = [], []
    for number, (name, boxes) in enumerate(boxes_by_name.items()):
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
        for box in boxes:
            annotations.append({"id": len(annotations), "image_id": number, **box})
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def listed(path, literal=False):
    catalog = ImageFolder.list_images(path, True, literal)
    return {one.source: one.labels for one in catalog.recordings}, catalog


def blank(names):
    return dict.fromkeys(names.split(), "")
