site_name: probreg
theme:
  font: false
not_in_nav: tables/
nav:
  - index.md
  - tutorial.md
  - data.md
  - files.md
  - choosing.md
  - pymc.md
  - trials.md
  - ordinal.md
  - sets.md
  - groups.md
  - surveys.md
  - imputation.md
  - separation.md
  - effects.md
  - questions.md
  - checks.md
  - paper.md
  - prediction.md
  - large-data.md
  - saved-fits.md
  - command-line.md
  - coming-from.md
  - maths.md
  - analyses.md
  - speed.md
  - limits.md
  - api.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            filters: ["!^_"]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.snippets:
      base_path: docs
      check_paths: true
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
