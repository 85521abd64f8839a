site_name: uatr-jax
site_description: Underwater target recognition in JAX
site_dir: build/site
strict: true
use_directory_urls: false # So that the pages also open from a folder, without a server.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its default fonts come from Google's servers.
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [style.css]

extra:
  generator: false

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [.ci/doctest_sections.py]
            members: false
            heading_level: 3
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # Griffe misses inherited arguments, and those of a NamedTuple.
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - How to:
      - howto_table.md
      - howto_idea.md
      - howto_scan.md
  - Data:
      - Datasets: datasets.md
      - Annotated recordings: annotations.md
      - Images: images.md
      - Splits: splits.md
  - Training:
      - Configs: configs.md
      - Runs: runs.md
      - Sweeps and audits: sweeps.md
      - Reports: reports.md
      - Extending: extending.md
      - Accelerators: accelerators.md
  - Using a model:
      - Prediction: prediction.md
      - Other hydrophones: hydrophones.md
  - Sonar:
      - Classifying crops: sonar.md
      - Detecting targets: detection.md
  - Methods and figures:
      - Papers: papers.md
      - Results: results.md
      - DEMON on DeepShip: demon.md
      - Performance: performance.md
  - Reference:
      - API reference: reference.md
      - Glossary: glossary.md
      - The fast path: fast_path.md
      - Architecture: architecture.md
