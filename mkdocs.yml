site_name: jaxreplica
site_description: A differentiable replica solver for the learning curves of teacher-student perceptrons
theme:
  name: readthedocs

# The hook lists the pages in the order of the README's table, and any others after them.
hooks:
  - docs/navigation.py
exclude_docs: |
  navigation.py
  __pycache__/

validation:
  anchors: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: # private names, and members that only the solver uses
              - "!^_[^_]"
              - "!^(aligned|aligned_features|evidence_guard|tail_evidence|weight_kind|flip|field_variance|label_rule|noise_variance)$"
              - "!^(penalised|quadratic|linear|vanishing|teacher_prior|shrinkage|sparse|log_partition)$"
              - "!^(discrete|real_labels|has_own_theory|check|has_basins|but|smooth|smooth_in_temperature|confirm|alone|states)$"
              - "!^(plan|complete|is_light|order_parameters_like|refines|needs_refining|unrefined|refined|combined|scored)$"
              - "!^(box|initial|minima|order|gradients|starts|step|named|depth|stability_determinant|has_right_signature)$"
              - "!^(in_range|survey|teacher_space|mixtures|shares|scaled|join)$"
            members_order: __all__
            separate_signature: true
            show_root_heading: true
            show_source: false
