- id: burngen-gen
  name: burngen gen --in-place
  description: Keep the generated members of module and config classes up to date.
  entry: burngen gen --in-place
  language: python
  files: \.py$
  # One process, since a class's base may be in a file that another would be rewriting.
  require_serial: true
- id: burngen-check
  name: burngen check
  description: Find lost layers, unset fields and discarded results without running the code.
  entry: burngen check
  language: python
  files: \.py$
  require_serial: true
