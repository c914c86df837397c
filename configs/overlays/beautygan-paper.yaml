# The paper's own objective, in place of the release's. See docs/ablations.md.
model:
  init_args:
    objective: paper
    cycle_weight: 10
    identity_weight: 0
    perceptual_weight: 0.005
    lips_weight: 1
    shadow_weight: 1
    skin_weight: 0.1
