site_name: skcombine
strict: true
use_directory_urls: false  # so that the pages also open from disk
theme:
  name: material
  font: false  # it would be fetched from the network
  features: [content.code.copy, navigation.sections, search.highlight]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.snippets:
      check_paths: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Home: index.md
  - Jobs:
      - models.md
      - predictions.md
      - judges.md
      - self-consistency.md
      - raters.md
  - Guides:
      - choosing.md
      - abstaining.md
      - inspecting.md
      - deploying.md
      - monitoring.md
      - migrating.md
      - pitfalls.md
  - Reference:
      - api.md
      - compatibility.md
      - glossary.md
      - accuracy.md
      - speed.md
      - theory.md
      - Changelog: changelog.md
      - contributing.md
