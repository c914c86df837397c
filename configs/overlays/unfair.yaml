# After cyclegan.yaml, unit.yaml or munit.yaml: FUNIT's Unfair-K baseline, at K = 5. See docs/two-domain.md.
data:
  class_path: datamodules.UnfairK
  init_args:
    root: data/animal_faces
    shots: 5
