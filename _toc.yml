format: jb-book
root: notebooks/introduction
parts:
  - caption: The reproduction
    chapters:
      - file: book/method
      - file: notebooks/tasks
      - file: notebooks/controlled_edits
      - file: notebooks/discovery
      - file: notebooks/noise
      - file: notebooks/replicas
      - file: notebooks/verification
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/scoring
      - file: book/manual/auditing
      - file: notebooks/audit
      - file: book/manual/discovering
      - file: book/manual/clusters
      - file: book/manual/formats
      - file: book/manual/code
      - file: notebooks/performance
