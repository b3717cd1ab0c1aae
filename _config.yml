title: recgap
author: The recgap authors
copyright: "2027"
only_build_toc_files: true
execute:
  execute_notebooks: "off"  # papermill has run them
  stderr_output: remove  # progress bars; `make book` shows them in the terminal
bibtex_bibfiles: [book/references.bib]
sphinx:
  extra_extensions: [sphinx.ext.autodoc]
  config:
    autodoc_typehints: none
    add_module_names: false
    default_role: code
    bibtex_reference_style: author_year
    html_static_path: [book/_static]
    html_css_files: [recgap.css]
    html_js_files: [recgap.js]
    html_theme_options:
      navbar_persistent: []  # the sidebar has the search box
    myst_heading_anchors: 3
    nb_ipywidgets_js: {}  # a first download's hidden progress bars would pull in scripts from other hosts
    nb_merge_streams: true
    nb_render_markdown_format: myst
