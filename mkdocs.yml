site_name: torch-rle
site_dir: build/site
use_directory_urls: false # So that the pages open from the disk.
exclude_docs: images/*.py
hooks: [tools/site_hooks.py]

nav:
  - Home: index.md # The README.
  - quickstart.md
  - install.md
  - Guides:
      - runs.md
      - recipes.md
      - compile.md
      - views.md
      - compression.md
      - deltas.md
      - sync.md
      - masks.md
      - evaluation.md
      - ddp.md
      - activations.md
  - Rules:
      - rules.md
      - rules-runs.md
      - operators.md
      - rules-weights.md
      - rules-sync.md
      - rules-masks.md
      - rules-training.md
      - rules-arrays.md
  - Look-up:
      - reference.md
      - limits.md
      - waits.md
      - formats.md
      - benchmarks.md
      - CHANGELOG.md
  - Development:
      - architecture.md
      - gpu.md
      - contributing.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: true
            filters: ["!^_", "^__(len|iter|getitem)__$"]
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            overloads_only: true
            line_length: 80
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false }
            show_labels: false
