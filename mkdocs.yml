site_name: jaxmle
site_description: Maximum-likelihood estimation as pure JAX functions
strict: true
watch: [jaxmle]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^__init__$"]
            docstring_section_style: list
            members_order: source
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_source: false

nav:
  - Start: index.md
  - Coming from other libraries: migrating.md
  - Ideas:
      - fitting.md
      - lagrange.md
      - priors.md
      - mixtures.md
      - identifiability.md
  - Models:
      - families.md
      - regression.md
      - incomplete-data.md
      - own-models.md
  - After the fit:
      - uncertainty.md
      - plots.md
      - storage.md
  - JAX and scale:
      - jax.md
      - gradients.md
      - accelerators.md
      - devices.md
      - streaming.md
  - Reference:
      - benchmarks.md
      - reliability.md
      - reference.md
      - architecture.md
