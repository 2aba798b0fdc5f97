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
            members_order: __all__
            separate_signature: true
            show_root_heading: true
            show_source: false
