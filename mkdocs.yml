site_name: jaxreplica
site_description: A differentiable replica solver for the statistical mechanics of learning
use_directory_urls: false # so that the built site can be read from a folder too

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Solve a model:
          - sweeps.md
          - comparing.md
          - gradients.md
          - broken-symmetry.md
          - phases.md
          - simulation.md
      - Answer a question:
          - tuning.md
          - examples-needed.md
          - fitting.md
          - real-data.md
          - optimization.md
          - robust-losses.md
          - teaching.md
      - Other models:
          - regularisation.md
          - intercept.md
          - clusters.md
          - phase-retrieval.md
          - pruning.md
          - online.md
          - machines.md
      - Bring your own:
          - potentials.md
          - own-parts.md
          - free-energies.md
          - own-theory.md
      - Scale up:
          - big-sweeps.md
          - gpus.md
  - Notebooks:
      - notebooks/best-temperature.md
      - notebooks/robust-loss.md
      - notebooks/own-free-energy.md
  - Gallery: gallery.md
  - Theory:
      - theory.md
      - theory/replica-symmetry.md
      - theory/zero-temperature.md
      - theory/parisi.md
      - theory/other-rules.md
      - theory/conventions.md
  - Reference:
      - models.md
      - glossary.md
      - command-line.md
      - files.md
      - accuracy.md
      - speed.md
      - architecture.md
      - source/CONTRIBUTING.md
      - source/CHANGELOG.md
  - API:
      - api/models.md
      - api/solving.md
      - api/phases.md
      - api/searches.md
      - api/simulation.md
      - api/free-energies.md
      - api/results.md

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]

hooks:
  - docs/site/hooks.py
exclude_docs: |
  site/hooks.py
  __pycache__/

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - def_list
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
extra_css:
  - site/style.css
extra_javascript:
  # To read formulas offline, set MATHJAX to the address of a copy of this file.
  - !ENV [MATHJAX, "https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-svg.js"]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            filters: # private names, and members that only the solver uses
              - "!^_[^_]"
              - "!^(aligned|aligned_features|evidence_guard|tail_evidence|weight_kind|flip|field_variance|label_rule|noise_variance)$"
              - "!^(penalised|quadratic|linear|vanishing|teacher_prior|shrinkage|sparse|log_partition)$"
              - "!^(discrete|real_labels|has_own_theory|check|has_basins|but|smooth|smooth_in_temperature|confirm|alone|states)$"
              - "!^(plan|complete|is_light|order_parameters_like|refines|needs_refining|unrefined|refined|combined|scored)$"
              - "!^(box|initial|minima|order|gradients|starts|step|named|depth|stability_determinant|has_right_signature)$"
              - "!^(in_range|survey|teacher_space|mixtures|shares|scaled|join|own_dims|refined_capacity|__repr__)$"
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
