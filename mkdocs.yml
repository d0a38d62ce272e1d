site_name: fastrpca
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Overview: index.md
  - Guide:
      - Installing: installing.md
      - Decomposing a matrix: usage.md
      - Series and more axes: shapes.md
      - The command line: command-line.md
      - The scikit-learn estimators: estimator.md
      - Streams: streams.md
      - Data beyond memory: large-data.md
      - Video backgrounds: video.md
      - Video segmentation: segmentation.md
      - Subspace clustering: sold.md
      - Migrating from another package: migrating.md
  - Tasks:
      - guides/sensor-faults.md
      - guides/gaps.md
      - guides/spectra.md
  - Algorithms:
      - Robust PCA: methods.md
      - algorithms/adaptive.md
      - algorithms/distances.md
      - algorithms/streams.md
      - algorithms/background.md
      - algorithms/sold.md
      - algorithms/segmentation.md
  - Benchmarks:
      - benchmarks.md
      - performance.md
      - accuracy.md
  - API reference: api.md
  - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
