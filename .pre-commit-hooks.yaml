- id: reconcile-check
  name: Check recipes and bindings
  description: Validates every recipe and binding in the repository, alone and against each other.
  entry: reconcile check
  language: python
  files: \.toml$
  # The rules span files, so the whole tree is checked whichever of them changed.
  pass_filenames: false
