site_name: skcombine
strict: true
use_directory_urls: false  # so that the built site works from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network; Pygments highlights instead
  navigation_depth: 3
extra_css: [style.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.highlight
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
  - choosing.md
  - abstaining.md
  - members.md
  - stored-votes.md
  - inspecting.md
  - theory.md
  - speed.md
  - accuracy.md
  - migrating.md
  - pitfalls.md
  - saving.md
  - api.md
  - contributing.md
