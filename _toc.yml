format: jb-book
root: notebooks/introduction
parts:
  - caption: The reproduction
    chapters:
      - file: notebooks/by_hand
      - file: book/method
      - file: notebooks/tasks
      - file: notebooks/controlled_edits
      - file: notebooks/discovery
      - file: notebooks/restoration
  - caption: Beyond the paper
    chapters:
      - file: notebooks/study
      - file: notebooks/noise
      - file: notebooks/context
      - file: notebooks/selection
      - file: notebooks/curves
      - file: notebooks/recommended
      - file: notebooks/explore
  - caption: The evidence
    chapters:
      - file: book/index-of-tables
      - file: book/differences
      - file: notebooks/replicas
      - file: notebooks/verification
      - file: book/references
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/scoring
      - file: book/manual/prompts
      - file: book/manual/models
      - file: book/manual/auditing
      - file: notebooks/audit
      - file: book/manual/curves
      - file: book/manual/circuits
      - file: book/manual/discovering
      - file: book/manual/new-task
      - file: book/manual/clusters
      - file: book/manual/formats
      - file: book/manual/limits
      - file: book/manual/api
      - file: book/manual/code
      - file: notebooks/performance
