site_name: muhat
site_description: Fits, limits, intervals and posteriors for particle physics
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - index.md
  - Start:
      - installing.md
      - tutorial.md
      - which-method.md
      - pyhf-users.md
      - combine-users.md
      - roofit-users.md
  - Binned models:
      - building-models.md
      - likelihood.md
      - datacards.md
      - physics-models.md
      - histfactory-xml.md
      - hs3.md
      - check.md
      - treating-templates.md
      - editing-and-saving.md
  - Other models:
      - counting.md
      - unbinned.md
      - shapes.md
      - least-squares.md
      - custom-and-joint-models.md
  - Frequentist results:
      - fits.md
      - asymptotic.md
      - toys.md
      - intervals.md
      - discovery.md
      - goodness-of-fit.md
  - Bayesian results:
      - bayesian.md
      - marginalisation.md
  - Studies:
      - scans.md
      - systematics.md
      - ensemble-studies.md
      - many-machines.md
  - Output:
      - plots.md
      - gallery.md
      - report.md
  - Tools:
      - closed-forms.md
      - asymmetric-uncertainties.md
      - classifiers.md
      - tracks.md
  - Reference:
      - api.md
      - classes.md
      - limits-of-size.md
      - validation.md
      - performance.md
      - architecture.md
