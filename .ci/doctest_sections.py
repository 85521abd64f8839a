"""For the API reference. Griffe formats a doctest only under the heading `Examples:`."""

from typing import Any

import griffe


class DoctestSections(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
