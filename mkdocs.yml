# scripts/docs builds this site.
site_name: Regrad
site_description: Train, differentiate and run ONNX models, without PyTorch
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /site/*
  !/site/style.css
  *.py
  __pycache__/
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - installing.md
  - Guides:
      - training.md
      - finetuning.md
      - language-models.md
      - text-encoders.md
      - lora.md
      - data.md
      - text.md
      - sources.md
      - predicting.md
      - task.md
      - checkpoints.md
      - running.md
      - generating.md
      - derivatives.md
      - loops.md
      - float64.md
      - pytorch.md
      - builder.md
      - composing.md
      - quantization.md
      - gpu.md
      - distributed.md
      - profiling.md
      - extending.md
      - c-and-cpp.md
  - Reference:
      - command.md
      - reference/python.md
      - reference/c.md
      - reference/cpp.md
      - ops.md
  - Migrating:
      - from-onnxruntime-training.md
      - from-popart.md
      - CHANGELOG.md
  - The project:
      - performance.md
      - reliability.md
      - architecture.md
      - CONTRIBUTING.md

theme:
  name: material
  font: false # or the pages would fetch fonts from another host
  features: [content.code.copy, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - admonition
  - attr_list
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as where the repository is browsed, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            line_length: 80
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
