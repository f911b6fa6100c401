site_name: numba_tc
site_description: Tensor cores for Numba CUDA kernels
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
nav:
  - Home: index.md
  - tutorial.md
  - Library calls: [gemm.md, fusion.md, jobs.md, accuracy.md, performance.md]
  - Your own kernels: [tiles.md, instructions.md, hopper.md, staged.md, support.md, compiling.md, launching.md,
      debugging.md]
  - reference.md
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            members_order: source
markdown_extensions:
  - admonition
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
      dedent_subsections: true
